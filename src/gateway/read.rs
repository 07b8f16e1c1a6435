//! Deciding whether the proxy answers a list or a watch itself. `None` from here on means "forward it".

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Method, Response, StatusCode, header};

use super::{
    Call, Gateway,
    exchange::{Exchange, Route},
    tenants::Usage,
};
use crate::{
    access::{Decision, Grant, Question},
    api::{Attributes, Body, Form, IncludeObject, ReadOptions, RequestInfo, Status, json_response, negotiate},
    feed::{Filter, Presentation, ResourceType},
    upstream::{JSON, Lane, within},
};

/// Long enough for the server's RBAC to catch up with the proxy's, or the other way round.
const RBAC_LAG: Duration = Duration::from_millis(100);
const ATTEMPTS: usize = 3;

/// A list or watch that may be served.
pub(super) struct Read<'a> {
    pub call: &'a Call<'a>,
    pub request: &'a Attributes,
    pub kind: &'a Arc<ResourceType>,
    pub options: &'a ReadOptions,
    pub form: Form,
    /// An error names what only the server can evaluate.
    pub filter: Result<Filter, String>,
    pub grant: Grant,
}

pub(super) enum Served {
    Answer(Response<Body>),
    Forward,
    /// The scope changed while the answer was being read.
    Again,
}

impl Gateway {
    pub(super) async fn read(
        &self,
        call: &Call<'_>,
        info: &RequestInfo,
        exchange: &mut Exchange,
    ) -> Result<Option<Response<Body>>, Status> {
        let request = &info.attributes;
        let (watch, cluster_wide) = (request.verb == "watch", request.namespace.is_empty());
        if call.parts.method != Method::GET || !info.plain_path || request.name.len() > RequestInfo::MAX_NAME_BYTES {
            return Ok(None);
        }
        // Before RBAC has loaded, forwarding a watch would give it an upstream watch of its own for good.
        if !cluster_wide && !self.access.rbac_allows(&call.identity, request) && (self.access.is_synced() || !watch) {
            return Ok(None);
        }
        exchange.slot = Some(call.tenant.open(if watch { Usage::Stream } else { Usage::List })?);
        let Some(kind) = self.describe(call, request).await? else { return Ok(None) };
        // The server has no route for a namespace of a cluster-scoped type, or for a namespaced object without one.
        let routed = if kind.namespaced {
            !(cluster_wide && info.legacy_watch && !request.name.is_empty())
        } else {
            cluster_wide
        };
        if !routed || (watch && !kind.watchable) {
            return Ok(None);
        }
        let options = ReadOptions::parse(info, call.query);
        let include = options.as_ref().map_or(IncludeObject::Metadata, |options| options.include_object);
        let form = negotiate(&call.parts.headers, watch, include);

        for attempt in 1..=ATTEMPTS {
            let decision = if cluster_wide {
                let question = Question::new(call.identity.clone(), kind.clone(), &request.name, options.as_ref().ok());
                call.tenant.on_proxys_account(self.access.decide_cluster_wide(question, request.verb)).await?
            } else {
                self.access.decide_namespaced(&call.identity, request).await?
            };
            let Decision::Serve(grant) = decision else { return Ok(None) };
            let (options, form) = match (&options, form) {
                (Ok(options), Some(form)) => (options, form),
                (_, None) if grant.narrowed => {
                    return Err(Status::not_acceptable("a narrowed view is served as JSON only"));
                }
                (Err(status), Some(_)) if !grant.exact => {
                    return Err(self.worded_by_server(call, &kind, &grant, status.clone()).await);
                }
                _ => return Ok(None),
            };
            let scope = grant.scope.clone();
            let read = Read { call, request, kind: &kind, options, form, filter: Filter::new(&kind, options), grant };
            let served = if watch { self.watch(read, exchange).await } else { self.list(read, exchange).await };
            match served {
                Ok(Served::Answer(response)) => {
                    exchange.scope = Some(scope);
                    return Ok(Some(response));
                }
                Ok(Served::Forward) => return Ok(None),
                Ok(Served::Again) => {}
                Err(status)
                    if (status.code, status.cause) == (StatusCode::FORBIDDEN, "upstream") && attempt < ATTEMPTS =>
                {
                    tokio::time::sleep(RBAC_LAG).await;
                }
                Err(status) => return Err(status),
            }
        }
        Err(Status::unavailable("your permissions keep changing"))
    }

    async fn describe(&self, call: &Call<'_>, request: &Attributes) -> Result<Option<Arc<ResourceType>>, Status> {
        if !self.access.is_synced() {
            self.access.check_fresh()?;
        }
        let status = match call.tenant.on_proxys_account(self.feeds.describe(&request.kind)).await {
            Ok(kind) => return Ok(Some(kind)),
            Err(status) => status,
        };
        let missing = status.code == StatusCode::NOT_FOUND;
        let own_answer = if request.namespace.is_empty() {
            // The server authorizes first, so it would tell a tenant that a missing type is forbidden.
            let assumed = Arc::new(ResourceType::built_in(request.kind.clone(), "", true));
            self.access.would_serve(&Question::new(call.identity.clone(), assumed, &request.name, None))
                && !(missing && self.access.rbac_allows(&call.identity, request))
        } else {
            !missing && request.verb == "watch"
        };
        if own_answer { Err(status) } else { Ok(None) }
    }

    /// The server's error for a merged request's options, which it gives only where the caller may read.
    pub(super) async fn worded_by_server(
        &self,
        call: &Call<'_>,
        kind: &ResourceType,
        grant: &Grant,
        own: Status,
    ) -> Status {
        let Some((namespace, _)) = grant.scope.namespaces().first() else { return own };
        let query = call.target.split_once('?').map_or("", |(_, query)| query);
        let watch = if call.info.is_some_and(|info| info.legacy_watch) { "watch=true&" } else { "" };
        let target = format!("{}?{watch}{query}&limit=1", kind.key.path(namespace));
        match within(Duration::from_secs(10), self.upstream.open(Some(&call.identity), Lane::Call, &target, JSON)).await
        {
            Err(status) if matches!(status.code.as_u16(), 400 | 422 | 500) => status,
            _ => own,
        }
    }
}

impl Read<'_> {
    /// The head of a successful answer.
    pub fn response(&self, route: Route, presentation: &Presentation, exchange: &mut Exchange) -> Response<Body> {
        exchange.route = route;
        let mut response = json_response(StatusCode::OK, Body::default());
        let headers = response.headers_mut();
        headers.insert("x-tenantmux-source", HeaderValue::from_static(route.as_str()));
        if !self.grant.exact {
            // Not a Warning, which fails `kubectl --warnings-as-errors`.
            headers.insert("x-tenantmux-scope", HeaderValue::from_static("merged"));
        }
        for warning in &presentation.warnings {
            headers.append(header::WARNING, warning.clone());
        }
        response
    }
}
