//! A request's life, from its credentials to the end of its response.

mod dry_run;
mod exchange;
mod explain;
mod forward;
mod guarded;
mod list;
mod read;
mod self_review;
mod state;
mod supervisor;
mod tenants;
mod tunnel;
mod watch;
mod websocket;

use std::{sync::Arc, time::Duration};

pub use explain::PATH as EXPLAIN_PATH;
use futures_util::future::BoxFuture;
use http::{Request, Response, request::Parts};
use tokio_util::task::TaskTracker;

use self::{
    dry_run::DryRuns,
    exchange::Exchange,
    supervisor::Supervisor,
    tenants::{Tenant, Tenants},
};
use crate::{
    access::Access,
    api::{Attributes, Body, Identity, Query, RequestInfo, Status, impersonation, strip_tenant_prefix},
    audit::AuditLog,
    authn::Authenticator,
    config::{Config, SharedConfig},
    feed::Feeds,
    listener::{Handler, Peer},
    metrics::Metrics,
    upstream::Upstream,
};

pub struct Gateway {
    pub access: Arc<Access>,
    pub feeds: Arc<Feeds>,
    pub tenants: Tenants,
    pub config: SharedConfig,
    pub metrics: Arc<Metrics>,
    /// Connections and tunnels, which a drain waits for.
    pub tasks: TaskTracker,
    authenticator: Arc<Authenticator>,
    upstream: Upstream,
    audit: Option<Arc<AuditLog>>,
    supervisor: Supervisor,
    dry_runs: DryRuns,
}

/// An authenticated request, without its body.
struct Call<'a> {
    parts: &'a Parts,
    /// The path and query as the API server is to get them.
    target: &'a str,
    query: &'a Query<'a>,
    info: Option<&'a RequestInfo>,
    /// After any impersonation.
    identity: Arc<Identity>,
    tenant: Arc<Tenant>,
    peer: &'a Arc<Peer>,
}

impl Gateway {
    pub fn start(
        upstream: Upstream,
        config: Config,
        metrics: Arc<Metrics>,
        audit: Option<Arc<AuditLog>>,
    ) -> anyhow::Result<Arc<Self>> {
        let config: SharedConfig = Arc::new(Arc::new(config).into());
        let authenticator = Arc::new(Authenticator::new(upstream.clone(), config.clone(), metrics.clone())?);
        let (feeds, issuer) = Feeds::start(upstream.clone(), config.clone(), metrics.clone());
        let gateway = Arc::new(Self {
            access: Access::start(feeds.clone(), issuer, upstream.clone(), config.load_full(), metrics.clone()),
            feeds,
            tenants: Tenants::default(),
            config,
            metrics,
            tasks: TaskTracker::new(),
            authenticator,
            upstream,
            audit,
            supervisor: Supervisor::default(),
            dry_runs: DryRuns::new(),
        });
        tokio::spawn(gateway.clone().supervise());
        tokio::spawn(gateway.clone().forget_departed());
        Ok(gateway)
    }

    /// The caches free what has expired only when they are used, and tokens must not linger on an idle replica.
    async fn forget_departed(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(15)).await;
            self.tenants.forget_idle();
            self.dry_runs.forget_expired();
            self.authenticator.forget_expired().await;
        }
    }

    /// Puts a new config in force, for open watches too. If it fails, the old one stays.
    pub fn reconfigure(&self, config: Config) -> anyhow::Result<()> {
        self.authenticator.prepare_for(&config.authentication)?;
        let config = Arc::new(config);
        self.config.store(config.clone());
        self.tenants.reconfigure(&config);
        self.access.reconfigure(config);
        Ok(())
    }

    async fn respond(self: Arc<Self>, request: Request<Body>, peer: Arc<Peer>) -> Response<Body> {
        let (parts, body) = request.into_parts();
        let target = strip_tenant_prefix(parts.uri.path_and_query().map_or("", |target| target.as_str()));
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let query = Query::parse(query);
        let info = RequestInfo::classify(&parts.method, path, &query);
        let mut exchange = Exchange::begin(self.clone(), &parts, info.as_ref(), &peer);

        let outcome = async {
            let session = self.authenticator.authenticate(&parts.headers, &peer).await?;
            let _ = peer.authenticated.set(());
            let caller = session.identity.clone();
            exchange.authenticated(session);
            let identity = self.impersonate(&caller, &parts, &mut exchange).await?;
            let tenant = self.tenants.admit(&self.config.load(), &identity)?;
            exchange.tenant = Some(tenant.clone());
            let call =
                Call { parts: &parts, target, query: &query, info: info.as_ref(), identity, tenant, peer: &peer };

            if !path.starts_with('/') || parts.method == http::Method::CONNECT {
                return Err(Status::bad_request("the request's target must be a path"));
            }
            if path == explain::PATH {
                return Box::pin(self.explain(&call, &mut exchange)).await;
            }
            match &info {
                Some(info) if info.is_collection_read() => {
                    if let Some(response) = Box::pin(self.read(&call, info, &mut exchange)).await? {
                        return Ok(response);
                    }
                }
                Some(info) if self_review::applies(&call, info) => {
                    return Box::pin(self.review_self(&call, body, &mut exchange)).await;
                }
                Some(info) if dry_run::applies(&call, info) => {
                    return Box::pin(self.dry_run(&call, info, body, &mut exchange)).await;
                }
                _ => {}
            }
            Box::pin(self.forward(&call, call.forwarded(body)?, &mut exchange)).await
        };
        let outcome = outcome.await;
        exchange.finish(outcome)
    }

    /// The server allows one layer of impersonation, and the proxy uses it. So a caller's own is authorized here.
    async fn impersonate(
        &self,
        caller: &Arc<Identity>,
        parts: &Parts,
        exchange: &mut Exchange,
    ) -> Result<Arc<Identity>, Status> {
        let Some(requested) = impersonation::requested(&parts.headers)? else { return Ok(caller.clone()) };
        for need in &requested.needs {
            let asking = Box::pin(self.access.allows(caller, need));
            let allowed = if self.access.rbac_allows(caller, need) {
                asking.await?
            } else {
                // This takes a review, which the caller must pay for itself.
                let tenant = self.tenants.admit(&self.config.load(), caller)?;
                tenant.on_proxys_account(asking).await?
            };
            if !allowed {
                return Err(Status::forbidden(caller.user(), need, None));
            }
        }
        let target = Arc::new(requested.target);
        exchange.impersonating(target.clone(), requested.needs);
        Ok(target)
    }
}

impl Handler for Gateway {
    fn handle(self: Arc<Self>, request: Request<Body>, peer: Arc<Peer>) -> BoxFuture<'static, Response<Body>> {
        Box::pin(self.respond(request, peer))
    }
}

impl Call<'_> {
    fn forbidden(&self, request: &Attributes, why: &str) -> Status {
        Status::forbidden(self.identity.user(), request, Some(why))
    }

    /// The connection, unless a balancer has said that it carries several clients' requests.
    fn own_connection(&self) -> Option<u64> {
        let relayed = ["forwarded", "x-forwarded-for", "x-forwarded-proto", "x-real-ip", "via"];
        (!relayed.iter().any(|name| self.parts.headers.contains_key(*name))).then_some(self.peer.id)
    }
}
