//! Sending one request to the API server as its caller, and streaming the answer back.

use std::{future::poll_fn, sync::Arc, task::Poll};

use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;

use super::{headers::remove_hop_by_hop, tunnel};
use crate::{
    access::Access,
    api::{Attributes, Body, RequestInfo, Status},
    call::{Call, Holdings, Route, Why},
    stream::Ending,
    tenants::Usage,
    upstream::{ACCEPTED, Lane, SendError, Upstream, UpstreamError},
};

#[derive(Clone)]
pub(super) struct Courier {
    pub upstream: Upstream,
    pub access: Arc<Access>,
}

impl Courier {
    pub async fn admit(&self, call: &Call<'_>, why: Why, holdings: &mut Holdings) -> Result<(), Status> {
        let usage = match call.info {
            _ if call.is_stream() => Usage::Stream,
            Some(info) if info.is_collection_read() => Usage::List,
            _ => Usage::Call,
        };
        holdings.slot = None;
        holdings.slot = Some(call.tenant.open(usage)?);
        holdings.route = Route::Forwarded(why);
        if let Some(RequestInfo { attributes, .. }) = call.info.filter(|_| usage == Usage::Stream) {
            let selectors = ["fieldSelector", "labelSelector"].into_iter().filter(|_| attributes.verb == "watch");
            let selectors =
                selectors.filter_map(|key| Some((key, call.query.get(key).filter(|it| !it.is_empty())?.to_owned())));
            let lease =
                self.access.lease_right(&call.identity, attributes.clone(), selectors.collect(), &holdings.control);
            holdings.leases.push(lease);
            if let Some(create) = Box::pin(self.second_right(call, attributes)).await? {
                let lease = self.access.lease_right(&call.identity, create, Box::default(), &holdings.control);
                holdings.leases.push(lease);
            }
        }
        Ok(())
    }

    pub async fn send(
        &self,
        call: &Call<'_>,
        request: Request<Body>,
        holdings: &mut Holdings,
    ) -> Result<Response<Body>, Status> {
        let lane = match call.upgrade() {
            Some(_) => Lane::Upgrade,
            None if call.is_stream() => Lane::Stream,
            None => Lane::Call,
        };
        // An upload to a workload can go on for long before any response.
        let ended = poll_fn(|context| {
            holdings.control.register(context.waker());
            holdings.control.ending().map_or(Poll::Pending, Poll::Ready)
        });
        let answer = tokio::select! {
            biased;
            ending = ended => match (ending, call.info) {
                (Ending::CredentialExpired | Ending::CredentialRevoked, _) => return Err(Status::unauthorized()),
                (Ending::ScopeChanged, Some(info)) => {
                    return Err(call.forbidden(&info.attributes, "the grant was withdrawn"));
                }
                _ => Err(SendError::unanswered(format!("the proxy has ended the request ({})", ending.as_str()))),
            },
            answer = self.upstream.send_as(&call.mandate, lane, request) => answer,
        };
        let mut response = answer.map_err(|error| {
            if matches!(error, SendError::Unanswered(_)) && !call.parts.method.is_safe() {
                Status::outcome_unknown(format!("{error}; the request may have taken effect"))
            } else {
                UpstreamError::from(error).into()
            }
        })?;
        self.check_refusal(call, &response)?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let (client, server) = (call.client_upgrade()?, hyper::upgrade::on(&mut response));
            holdings.tunnel = Some(tunnel::splice(client, server, call.peer.clone()));
        } else {
            remove_hop_by_hop(response.headers_mut());
        }
        *response.version_mut() = call.parts.version;
        // A frame is charged until it is sent, which can be long after the response has ended and given up its slot.
        let budget = call.tenant.budget.clone();
        Ok(response.map(|body| body.map_frame(move |frame| frame.map_data(|data| budget.hold(data))).boxed_unsync()))
    }

    /// From 1.35 on, the server wants `create` for a WebSocket into a pod too, although that is a GET.
    async fn second_right(&self, call: &Call<'_>, request: &Attributes) -> Result<Option<Attributes>, Status> {
        let enters_pod =
            request.kind.is("", "pods") && matches!(&*request.subresource, "exec" | "attach" | "portforward");
        if !enters_pod || request.verb == "create" || !self.access.server_is_at_least(35).await? {
            return Ok(None);
        }
        // A caller without that right is refused by the server, unless its operator has turned the rule off.
        let create = request.with_verb("create");
        let has_it = self.access.rbac_allows(&call.identity, &create)
            || call.tenant.on_proxys_account(self.access.allows(&call.identity, &create)).await?;
        Ok(has_it.then_some(create))
    }

    /// Clients give up on a 401 or 403, so one that may not be the caller's fault becomes a 503.
    fn check_refusal(&self, call: &Call<'_>, response: &Response<Body>) -> Result<(), Status> {
        let accepted = response.headers().contains_key(ACCEPTED);
        let from_workload = call.info.is_some_and(|info| info.attributes.reaches_workload());
        match response.status() {
            _ if accepted || from_workload => Ok(()),
            StatusCode::UNAUTHORIZED => Err(call.mandate.refused().into()),
            StatusCode::FORBIDDEN if self.access.is_holding() => Err(Status::unavailable("the API server is starting")),
            _ => Ok(()),
        }
    }
}
