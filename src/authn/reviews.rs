//! TokenReviews, at which tenants take turns, and what is kept of their outcomes.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    Authenticator, Session,
    bearer::Bearer,
    error::AuthnError,
    token::{self, hash},
};
use crate::pacing::Pace;

/// Enough to keep 15,000 tokens reviewed at the default interval.
pub(super) const REVIEW_PACE: Pace = Pace { concurrency: 32, per_second: 500, burst: 100 };

impl Authenticator {
    pub(super) async fn review(&self, bearer: &Bearer<'_>, tenant: &str) -> Result<Arc<Session>, AuthnError> {
        let Some(session) = self.ask_server(bearer, tenant).await? else {
            self.refusals.insert(hash(bearer.text), Instant::now());
            return Err(AuthnError::Invalid);
        };
        if let Some(stored) = &session.stored {
            self.notices.in_use(stored);
            // Keeps it among `stored_tokens` while only streams use it.
            self.sessions.touch(&hash(bearer.text)).await;
        }
        Ok(Arc::new(session))
    }

    pub(super) async fn ask_server(&self, bearer: &Bearer<'_>, tenant: &str) -> Result<Option<Session>, AuthnError> {
        let _turn = self.pacer.turn(tenant).await;
        let outcome = token::review(&self.upstream, bearer).await;
        self.metrics.token_reviews.count(match &outcome {
            Ok(Some(_)) => "valid",
            Ok(None) => "invalid",
            Err(_) => "error",
        });
        outcome
    }
}
