//! Whether a caller's credential can go on to the API server, as `forwarding: token` needs.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Authenticator, Session, bearer::Bearer, error::AuthnError, login::in_time, session::Credential, token::hash,
};
use crate::{
    api::{Identity, Status},
    upstream::CallersToken,
};

/// However many 401s a token meets, as from a workload, they cause one review in this time. So does an outage.
const REVIEW_SPACING: Duration = Duration::from_secs(1);

impl Authenticator {
    /// The session's token, if the API server takes it for the same user and groups as the proxy does.
    pub async fn token_to_pass_on(&self, session: &Session) -> Result<CallersToken, Status> {
        let Credential::Token(token) = &session.credential else {
            return Err(refusal("a client certificate cannot be passed on. Use a token, and no certificate beside it"));
        };
        // Only a WebSocket's subprotocol can bring such a token. In a header, the server would read less of it.
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(refusal("yours has a space or another character that a header cannot carry"));
        }
        if !session.is_for_server {
            Box::pin(self.check_server_agrees(session, token)).await?;
        }
        Ok(CallersToken::new(token.clone(), self.tenant_of(&session.identity), session.revoked.clone()))
    }

    async fn check_server_agrees(&self, session: &Session, token: &str) -> Result<(), Status> {
        match self.servers_view(session, token, self.interval()).await? {
            Some(seen) if has_same_rights(&seen, &session.identity) => Ok(()),
            Some(_) => Err(refusal(
                "the API server takes yours for another user or other groups than the proxy does. \
                 Have its issuer removed from the proxy's authentication.jwt",
            )),
            None => Err(refusal(
                "only the proxy accepts yours. Use one that the API server accepts: not one made with --proxy-only, \
                 nor one from an issuer that only the proxy knows",
            )),
        }
    }

    /// When a call with the session's token may have failed over it. Fails if a review finds that the token is no longer valid.
    pub async fn check_doubted_token(&self, session: &Session, address: IpAddr) -> Result<(), AuthnError> {
        let Credential::Token(token) = &session.credential else { return Ok(()) };
        let Ok(None) = self.servers_view(session, token, REVIEW_SPACING).await else { return Ok(()) };
        session.revoke();
        self.sessions.remove(&hash(token)).await;
        self.report_refusal(token, address).await;
        Err(AuthnError::Invalid)
    }

    async fn servers_view(
        &self,
        session: &Session,
        token: &str,
        max_age: Duration,
    ) -> Result<Option<Arc<Identity>>, AuthnError> {
        in_time(async {
            let mut known = session.servers_view.lock().await;
            if let Some((at, view)) = &*known
                && at.elapsed() < if view.is_ok() { max_age } else { REVIEW_SPACING }
            {
                return view.clone();
            }
            let reviewed = self.ask_server(&Bearer::for_server(token), &self.tenant_of(&session.identity)).await;
            let view = reviewed.map(|session| session.map(|session| session.identity));
            *known = Some((Instant::now(), view.clone()));
            view
        })
        .await
    }
}

fn has_same_rights(left: &Identity, right: &Identity) -> bool {
    left.user() == right.user() && BTreeSet::from_iter(left.groups()) == BTreeSet::from_iter(right.groups())
}

fn refusal(cause: &str) -> Status {
    Status::unforwardable(format!("this proxy sends requests on with your own token (forwarding: token), and {cause}"))
}
