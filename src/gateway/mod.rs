//! A request's life, from its credentials to the end of its response.

mod anonymous;
mod exchange;
mod guarded;
mod impersonation;
mod refusal;
mod supervisor;
mod upload;

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tokio_util::task::TaskTracker;
use tracing::{Instrument, field::Empty};

use self::{
    anonymous::Anonymous,
    exchange::{Exchange, Overseers},
    impersonation::Impersonator,
    supervisor::Supervisor,
};
use crate::{
    access::Access,
    api::{
        Attributes, Body, Identity, Query, RequestInfo, Status,
        impersonation::{Impersonation, hops},
        strip_prefixes,
    },
    audit::AuditLog,
    authn::{Authenticator, Session},
    call::{Call, Route, Why},
    config::{Forwarding, SharedConfig},
    feed::Feeds,
    forward::Forwarder,
    listener::{Handler, Peer},
    metrics::Metrics,
    read::{EXPLAIN_PATH, Outcome, Reader},
    tasks::Tasks,
    tenants::{self, Tenants},
    upstream::{Mandate, Upstream},
};

/// The parts of a replica that serve requests.
#[derive(Clone)]
pub struct Services {
    pub upstream: Upstream,
    pub authenticator: Arc<Authenticator>,
    pub access: Arc<Access>,
    pub feeds: Arc<Feeds>,
    pub tenants: Arc<Tenants>,
    pub config: SharedConfig,
    pub metrics: Arc<Metrics>,
    pub tasks: Tasks,
}

pub struct Gateway {
    authenticator: Arc<Authenticator>,
    access: Arc<Access>,
    tenants: Arc<Tenants>,
    config: SharedConfig,
    reader: Reader,
    forwarder: Forwarder,
    anonymous: Anonymous,
    overseers: Arc<Overseers>,
}

impl Gateway {
    pub fn start(services: Services, audit: Option<Arc<AuditLog>>) -> Arc<Self> {
        let Services { upstream, authenticator, access, feeds, tenants, config, metrics, tasks } = services;
        let supervisor = Supervisor::start(access.clone(), authenticator.clone(), config.clone(), &tasks);
        let reader = Reader::new(access.clone(), feeds, upstream.clone(), metrics.clone());
        let anonymous = Anonymous::new(upstream.clone());
        let forwarder = Forwarder::new(upstream, access.clone(), reader.clone());
        let overseers =
            Overseers { access: access.clone(), supervisor, metrics, audit, connections: TaskTracker::new() };
        let gateway = Arc::new(Self {
            authenticator,
            access,
            tenants,
            config,
            reader,
            forwarder,
            anonymous,
            overseers: overseers.into(),
        });
        tasks.vital("the clearing of caches", gateway.clone().forget_departed());
        gateway
    }

    /// Connections and tunnels, which a drain waits for.
    pub fn connections(&self) -> &TaskTracker {
        &self.overseers.connections
    }

    /// Ends every stream, spread over `period`. It never returns.
    pub async fn drain(&self, feeds: &Feeds, period: Duration) {
        self.overseers.supervisor.drain(feeds, period).await;
    }

    /// The caches free what has expired only when they are used, and tokens must not linger on an idle replica.
    async fn forget_departed(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(15)).await;
            self.tenants.forget_idle();
            self.forwarder.forget_expired();
            self.authenticator.forget_expired().await;
        }
    }

    async fn respond(self: Arc<Self>, request: Request<Body>, peer: Arc<Peer>) -> Response<Body> {
        let (parts, body) = request.into_parts();
        let (prefix, target) = strip_prefixes(parts.uri.path_and_query().map_or("", |target| target.as_str()));
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let query = Query::parse(query);
        let info = RequestInfo::classify(&parts.method, path, &query);
        let mut exchange = Exchange::begin(self.overseers.clone(), &parts, info.as_ref(), &peer);
        let audit_id = exchange.audit_id();
        let span = tracing::debug_span!("request", ?audit_id, plan = Empty);

        let outcome = async {
            if Anonymous::takes(&parts, path, &peer) {
                exchange.holdings.route = Route::Forwarded(Why::Anonymous);
                return Box::pin(self.anonymous.pass_on(&parts, target, &peer, audit_id)).await;
            }
            let session = self.authenticator.authenticate(&parts.headers, &peer).await?;
            let callers_tenant = tenants::name_of(&self.config.load(), &session.identity);
            exchange.authenticated(session.clone(), callers_tenant, &peer);
            let prefix = prefix?;
            let hops = hops(prefix, &parts.headers)?;
            let request = || Attributes::of_request(&parts.method, path, info.as_ref());
            let (identity, mandate) = self.identify(&session, hops, request, &mut exchange).await?;
            let tenant = self.tenants.admit(&self.config.load(), &identity)?;
            exchange.tenant = Some(tenant.clone());
            let (parts, query, info, peer) = (&parts, &query, info.as_ref(), &peer);
            let call = Call { parts, target, query, info, identity, mandate, tenant, peer, audit_id };
            if call.is_stream() {
                exchange.lease_impersonation();
            }
            let answer = self.dispatch(&call, path, body, &mut exchange).await;
            if call.mandate.token_is_in_doubt() {
                Box::pin(self.authenticator.check_doubted_token(&session, peer.address)).await?;
            }
            let mut response = answer?;
            if let Some(account) = prefix {
                account.keep_in_redirect(response.headers_mut());
            }
            Ok(response)
        };
        let response = match outcome.instrument(span.clone()).await {
            Ok(response) => response,
            Err(status) => {
                exchange.refused(&status);
                let tenant = exchange.identity().map(|identity| self.tenants.budget_of(&self.config.load(), identity));
                Box::pin(refusal::response(&status, tenant, &peer)).await
            }
        };
        span.in_scope(|| exchange.finish(response))
    }

    // The futures are boxed one by one, so that a request holds only the state of its own branch.
    async fn dispatch(
        &self,
        call: &Call<'_>,
        path: &str,
        body: Body,
        exchange: &mut Exchange,
    ) -> Result<Response<Body>, Status> {
        let holdings = &mut exchange.holdings;
        if !path.starts_with('/') || call.parts.method == http::Method::CONNECT {
            return Err(Status::bad_request("the request's target must be a path"));
        }
        if call.query.has_too_many_pairs {
            return Err(Status::bad_request("the request's query has more than 10,000 parameters"));
        }
        if path == EXPLAIN_PATH {
            return Box::pin(self.reader.explain(call, holdings)).await;
        }
        if let Some(info) = call.info.filter(|info| self.reader.may_get(call, info))
            && let Some(response) = Box::pin(self.reader.get(call, info, holdings)).await?
        {
            return Ok(response);
        }
        let why = if let Some(info) = call.info.filter(|info| info.is_collection_read()) {
            match Box::pin(self.reader.read(call, info, holdings)).await? {
                Outcome::Answer(response) => return Ok(response),
                Outcome::Forward(why) => why,
            }
        } else {
            tracing::Span::current().record("plan", "forward: not_a_read");
            Why::NotARead
        };
        self.forwarder.admit(call, why, holdings).await?;
        // Without a body nothing passes before the response, and an early review would race the server's own refusal.
        let is_upload = call.is_stream() && !http_body::Body::is_end_stream(&body);
        let body = if is_upload { exchange.supervise_upload(body) } else { body };
        Box::pin(self.forwarder.forward(call, body, &mut exchange.holdings)).await
    }

    /// Whose request it is after any impersonation, and how the API server is to be told.
    async fn identify(
        &self,
        session: &Session,
        mut hops: Vec<Impersonation>,
        request: impl FnOnce() -> Attributes,
        exchange: &mut Exchange,
    ) -> Result<(Arc<Identity>, Mandate), Status> {
        let (caller, forwarding) = (&session.identity, self.config.load().forwarding);
        // Even for a read that memory could serve, or the same request would work at one moment and fail at the next.
        let token = match forwarding {
            Forwarding::Impersonate => None,
            Forwarding::Token => Some(self.authenticator.token_to_pass_on(session).await?),
        };
        let mut identity = caller.clone();
        if !hops.is_empty() {
            let (access, tenants, config, request) = (&*self.access, &*self.tenants, &self.config, &request());
            let impersonator = Impersonator { access, tenants, config, forwarding, request };
            identity = Box::pin(impersonator.follow(caller, &hops, exchange)).await?;
        }
        let mandate = match token {
            None => Mandate::Impersonation(identity.clone()),
            Some(token) => Mandate::Token(token.impersonating(hops.pop()).into()),
        };
        Ok((identity, mandate))
    }
}

impl Handler for Gateway {
    fn handle(self: Arc<Self>, request: Request<Body>, peer: Arc<Peer>) -> BoxFuture<'static, Response<Body>> {
        Box::pin(self.respond(request, peer))
    }
}
