//! From a request's credentials to an identity.
//!
//! A credential that cannot be checked is a 503, never a 401: clients give up on a 401.

mod account_token;
mod bearer;
mod certificate;
mod cluster_keys;
mod error;
mod gate;
pub mod jwt;
mod login;
mod notices;
mod passage;
mod renewal;
mod reviews;
mod session;
mod sessions;
mod stored;
mod throttle;
mod token;

use std::{net::IpAddr, sync::Arc, time::Duration};

pub use account_token::{AccountToken, notice_for};
use arc_swap::ArcSwap;
use http::HeaderMap;
use parking_lot::Mutex;
pub use session::Session;
pub use token::without_token;
use tokio::time::Instant;

use self::{
    cluster_keys::ClusterKeys,
    error::AuthnError,
    gate::{Attempts, Gate},
    jwt::Issuers,
    login::REFUSAL_LIFE,
    notices::Notices,
    reviews::REVIEW_PACE,
    sessions::Sessions,
    token::TokenHash,
};
use crate::{
    api::Identity,
    config::{Authentication, SharedConfig},
    listener::Peer,
    metrics::Metrics,
    pacing::Pacer,
    tasks::Tasks,
    tenants,
    upstream::Upstream,
};

const MAX_SESSION_BYTES: usize = 192 << 20;

pub struct Authenticator {
    upstream: Upstream,
    config: SharedConfig,
    metrics: Arc<Metrics>,
    tasks: Tasks,
    issuers: ArcSwap<Issuers>,
    /// Kept well past their freshness, since a token that was good once is never taken for a flood.
    sessions: Sessions,
    /// Apart from `sessions`, so that junk cannot evict them.
    refusals: moka::sync::Cache<TokenHash, Instant>,
    gate: Gate,
    cluster_keys: ClusterKeys,
    pacer: Pacer,
    notices: Notices,
}

#[derive(Default)]
struct ConnectionState {
    attempts: Attempts,
    certified: Mutex<Option<Arc<Session>>>,
}

impl Authenticator {
    pub fn new(upstream: Upstream, config: SharedConfig, metrics: Arc<Metrics>, tasks: &Tasks) -> anyhow::Result<Self> {
        Ok(Self {
            issuers: ArcSwap::from_pointee(Issuers::new(&config.load().authentication.jwt)?),
            sessions: Sessions::new(MAX_SESSION_BYTES, config.load().authentication.review_interval),
            refusals: moka::sync::Cache::builder().max_capacity(10_000).time_to_live(REFUSAL_LIFE).build(),
            gate: Gate::new(),
            cluster_keys: ClusterKeys::new(upstream.clone()),
            pacer: Pacer::new(REVIEW_PACE),
            notices: Notices::new(metrics.clone()),
            upstream,
            config,
            metrics,
            tasks: tasks.clone(),
        })
    }

    /// To be called before a new config is put in force. If it fails, nothing has changed.
    pub fn prepare_for(&self, next: &Authentication) -> anyhow::Result<()> {
        if next.jwt != self.config.load().authentication.jwt {
            self.issuers.store(Arc::new(Issuers::new(&next.jwt)?));
        }
        Ok(())
    }

    pub async fn forget_expired(&self) {
        self.sessions.forget_expired().await;
    }

    fn interval(&self) -> Duration {
        self.config.load().authentication.review_interval
    }

    fn tenant_of(&self, identity: &Identity) -> Arc<str> {
        tenants::name_of(&self.config.load(), identity)
    }

    /// As on the API server, a client certificate comes before a token.
    pub async fn authenticate(&self, headers: &HeaderMap, peer: &Peer) -> Result<Arc<Session>, AuthnError> {
        let connection = peer.state::<ConnectionState>();
        if let Some(certificate) = &peer.certificate {
            let mut certified = connection.certified.lock();
            if !certified.as_ref().is_some_and(|session| session.is_fresh(self.interval())) {
                *certified = certificate::session(certificate).map(Arc::new);
            }
            if let Some(session) = &*certified {
                return Ok(session.clone());
            }
        }
        let token = token::find(headers).ok_or(AuthnError::Invalid)?;
        let outcome = self.session_of(&token, peer).await;
        if matches!(outcome, Err(AuthnError::Invalid)) {
            Box::pin(self.report_refusal(&token, peer.address)).await;
        }
        outcome
    }

    async fn report_refusal(&self, token: &str, address: IpAddr) {
        let claimed = AccountToken::peek(token);
        let is_signed = claimed.is_some() && self.cluster_keys.signed(token).await;
        self.notices.refused(claimed.as_ref(), is_signed, address);
    }
}

/// Whether a request brings no credential at all, as opposed to a bad one.
pub fn is_anonymous(headers: &HeaderMap, peer: &Peer) -> bool {
    peer.certificate.is_none() && !token::is_offered(headers)
}
