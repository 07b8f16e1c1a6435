//! Everything of a running proxy but its sockets and files.

use std::sync::Arc;

use crate::{
    access::Access,
    audit::AuditLog,
    authn::Authenticator,
    config::{Config, SharedConfig},
    feed::Feeds,
    gateway::{Gateway, Services},
    metrics::Metrics,
    tasks::Tasks,
    upstream::Upstream,
};

#[derive(Clone)]
pub struct Replica {
    pub gateway: Arc<Gateway>,
    pub services: Services,
}

impl Replica {
    pub fn start(
        upstream: Upstream,
        config: Config,
        metrics: Arc<Metrics>,
        audit: Option<Arc<AuditLog>>,
    ) -> anyhow::Result<Self> {
        let (config, tasks): (SharedConfig, _) = (Arc::new(Arc::new(config).into()), Tasks::default());
        let authenticator = Arc::new(Authenticator::new(upstream.clone(), config.clone(), metrics.clone(), &tasks)?);
        let (feeds, issuer) = Feeds::start(upstream.clone(), config.clone(), metrics.clone(), &tasks);
        let access =
            Access::start(feeds.clone(), issuer, upstream.clone(), config.load_full(), metrics.clone(), &tasks);
        let services =
            Services { upstream, authenticator, access, feeds, tenants: Arc::default(), config, metrics, tasks };
        Ok(Self { gateway: Gateway::start(services.clone(), audit), services })
    }

    /// Puts a new config in force, for open watches too. If it fails, the old one stays.
    pub fn reconfigure(&self, config: Config) -> anyhow::Result<()> {
        let Services { authenticator, access, tenants, config: shared, .. } = &self.services;
        authenticator.prepare_for(&config.authentication)?;
        let config = Arc::new(config);
        shared.store(config.clone());
        tenants.reconfigure(&config);
        access.reconfigure(config);
        Ok(())
    }
}
