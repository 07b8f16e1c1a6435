//! What a cluster-wide read would get, for `tenantmux explain` and `kubectl auth can-i`.

use std::sync::Arc;

use http::{HeaderMap, Method, Response, StatusCode};
use serde_json::json;

use super::{
    facts::{Fact, FeedState, Lookup, Permission},
    inquiry::Inquiry,
    plan::{Events, Plan, Source, plan},
    reader::Reader,
    request::Request,
};
use crate::{
    access::Question,
    api::{Attributes, Body, Query, RequestInfo, Status, TypeKey, full_body, json_response},
    call::{Call, Holdings, Route, Why},
    feed::{LookupError, NoFeed, ResourceType},
    tenants::Usage,
};

pub const PATH: &str = "/tenantmux/v1/explain";

pub enum Prospect {
    /// The proxy gives the answer that the server would.
    Exact,
    Merged,
    Empty,
    Forwarded(Why),
    Refused(Status),
}

impl Prospect {
    fn describe(&self) -> String {
        match self {
            Self::Exact => "served whole".to_owned(),
            Self::Merged => "served with your share".to_owned(),
            Self::Empty => "served empty".to_owned(),
            Self::Forwarded(why) => format!("left to the API server ({})", why.as_str()),
            Self::Refused(status) => format!("refused: {}", status.message),
        }
    }
}

impl Reader {
    pub fn names_views(&self, call: &Call<'_>, group: &str, resource: &str) -> bool {
        self.access.names_views(&call.identity, &TypeKey::new(group, "", resource))
    }

    pub async fn resolve(
        &self,
        call: &Call<'_>,
        group: &str,
        resource: &str,
    ) -> Result<Arc<ResourceType>, LookupError> {
        call.tenant.on_proxys_account(self.feeds.resolve(group, resource)).await
    }

    /// Plans a cluster-wide read from any cached state, as an informer's first, and carries nothing out.
    pub async fn prospect(
        &self,
        call: &Call<'_>,
        kind: &Arc<ResourceType>,
        verb: &'static str,
        name: &str,
    ) -> Result<Prospect, Status> {
        self.access.check_fresh()?;
        let attributes = Attributes { name: name.to_owned(), ..Attributes::new(verb, kind.key.clone()) };
        let info = RequestInfo { attributes, legacy_watch: false, plain_path: true };
        let query = Query::parse("resourceVersion=0");
        let request = Request::new(call.identity.user(), &Method::GET, &info, &query, &HeaderMap::new());
        let mut inquiry = Inquiry::new(&self.access, &self.feeds, call, &request);
        inquiry.facts.kind = Some(Lookup::Found(kind.clone()));
        // Asking starts no feed. Whether one is running is left out, as that tells what other tenants do.
        inquiry.facts.feed = Some(self.lasting_obstacle(kind).map_or(
            FeedState::Running { has_tables: true, holds_share: true, reaches_back: true },
            FeedState::Missing,
        ));
        inquiry.learn(Fact::Permission).await;
        Ok(match plan(&request, &inquiry.facts) {
            Plan::Forward(why) => Prospect::Forwarded(why),
            Plan::Refuse(status) if matches!(inquiry.facts.permission, Some(Permission::Undecided(_))) => {
                return Err(status);
            }
            Plan::Refuse(status) | Plan::RefuseOptions(status) => Prospect::Refused(status),
            Plan::RefuseMerge(refusal) => Prospect::Refused(refusal.status),
            Plan::List { sources: [Source::Empty], .. } | Plan::Watch { events: Events::None, .. } => Prospect::Empty,
            _ if inquiry.grant.is_some_and(|grant| grant.terms.exact) => Prospect::Exact,
            _ => Prospect::Merged,
        })
    }

    fn lasting_obstacle(&self, kind: &ResourceType) -> Option<NoFeed> {
        self.feeds.obstacle(kind).filter(|obstacle| obstacle.lasting().is_ok())
    }

    pub async fn explain(&self, call: &Call<'_>, holdings: &mut Holdings) -> Result<Response<Body>, Status> {
        if call.parts.method != Method::GET {
            return Err(Status::method_not_allowed(format!("{PATH} takes GET")));
        }
        holdings.slot = Some(call.tenant.open(Usage::Call)?);
        let resource =
            call.query.get("resource").ok_or_else(|| Status::bad_request("name a `resource`, and its `group`"))?;
        let kind = self.resolve(call, call.query.get("group").unwrap_or_default(), resource).await?;
        call.tenant.budget.take_turn().await;
        let access = self.access.explain(&Question::new(call.identity.clone(), kind.clone(), "", None)).await?;
        let uncached = self.lasting_obstacle(&kind).and_then(|obstacle| obstacle.lasting().ok());
        // These can wait, so they come before the report, whose tree is large.
        let list = self.prospect(call, &kind, "list", "").await?.describe();
        let watch = self.prospect(call, &kind, "watch", "").await?.describe();
        let report = json!({
            "identity": call.identity,
            "tenant": call.tenant.name,
            "resource": kind.key.to_string(),
            "apiVersion": kind.key.api_version(),
            "namespaced": kind.namespaced,
            "cached": uncached.is_none(),
            "notCachedBecause": uncached,
            "access": access,
            "clusterWide": {"list": list, "watch": watch},
        });
        holdings.route = Route::Local;
        Ok(json_response(StatusCode::OK, full_body(call.tenant.budget.hold(format!("{report}\n")))))
    }
}
