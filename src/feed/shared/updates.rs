//! What a feed's runner and the registry do to it.

use std::sync::Arc;

use imbl::ordmap::DiffItem;
use tokio::time::Instant;

use super::Feed;
use crate::{
    feed::{
        NoFeed, Object, Presentation,
        event::Change,
        store::{Objects, Store},
    },
    stream::Ending,
    upstream::UpstreamError,
};

impl Feed {
    pub(in crate::feed) fn mark_up(&self) {
        let mut state = self.state.lock();
        state.started = true;
        (state.down_since, state.failure) = (None, None);
        self.progress.send_replace(());
    }

    pub(in crate::feed) fn mark_complete(&self, at: Instant) {
        self.observer.as_ref().inspect(|observer| observer.was_complete(at));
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
        let config = self.context.config.load();
        let mut state = self.state.lock();
        let shares_revision = change == Change::Deleted && self.kind.deletions_share_revisions();
        // A watch that was reopened in the middle of a revision repeats its first part.
        if shares_revision && !state.store.objects.contains_key(object.key()) {
            return;
        }
        let event = state.store.apply(change, object);
        state.store.position -= u64::from(shares_revision);
        state.store.trim_history(config.cache.history_bytes);
        let bytes = state.store.bytes;
        state.memory.set(bytes);
        let recipients = state.subscribers.deliver(&event, config.cache.watch_backlog_bytes);
        self.progress.send_replace(());
        self.context.metrics.feed_events.inc();
        self.context.metrics.deliveries.inc_by(recipients);
    }

    pub(in crate::feed) fn advance(&self, revision: u64) {
        let mut state = self.state.lock();
        state.store.position = state.store.position.max(revision);
        self.progress.send_replace(());
    }

    /// Swaps in a new list. A watcher stays open only if it provably missed nothing that lasted.
    pub(in crate::feed) fn replace(
        &self,
        objects: &Objects,
        revision: u64,
        readable_from: u64,
        presentation: Presentation,
    ) {
        let old = self.objects();
        let mut differences: Vec<(&Object, bool)> = Vec::new();
        for difference in old.diff(objects) {
            match difference {
                DiffItem::Add(_, new) => differences.push((new, true)),
                DiffItem::Remove(_, old) => differences.push((old, false)),
                DiffItem::Update { old: (_, old), new: (_, new) } => differences.extend([(&**old, false), (new, true)]),
            }
        }
        let restored = self.was_restored() || revision < self.stats().position;
        if let Some(observer) = &self.observer {
            let lasting = differences.iter().filter(|(object, exists)| *exists || !objects.contains_key(object.key()));
            observer.changed(&lasting.copied().collect::<Vec<_>>(), revision);
            observer.listed(revision, restored);
        }
        let store = Store::new(objects.clone(), revision);

        let mut state = self.state.lock();
        for (object, _) in &differences {
            let affected = state.subscribers.near(object).filter(|subscriber| subscriber.sees(object));
            affected.filter(|it| it.watcher.after < revision).for_each(|it| it.watcher.control.end(Ending::Relisted));
        }
        let other_columns = state.presentation.columns != presentation.columns;
        for subscriber in state.subscribers.iter() {
            // One that began between the two lists has seen a state that neither of them shows.
            let began_in_gap = (state.store.position + 1..revision).contains(&subscriber.watcher.after);
            if restored || other_columns || began_in_gap {
                subscriber.watcher.control.end(Ending::Relisted);
            }
            subscriber.bookmark(revision);
        }
        state.memory.set(store.bytes);
        let old_store = std::mem::replace(&mut state.store, store);
        state.presentation = Arc::new(presentation);
        state.readable_from = readable_from;
        state.restored = false;
        state.wanted = None;
        drop((state, old_store));
        self.progress.send_replace(());
        self.context.metrics.feed_lists.inc();
    }

    pub(in crate::feed) fn send_bookmarks(&self) {
        let mut state = self.state.lock();
        state.store.trim_history(self.context.config.load().cache.history_bytes);
        state.subscribers.iter().for_each(|subscriber| subscriber.bookmark(state.store.position));
    }

    pub(in crate::feed) fn stop(&self, reason: NoFeed) {
        let mut state = self.state.lock();
        state.memory.set(0);
        let _ = self.stopped.set(reason);
        state.subscribers.iter().for_each(|subscriber| subscriber.watcher.control.end(Ending::FeedStopped));
        self.progress.send_replace(());
    }
}
