//! How long a failing feed waits, and when it gives up.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep};

use crate::{
    api::Status,
    feed::{Feed, NoFeed},
    upstream::{Refusal, UpstreamError},
};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The failures since a feed last worked.
pub(super) struct Retries {
    pauses: ExponentialBackoff,
    /// Since when attempts have failed although the server says that it is ready.
    refused_since: Option<Instant>,
    /// Watches in a row that broke off at once, as when the server cannot send the next event.
    breaks: u32,
}

impl Retries {
    pub fn new() -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(LONGEST_PAUSE);
        let pauses = pauses.with_jitter().with_jitter_seed(fastrand::u64(..)).without_max_times().build();
        Self { pauses, refused_since: None, breaks: 0 }
    }

    /// What ends a watch that worked for a moment is a new failure, not one more of the last.
    pub fn note_answer(&mut self) {
        if self.refused_since.is_some() {
            *self = Self { breaks: self.breaks, ..Self::new() };
        }
    }

    pub fn note_break(&mut self, made_progress: bool) {
        self.breaks = if made_progress { 0 } else { self.breaks + 1 };
    }

    /// Whether only a list can get the feed past its position.
    pub fn is_stuck(&self) -> bool {
        self.breaks > 0 && self.breaks.is_multiple_of(2)
    }

    /// False once a list has not helped. The server's printers can fail where plain objects work.
    pub fn trusts_tables(&self) -> bool {
        self.breaks < 4
    }

    /// Waits before the next attempt, or gives the feed up.
    pub async fn pause(&mut self, feed: &Feed, error: &UpstreamError) -> Result<(), NoFeed> {
        let Feed { kind, context, observer, .. } = feed;
        let (started, message) = (feed.stats().started, error.to_string());
        let is_news = feed.failure().is_none_or(|last| last.to_string() != message);
        feed.mark_down(Some(error));
        let expected = matches!(error.refusal(), Some(Refusal::Expired | Refusal::Throttled));
        if expected || !is_news {
            tracing::debug!(resource = %kind.key, error = ?message, "a feed has to try again");
        } else {
            tracing::warn!(resource = %kind.key, error = ?message, "a feed cannot reach its objects");
        }
        // The RBAC feeds never give up. The others do once a ready server has refused them for the staleness bound.
        if observer.is_none() && !expected {
            let ready = context.upstream.is_ready(feed.lane()).await;
            let refused_since = self.refused_since.unwrap_or_else(Instant::now);
            self.refused_since = ready.then_some(refused_since);
            let bound = context.config.load().authorization.staleness_bound;
            if !started || (ready && refused_since.elapsed() > bound) {
                return Err(match error.refusal() {
                    Some(Refusal::Forbidden) if ready => NoFeed::Forbidden,
                    // The namespaces that do not hold the cause can still be read one by one.
                    _ if ready && error.may_be_about_content() && feed.probe().await.is_ok() => {
                        NoFeed::Uncached("the API server cannot list all of it")
                    }
                    _ => NoFeed::Failed(Status::unavailable(format!("the proxy cannot watch {}", kind.key))),
                });
            }
        }
        let asked_for = feed.in_own_time(error.clone()).delay().unwrap_or_default();
        sleep(self.pauses.next().unwrap_or(LONGEST_PAUSE).max(asked_for)).await;
        Ok(())
    }
}
