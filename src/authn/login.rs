//! From a token to its session: one that is known, or a new one after the cheapest check that settles it.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    Authenticator, ConnectionState, Session, account_token::AccountToken, jwt::JwtError, session::Credential,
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

impl Authenticator {
    pub(super) async fn session_of(&self, token: &str, peer: &Peer) -> Result<Arc<Session>, Status> {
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
            let account = Identity::of_user(&claimed.user).map_err(|_| Status::unauthorized())?;
            return self.review(token, &self.tenant_of(&account)).await;
        }
        let attempts = &peer.state::<ConnectionState>().attempts;
        self.gate.admit(peer.address, attempts, self.review(token, UNVERIFIED)).await
    }

    pub(super) async fn verify_locally(&self, token: &str) -> Option<Result<Arc<Session>, Status>> {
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
}

pub(super) async fn in_time<T>(login: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let late =
        |_| Status::too_many_requests("logins", "too many tokens are waiting for their review; try again shortly");
    timeout(LOGIN_WAIT, login).await.map_err(late)?
}
