//! Checking a session's credential again in each interval, for requests and for open streams.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Authenticator, Session, certificate,
    error::AuthnError,
    login::Reading,
    session::{Credential, Standing},
    token::hash,
};
use crate::stream::Ending;

impl Authenticator {
    /// Checks a session's credential again, once for all who ask. The session lives on if its identity is the same.
    pub(super) async fn renew(&self, session: &Arc<Session>) -> Result<Arc<Session>, AuthnError> {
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
                certificate::session(certificate).map(Arc::new).ok_or(AuthnError::Invalid)
            }
            Credential::Token(token) => match self.read(token).await {
                Reading::Settled(outcome) => outcome,
                Reading::NeedsReview(bearer) => self.review(&bearer, &self.tenant_of(&session.identity)).await,
            },
        };
        match &outcome {
            Ok(renewed) if renewed.identity == session.identity && session.confirm() => return Ok(session.clone()),
            Err(AuthnError::Unavailable(_) | AuthnError::Throttled(_)) => {}
            Ok(_) | Err(AuthnError::Invalid) => {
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
