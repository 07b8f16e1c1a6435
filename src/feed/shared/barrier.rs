//! Proving that a feed is complete up to now.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{Feed, State};
use crate::{
    feed::probe,
    upstream::{Link, UpstreamError},
};

/// On a busy type the feed passes a probed revision by itself within this time.
const BARRIER_GRACE: Duration = Duration::from_millis(25);
/// A bookmark takes up to 2.3 s, and may have to wait for an earlier one.
const BARRIER_TIMEOUT: Duration = Duration::from_secs(5);
/// After a barrier fails, as all do on an old etcd, reads skip it for this long.
const BARRIER_PAUSE: Duration = Duration::from_secs(60);

impl Feed {
    /// The cluster's current revision, read after this call began from the API server that the feed watches.
    pub async fn probe(&self) -> Result<u64, UpstreamError> {
        self.probe
            .run(async {
                let (asked, position, upstream) = (Instant::now(), self.stats().position, &self.context.upstream);
                let revision = match self.observer {
                    Some(_) => probe::cached_revision(upstream, self.lane(), &self.kind).await,
                    None => probe::current_revision(upstream, self.lane(), &self.kind).await,
                };
                let revision = revision.map_err(|error| self.in_own_time(error))?;
                if revision < position {
                    self.state.lock().restored = true;
                    self.nudge.notify_one();
                    return Err(UpstreamError::unavailable(
                        "the cluster's revision went backwards, as after a restore",
                    ));
                }
                self.mark_probed(asked);
                Ok(revision)
            })
            .await
    }

    /// The barrier: returns whether the feed has proven that it holds every write that preceded this call.
    pub async fn catch_up(&self) -> Result<bool, UpstreamError> {
        let asked = Instant::now();
        let revision = self.probe().await?;
        let link = self.affinity.link();
        let reached = |state: &State| state.store.position >= revision;
        if timeout(BARRIER_GRACE, self.until(reached)).await.is_err() {
            {
                let mut state = self.state.lock();
                if !self.kind.has_bookmarks() || Instant::now() < state.barrier_paused_until {
                    return Ok(false);
                }
                let highest = state.wanted.map_or(revision, |(wanted, _)| wanted.max(revision));
                state.wanted = Some((highest, Instant::now() + BARRIER_TIMEOUT));
            }
            self.nudge.notify_one();
            tokio::select! {
                biased;
                () = self.until(reached) => {}
                () = sleep(BARRIER_TIMEOUT) => self.state.lock().barrier_paused_until = Instant::now() + BARRIER_PAUSE,
                () = self.probe_each_new_server(link) => {}
            }
        }
        let proven = reached(&self.state.lock());
        if proven {
            self.mark_complete(asked);
        }
        self.context.metrics.barriers.count(if proven { "proven" } else { "failed" });
        Ok(proven)
    }

    /// Another server's cache, and so its bookmarks, reach the present only once it has been probed too.
    async fn probe_each_new_server(&self, mut probed: Link) {
        loop {
            probed.until_retired().await;
            sleep(BARRIER_GRACE).await;
            if self.probe().await.is_err() {
                return std::future::pending().await;
            }
            probed = self.affinity.link();
        }
    }

    /// A barrier that takes its full time even if the last one failed, for a caller that goes on either way.
    pub async fn catch_up_or_wait(&self) -> Result<bool, UpstreamError> {
        self.state.lock().barrier_paused_until = Instant::now();
        self.catch_up().await
    }

    /// Has watchers get a current bookmark at `moment`, or up to `slack` later, so that many requests share one.
    pub fn promise_bookmarks(&self, moment: Instant, slack: Duration) {
        let mut state = self.state.lock();
        if self.kind.has_bookmarks() && state.bookmarks_due.range(moment..=moment + slack).next().is_none() {
            state.bookmarks_due.insert(moment + slack);
        }
    }

    pub(in crate::feed) fn take_due_bookmarks(&self) -> bool {
        let mut state = self.state.lock();
        state.bookmarks_due.extract_if(..=Instant::now(), |_| true).count() > 0 && state.audiences.watchers > 0
    }

    pub(in crate::feed) fn wants_bookmark(&self) -> bool {
        let state = self.state.lock();
        state.wanted.is_some_and(|(revision, until)| state.store.position < revision && Instant::now() < until)
    }

    pub(in crate::feed) fn was_restored(&self) -> bool {
        self.state.lock().restored
    }
}
