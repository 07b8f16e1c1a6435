//! From a token to its session: one that is known, or a new one after the cheapest check that settles it.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    Authenticator, ConnectionState, Session,
    bearer::Bearer,
    error::AuthnError,
    jwt::{JwtError, Token},
    token::hash,
};
use crate::{
    api::{Identity, Status},
    listener::Peer,
};

/// Long enough to blunt a client that retries a bad token, short enough for a token that the server learns of late.
pub(super) const REFUSAL_LIFE: Duration = Duration::from_secs(2);
/// How long a request waits for its token's turn and review. An open stream's review waits as long as it takes.
const LOGIN_WAIT: Duration = Duration::from_secs(15);
/// The line of tokens whose tenant only their review can tell. No tenant has this name.
const UNVERIFIED: &str = ":unverified";

pub(super) enum Reading<'a> {
    /// It is of a configured issuer, whose keys decide.
    Settled(Result<Arc<Session>, AuthnError>),
    NeedsReview(Bearer<'a>),
}

impl Authenticator {
    pub(super) async fn session_of(&self, token: &str, peer: &Peer) -> Result<Arc<Session>, AuthnError> {
        let hash = hash(token);
        let known = self.sessions.get(&hash).await;
        match known {
            Some(session) if session.has_expired() => Err(AuthnError::Invalid),
            Some(session) if session.is_fresh(self.interval()) => Ok(session),
            _ if self.refusals.get(&hash).is_some_and(|at| at.elapsed() < REFUSAL_LIFE) => Err(AuthnError::Invalid),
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

    async fn first_check(&self, token: &str, peer: &Peer) -> Result<Arc<Session>, AuthnError> {
        let bearer = match self.read(token).await {
            Reading::Settled(outcome) => return outcome,
            Reading::NeedsReview(bearer) => bearer,
        };
        if let Some(claimed) = &bearer.account
            && self.cluster_keys.signed(token).await
        {
            // No review could save it. Among strangers' tokens it might get 429, and its expiry would go unreported.
            if claimed.has_expired() {
                return Err(AuthnError::Invalid);
            }
            let account = Identity::of_user(&claimed.user).map_err(|_| AuthnError::Invalid)?;
            return self.review(&bearer, &self.tenant_of(&account)).await;
        }
        let attempts = &peer.state::<ConnectionState>().attempts;
        self.gate.admit(peer.address, attempts, self.review(&bearer, UNVERIFIED)).await
    }

    pub(super) async fn read<'a>(&self, token: &'a str) -> Reading<'a> {
        let jwt = Token::split(token);
        let bearer = Bearer::new(token, jwt.as_ref(), Some(&self.config.load().authentication.audience));
        let Some(jwt) = jwt else { return Reading::NeedsReview(bearer) };
        Reading::Settled(match self.issuers.load_full().verify(&jwt).await {
            None => return Reading::NeedsReview(bearer),
            Some(Ok(verified)) => Ok(Arc::new(Session::of_token(verified.identity, &bearer, Some(verified.expires)))),
            Some(Err(JwtError::Unavailable(cause))) => Err(AuthnError::Unavailable(Status::unavailable(cause))),
            Some(Err(JwtError::Invalid(cause))) => {
                tracing::debug!(?cause, "a JWT was refused");
                Err(AuthnError::Invalid)
            }
        })
    }
}

pub(super) async fn in_time<T>(login: impl Future<Output = Result<T, AuthnError>>) -> Result<T, AuthnError> {
    let message = "too many tokens are waiting for their review; try again shortly";
    let late = |_| AuthnError::Throttled(Status::too_many_requests("logins", message));
    timeout(LOGIN_WAIT, login).await.map_err(late)?
}
