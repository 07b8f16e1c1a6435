//! What a feed's runner and the registry do to it.

use std::sync::Arc;

use tokio::time::Instant;

use super::Feed;
use crate::{
    feed::{NoFeed, Object, event::Change, fan_out::Notice},
    stream::Ending,
    upstream::UpstreamError,
};

impl Feed {
    /// Returns since when it was down.
    pub(in crate::feed) fn mark_up(&self) -> Option<Instant> {
        let mut state = self.state.lock();
        (state.started, state.failure) = (true, None);
        self.progress.send_replace(());
        state.down_since.take()
    }

    pub(in crate::feed) fn mark_anchored(&self, revision: Option<u64>) {
        let mut state = self.state.lock();
        state.anchored = true;
        revision.inspect(|revision| state.recent_lists.note(*revision));
        self.progress.send_replace(());
    }

    pub(in crate::feed) fn mark_complete(&self, at: Instant) {
        self.observer.as_ref().inspect(|observer| observer.was_complete(at));
    }

    pub(in crate::feed) fn mark_probed(&self, at: Instant) {
        self.observer.as_ref().inspect(|observer| observer.source_was_current(at));
    }

    pub(in crate::feed) fn mark_down(&self, failure: Option<&UpstreamError>) {
        let mut state = self.state.lock();
        state.down_since.get_or_insert_with(Instant::now);
        state.failure = failure.cloned().or(state.failure.take());
    }

    /// For a failure that showed only some time after it began.
    pub(in crate::feed) fn mark_down_since(&self, since: Instant) {
        self.state.lock().down_since.get_or_insert(since);
    }

    pub(in crate::feed) fn apply(&self, change: Change, object: Arc<Object>) {
        if let Some(observer) = &self.observer {
            observer.changed(&[(&object, change != Change::Deleted)], object.revision);
        }
        if self.must_leave_out(&object) {
            self.leave_out(object.namespace());
        }
        let config = self.context.config.load();
        let mut state = self.state.lock();
        let shares_revision = change == Change::Deleted && self.kind.deletions_share_revisions();
        // A watch that was reopened in the middle of a revision repeats its first part.
        let is_repeat = shares_revision
            && state.store.shelf.counterpart(&object).is_none()
            && !state.store.left_out.contains_key(object.namespace());
        if is_repeat || self.stopped.get().is_some() {
            return;
        }
        let event = state.store.apply(change, object);
        state.store.position -= u64::from(shares_revision);
        state.store.history.trim_to(config.cache.history_bytes.min(config.cache.max_bytes / 4));
        state.update_charge();
        state.audiences.publish(&event);
        self.progress.send_replace(());
        self.context.metrics.feed_events.inc();
    }

    /// Whether the object's namespace has to go to the API server, since selectors cannot be tested on it here.
    pub(super) fn must_leave_out(&self, object: &Object) -> bool {
        if !object.is_readable() {
            tracing::error!(resource = %self.kind.key, object = ?object.key(), "an object's labels cannot be read");
        }
        !object.is_readable() && self.observer.is_none()
    }

    pub(in crate::feed) fn advance(&self, revision: u64) {
        let mut state = self.state.lock();
        state.store.position = state.store.position.max(revision);
        self.progress.send_replace(());
    }

    /// Lets readers have `revision`, of whose events no more have come for a while.
    pub(in crate::feed) fn presume_complete(&self, revision: u64) {
        let store = &mut self.state.lock().store;
        if revision > store.position {
            (store.position, store.is_position_presumed) = (revision, true);
            self.progress.send_replace(());
        }
    }

    /// For a watch that has ended in order, and so held nothing back.
    pub(in crate::feed) fn confirm_position(&self) {
        self.state.lock().store.is_position_presumed = false;
    }

    /// The revision after which the next upstream watch has to begin.
    pub(in crate::feed) fn proven_position(&self) -> u64 {
        let store = &self.state.lock().store;
        store.position - u64::from(store.is_position_presumed)
    }

    pub(in crate::feed) fn send_bookmarks(&self) {
        let mut state = self.state.lock();
        state.store.history.forget_old();
        state.update_charge();
        state.audiences.tell_all(|| Notice::Bookmark(state.store.position));
    }

    /// Lets go of the objects at once, though watchers hold the feed until they have gone.
    pub(in crate::feed) fn stop(&self, reason: NoFeed) {
        let mut state = self.state.lock();
        let _ = self.stopped.set(reason);
        state.audiences.tell_all(|| Notice::EndAll(Ending::FeedStopped));
        let held = (std::mem::take(&mut state.store), std::mem::take(&mut state.loading));
        state.update_charge();
        drop((state, held));
        self.progress.send_replace(());
    }
}
