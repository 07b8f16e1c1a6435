//! From a request's credentials to an identity.
//!
//! A credential that cannot be checked is a 503, never a 401: clients give up on a 401.

mod account_token;
mod certificate;
mod cluster_keys;
mod gate;
pub mod jwt;
mod notices;
mod passage;
mod session;
mod sessions;
mod stored;
mod throttle;
mod token;

use std::{net::IpAddr, sync::Arc, time::Duration};

pub use account_token::notice_for;
use arc_swap::ArcSwap;
use aws_lc_rs::digest;
use http::HeaderMap;
use parking_lot::Mutex;
pub use session::Session;
pub use token::without_token;
use tokio::time::{Instant, timeout};

use self::{
    account_token::AccountToken,
    cluster_keys::ClusterKeys,
    gate::{Attempts, Gate},
    jwt::{Issuers, JwtError},
    notices::Notices,
    session::{Credential, Standing},
    sessions::{Sessions, TokenHash},
};
use crate::{
    api::{Identity, Status},
    config::{Authentication, SharedConfig},
    listener::Peer,
    metrics::Metrics,
    pacing::{Pace, Pacer},
    stream::Ending,
    tasks::Tasks,
    tenants,
    upstream::Upstream,
};

/// Long enough to blunt a client that retries a bad token, short enough for a token that the server learns of late.
const REFUSAL_LIFE: Duration = Duration::from_secs(2);
const MAX_SESSION_BYTES: usize = 192 << 20;
/// Enough to keep 15,000 tokens reviewed at the default interval.
const REVIEW_PACE: Pace = Pace { concurrency: 32, per_second: 500, burst: 100 };
/// How long a request waits for its token's turn and review. An open stream's review waits as long as it takes.
const LOGIN_WAIT: Duration = Duration::from_secs(15);
/// The line of tokens whose tenant only their review can tell. No tenant has this name.
const UNVERIFIED: &str = ":unverified";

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
    pub async fn authenticate(&self, headers: &HeaderMap, peer: &Peer) -> Result<Arc<Session>, Status> {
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
        let token = token::find(headers).ok_or_else(Status::unauthorized)?;
        let outcome = self.session_of(&token, peer).await;
        if outcome.as_ref().is_err_and(|status| status.code == http::StatusCode::UNAUTHORIZED) {
            Box::pin(self.report_refusal(&token, peer.address)).await;
        }
        outcome
    }

    async fn report_refusal(&self, token: &str, address: IpAddr) {
        let claimed = AccountToken::peek(token);
        let is_signed = claimed.is_some() && self.cluster_keys.signed(token).await;
        self.notices.refused(claimed.as_ref(), is_signed, address);
    }

    async fn session_of(&self, token: &str, peer: &Peer) -> Result<Arc<Session>, Status> {
        let hash = hash(token);
        let known = self.sessions.get(&hash).await;
        match known {
            Some(session) if session.has_expired() => Err(Status::unauthorized()),
            Some(session) if session.is_fresh(self.interval()) => Ok(session),
            _ if self.refusals.get(&hash).is_some_and(|at| at.elapsed() < REFUSAL_LIFE) => Err(Status::unauthorized()),
            Some(session) => Box::pin(in_time(self.renew(&session))).await,
            None => {
                let first_check = async {
                    let session = self.first_check(token, peer).await?;
                    Ok((self.tenant_of(&session.identity), session))
                };
                Box::pin(in_time(self.sessions.get_or_check(hash, Box::pin(first_check)))).await
            }
        }
    }

    async fn first_check(&self, token: &str, peer: &Peer) -> Result<Arc<Session>, Status> {
        if let Some(outcome) = self.verify_locally(token).await {
            return outcome;
        }
        if let Some(claimed) = AccountToken::peek(token)
            && self.cluster_keys.signed(token).await
        {
            // No review could save it. Among strangers' tokens it might get 429, and its expiry would go unreported.
            if claimed.has_expired() {
                return Err(Status::unauthorized());
            }
            let account = claimed.identity().ok_or_else(Status::unauthorized)?;
            return self.review(token, &self.tenant_of(&account)).await;
        }
        let attempts = &peer.state::<ConnectionState>().attempts;
        self.gate.admit(peer.address, attempts, self.review(token, UNVERIFIED)).await
    }

    async fn verify_locally(&self, token: &str) -> Option<Result<Arc<Session>, Status>> {
        Some(match self.issuers.load_full().verify(token).await? {
            Ok(verified) => {
                Ok(Arc::new(Session::new(verified.identity, Credential::Token(token.into()), Some(verified.expires))))
            }
            Err(JwtError::Unavailable(cause)) => Err(Status::unavailable(cause)),
            Err(JwtError::Invalid(cause)) => {
                tracing::debug!(?cause, "a JWT was refused");
                Err(Status::unauthorized())
            }
        })
    }

    async fn review(&self, token: &str, tenant: &str) -> Result<Arc<Session>, Status> {
        let audience = self.config.load().authentication.audience.clone();
        let Some(session) = self.ask_server(token, tenant, Some(&audience)).await? else {
            self.refusals.insert(hash(token), Instant::now());
            return Err(Status::unauthorized());
        };
        if let Some(stored) = &session.stored {
            self.notices.in_use(stored);
            // Keeps it among `stored_tokens` while only streams use it.
            self.sessions.touch(&hash(token)).await;
        }
        Ok(Arc::new(session))
    }

    async fn ask_server(&self, token: &str, tenant: &str, audience: Option<&str>) -> Result<Option<Session>, Status> {
        let _turn = self.pacer.turn(tenant).await;
        let outcome = token::review(&self.upstream, token, audience).await;
        self.metrics.token_reviews.count(match &outcome {
            Ok(Some(_)) => "valid",
            Ok(None) => "invalid",
            Err(_) => "error",
        });
        outcome
    }

    /// Checks a session's credential again, once for all who ask. The session lives on if its identity is the same.
    async fn renew(&self, session: &Arc<Session>) -> Result<Arc<Session>, Status> {
        let asked = Instant::now();
        let mut last = session.renewal.lock().await;
        if session.is_fresh(self.interval()) {
            return Ok(session.clone());
        }
        if let Some((_, outcome)) = last.as_ref().filter(|(finished, _)| *finished >= asked) {
            return outcome.clone();
        }
        let outcome = match &session.credential {
            Credential::Certificate(certificate) => {
                certificate::session(certificate).map(Arc::new).ok_or_else(Status::unauthorized)
            }
            Credential::Token(token) => match self.verify_locally(token).await {
                Some(outcome) => outcome,
                None => self.review(token, &self.tenant_of(&session.identity)).await,
            },
        };
        match &outcome {
            Ok(renewed) if renewed.identity == session.identity && session.confirm() => return Ok(session.clone()),
            Err(status) if status.code != http::StatusCode::UNAUTHORIZED => {}
            _ => {
                session.revoke();
                if let Credential::Token(token) = &session.credential {
                    match &outcome {
                        Ok(renewed) => {
                            self.sessions.insert(hash(token), self.tenant_of(&renewed.identity), renewed.clone()).await;
                        }
                        Err(_) => self.sessions.remove(&hash(token)).await,
                    }
                }
            }
        }
        *last = Some((Instant::now(), outcome.clone()));
        outcome
    }

    /// For the session of an open stream: starts a check if one is due. Returns whether the stream must hold its data.
    pub fn keep_reviewed(
        self: &Arc<Self>,
        session: &Arc<Session>,
        interval: Duration,
        now: Instant,
    ) -> Result<bool, Ending> {
        match session.standing(now) {
            Standing::Expired => return Err(Ending::CredentialExpired),
            Standing::Revoked => return Err(Ending::CredentialRevoked),
            Standing::Good => {}
        }
        if session.recheck.start(now, interval) {
            let (authenticator, session) = (self.clone(), session.clone());
            self.tasks.vital("the review of a stream's credential", async move {
                let _ = authenticator.renew(&session).await;
                session.recheck.finish();
            });
        }
        Ok(session.recheck.is_overdue(now, interval))
    }
}

/// Whether a request brings no credential at all, as opposed to a bad one.
pub fn is_anonymous(headers: &HeaderMap, peer: &Peer) -> bool {
    peer.certificate.is_none() && !token::is_offered(headers)
}

async fn in_time<T>(login: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let late =
        |_| Status::too_many_requests("logins", "too many tokens are waiting for their review; try again shortly");
    timeout(LOGIN_WAIT, login).await.map_err(late)?
}

fn hash(token: &str) -> TokenHash {
    let mut hash = TokenHash::default();
    hash.copy_from_slice(digest::digest(&digest::SHA256, token.as_bytes()).as_ref());
    hash
}
