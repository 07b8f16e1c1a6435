//! What is done for all feeds every second: bookmarks, freeing what nobody uses, and taking back what fits again.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Feeds, NoFeed, runner};
use crate::config::CacheMode;

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);

impl Feeds {
    /// One at a time, and only into plenty of room, so that a namespace does not go in and out.
    pub(super) async fn take_back_namespaces(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            for feed in self.lazy() {
                let room = (self.context.max_bytes() / 5 * 4).saturating_sub(self.cached_bytes());
                if let Some(namespace) = feed.candidate_for(room).filter(|_| room > 0)
                    && runner::take_back(&feed, &namespace, room).await.is_some()
                {
                    tracing::info!(resource = %feed.kind.key, ?namespace, "a namespace is cached again");
                    self.room.keep_limit();
                }
            }
        }
    }

    pub(super) async fn tend(self: Arc<Self>) {
        let mut last_bookmarks = Instant::now();
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if last_bookmarks.elapsed() >= BOOKMARK_INTERVAL {
                last_bookmarks = Instant::now();
                self.running().iter().for_each(|feed| feed.send_bookmarks());
            }
            for feed in self.running().into_iter().filter(|feed| feed.take_due_bookmarks()) {
                self.tasks.vital("a promised bookmark", async move {
                    let _ = feed.catch_up().await;
                    feed.send_bookmarks();
                });
            }
            self.free_feeds();
            self.forget_unused();
        }
    }

    fn free_feeds(&self) {
        let idle_timeout = self.context.config.load().cache.idle_timeout;
        for feed in self.lazy() {
            let (stats, mode) = (feed.stats(), self.mode(&feed.kind));
            let unused = stats.watchers == 0 && stats.unused_for > idle_timeout && mode == CacheMode::Lazy;
            if unused || mode == CacheMode::Forward {
                feed.stop(NoFeed::Unwanted);
            }
        }
        self.room.keep_limit();
    }
}
