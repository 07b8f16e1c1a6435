//! Carrying out plans, and planning again when rights change on the way.

use std::{sync::Arc, time::Duration};

use http::Response;

use super::{
    forwarded,
    granted::{Read, Setback},
    inquiry::Inquiry,
    list,
    plan::{Plan, plan},
    request::Request,
    watch,
};
use crate::{
    access::Access,
    api::{Body, RequestInfo, Status},
    call::{Call, Holdings, Why},
    feed::{Feeds, Filter},
    metrics::Metrics,
    tenants::Usage,
    upstream::{JSON, Lane, Refusal, Upstream, UpstreamError, within},
};

/// Long enough for the server's RBAC to catch up with the proxy's, or the other way round.
const RBAC_LAG: Duration = Duration::from_millis(100);
const ATTEMPTS: usize = 3;

#[derive(Clone)]
pub struct Reader {
    pub(super) access: Arc<Access>,
    pub(super) feeds: Arc<Feeds>,
    upstream: Upstream,
    metrics: Arc<Metrics>,
}

pub enum Outcome {
    Answer(Response<Body>),
    Forward(Why),
}

impl Reader {
    pub fn new(access: Arc<Access>, feeds: Arc<Feeds>, upstream: Upstream, metrics: Arc<Metrics>) -> Self {
        Self { access, feeds, upstream, metrics }
    }

    pub async fn read(&self, call: &Call<'_>, info: &RequestInfo, holdings: &mut Holdings) -> Result<Outcome, Status> {
        let request = Request::new(call.identity.user(), &call.parts.method, info, call.query, &call.parts.headers);
        let mut proven = None;
        for attempt in 1..=ATTEMPTS {
            match self.attempt(call, &request, proven, holdings).await {
                Ok(response) => return Ok(Outcome::Answer(response)),
                Err(Setback::Forward(why)) => return Ok(Outcome::Forward(why)),
                Err(Setback::Replan { proven: revision }) => proven = revision,
                Err(Setback::Unmergeable(refusal)) => {
                    let resource = info.attributes.kind.to_string();
                    self.metrics.refused_watches.count(call.tenant.label(), &resource, refusal.reason);
                    return Err(refusal.status);
                }
                Err(Setback::Denied(_)) if attempt < ATTEMPTS => tokio::time::sleep(RBAC_LAG).await,
                Err(Setback::Denied(status) | Setback::FutureRevision(status) | Setback::Failed(status)) => {
                    return Err(status);
                }
            }
        }
        Err(Status::unavailable("your permissions keep changing"))
    }

    async fn attempt(
        &self,
        call: &Call<'_>,
        request: &Request<'_>,
        proven: Option<u64>,
        holdings: &mut Holdings,
    ) -> Result<Response<Body>, Setback> {
        let mut inquiry = Inquiry::new(&self.access, &self.feeds, call, request);
        let plan = loop {
            match plan(request, &inquiry.facts) {
                Plan::Learn(fact) => {
                    // From its first wait on, a read counts against its tenant.
                    if holdings.slot.is_none() {
                        holdings.slot =
                            Some(call.tenant.open(if request.is_watch() { Usage::Stream } else { Usage::List })?);
                    }
                    inquiry.learn(fact).await;
                }
                plan => break plan,
            }
        };
        tracing::Span::current().record("plan", tracing::field::display(&plan));

        match (plan, self.granted_read(call, request, &mut inquiry).map(|read| Read { proven, ..read })) {
            (Plan::List { page, sources }, Some(read)) => list::answer(read, page, sources, holdings).await,
            (Plan::Watch { start, events }, Some(read)) => {
                watch::answer(read, start, events, inquiry.feed, holdings).await
            }
            (Plan::Forward(why @ (Why::Consistent | Why::Table | Why::Selector | Why::Uncached)), Some(read)) => {
                if request.is_watch() {
                    forwarded::prepare_watch(read, holdings).await?;
                } else {
                    forwarded::prepare_list(&read, holdings).await;
                }
                Err(Setback::Forward(why))
            }
            (Plan::Forward(why), _) => Err(Setback::Forward(why)),
            (Plan::Refuse(status), _) => Err(status.into()),
            (Plan::RefuseMerge(refusal), _) => Err(Setback::Unmergeable(refusal)),
            (Plan::RefuseOptions(own), _) => {
                Err(self.servers_objection(call, request, &inquiry).await.unwrap_or(own).into())
            }
            (Plan::Learn(_), _) | (Plan::List { .. } | Plan::Watch { .. }, None) => {
                unreachable!("a read is served only once its type, options and grant are known")
            }
        }
    }

    fn granted_read<'a>(
        &'a self,
        call: &'a Call<'a>,
        request: &'a Request<'a>,
        inquiry: &mut Inquiry<'_>,
    ) -> Option<Read<'a>> {
        let kind = inquiry.kind()?;
        let (options, form) = (request.options(&kind).ok()?, request.form(&kind)?);
        let (access, feeds, grant, filter) =
            (&self.access, &self.feeds, inquiry.grant.take()?, Filter::new(&kind, options));
        Some(Read {
            access,
            feeds,
            call,
            request: request.attributes(),
            kind,
            options,
            form,
            filter,
            grant,
            proven: None,
            has_waited_for_feed: false.into(),
        })
    }

    /// The server's error for a merged request's options, which it gives only where the caller may read.
    async fn servers_objection(&self, call: &Call<'_>, request: &Request<'_>, inquiry: &Inquiry<'_>) -> Option<Status> {
        let (namespace, _) = inquiry.share()?.namespaces().first()?;
        let query = call.target.split_once('?').map_or("", |(_, query)| query);
        let watch = if request.info.legacy_watch { "watch=true&" } else { "" };
        let target = format!("{}?{watch}{query}&limit=1", request.attributes().kind.path(namespace));
        let asking = self.upstream.open(Some(&call.mandate), Lane::Call, &target, JSON);
        match within(Duration::from_secs(10), asking).await {
            Err(UpstreamError::Refused(Refusal::BadRequest | Refusal::Invalid | Refusal::Internal, status)) => {
                Some(status)
            }
            _ => None,
        }
    }
}
