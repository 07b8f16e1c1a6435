//! TokenReviews, at which tenants take turns, and what is kept of their outcomes.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    Authenticator, Session,
    token::{self, hash},
};
use crate::{api::Status, pacing::Pace};

/// Enough to keep 15,000 tokens reviewed at the default interval.
pub(super) const REVIEW_PACE: Pace = Pace { concurrency: 32, per_second: 500, burst: 100 };

impl Authenticator {
    pub(super) async fn review(&self, token: &str, tenant: &str) -> Result<Arc<Session>, Status> {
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

    pub(super) async fn ask_server(
        &self,
        token: &str,
        tenant: &str,
        audience: Option<&str>,
    ) -> Result<Option<Session>, Status> {
        let _turn = self.pacer.turn(tenant).await;
        let outcome = token::review(&self.upstream, token, audience).await;
        self.metrics.token_reviews.count(match &outcome {
            Ok(Some(_)) => "valid",
            Ok(None) => "invalid",
            Err(_) => "error",
        });
        outcome
    }
}
