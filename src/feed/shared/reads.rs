//! What lists and watches do to a feed.

use std::sync::Arc;

use tokio::time::Instant;

use super::Feed;
use crate::{
    feed::{
        Filter, Listing, Page, Scope,
        fan_out::{Notice, Subscriber},
        store::{Shelf, Snapshot},
    },
    rbac::Share,
    stream::{Budget, Ending, Stint},
};

/// Later than any revision.
const PRESENT: u64 = u64::MAX - 1;

impl Feed {
    /// `None` if the page's revision, or a part of the scope, is not held.
    pub async fn list(&self, scope: &Scope, filter: &Filter, page: Page<'_>, budget: &Budget) -> Option<Listing> {
        let (revision, snapshot) = {
            let mut state = self.state.lock();
            state.last_used = Instant::now();
            let revision = page.revision.unwrap_or(state.store.position);
            let is_whole = state.started && self.stopped.get().is_none();
            let snapshot = state.store.snapshot(revision, scope).filter(|_| is_whole)?;
            // A client chooses a page's revision, and must not send another feed far back with it.
            if page.revision.is_none() {
                state.recent_lists.note(revision);
            }
            (revision, snapshot)
        };
        Some(self.listing(snapshot, revision, scope, filter, page, budget).await)
    }

    /// The position and the objects after the last event, if all of `share` is held.
    pub(super) fn present(&self, share: &Share) -> Option<(u64, Snapshot)> {
        let mut state = self.state.lock();
        state.last_used = Instant::now();
        let (position, is_whole) =
            (state.store.position, state.started && !state.restored && self.stopped.get().is_none());
        (is_whole && state.store.holds(share, PRESENT)).then(|| {
            state.recent_lists.note(position);
            (position, state.store.latest())
        })
    }

    pub(super) async fn listing(
        &self,
        snapshot: Snapshot,
        revision: u64,
        scope: &Scope,
        filter: &Filter,
        page: Page<'_>,
        budget: &Budget,
    ) -> Listing {
        let presentation = self.presentation();
        let (objects, rest) = snapshot.select(scope, filter, page, Stint::new(budget)).await;
        let remaining = (rest > 0 && filter.is_empty()).then_some(rest);
        Listing { revision, objects, has_more: rest > 0, remaining, presentation, ..Listing::default() }
    }

    /// Whether no namespace of the share has been left out since `revision`, or is now.
    pub fn holds(&self, share: &Share, revision: Option<u64>) -> bool {
        self.state.lock().store.holds(share, revision.unwrap_or(PRESENT))
    }

    /// Whether a watch from `revision` is too old, and some client may just have been told so.
    pub fn has_expired(&self, revision: u64, scope: &Scope) -> bool {
        let state = self.state.lock();
        revision <= state.expired && state.store.history.after(revision, scope).is_none()
    }

    pub(in crate::feed) fn subscribe(&self, subscriber: &Arc<Subscriber>, scope: &Scope) {
        let (mut state, watcher) = (self.state.lock(), &subscriber.watcher);
        let missed = state.store.history.after(watcher.after, scope);
        if self.stopped.get().is_some() {
            watcher.control.end(Ending::FeedStopped);
        } else if missed.is_none() {
            watcher.control.end(Ending::TooOld);
            state.expired = state.expired.max(watcher.after);
        }
        state.audiences.join(subscriber, scope, missed.unwrap_or_default(), &self.context);
    }

    /// Has the subscriber's later events follow `new`, behind a mark in its mailbox. Returns the state at that mark.
    pub(in crate::feed) fn move_subscriber(
        &self,
        subscriber: &Arc<Subscriber>,
        old: Option<&Scope>,
        new: &Scope,
        needed: [&Share; 2],
    ) -> Option<(Snapshot, u64)> {
        let mut state = self.state.lock();
        let (position, after) = (state.store.position, subscriber.watcher.after);
        let is_held =
            state.started && self.stopped.get().is_none() && needed.iter().all(|part| state.store.holds(part, PRESENT));
        if !is_held || (position < after && self.kind.has_bookmarks()) {
            return None;
        }
        if position < after {
            state.audiences.note_ahead(subscriber);
        }
        state.audiences.rescope(subscriber, old, new, position.max(after), &self.context);
        Some((state.store.latest(), position.max(after)))
    }

    pub(in crate::feed) fn latest(&self) -> Snapshot {
        self.state.lock().store.latest()
    }

    /// Whether a watch from `revision` can be served.
    pub fn reaches_back_to(&self, revision: u64, share: &Share) -> bool {
        self.state.lock().store.history.after(revision, share).is_some()
    }

    pub(in crate::feed) fn unsubscribe(&self, subscriber: &Arc<Subscriber>, scope: &Scope) {
        let mut state = self.state.lock();
        state.audiences.leave(subscriber, scope);
        state.last_used = Instant::now();
    }

    pub(in crate::feed) fn finish(&self, subscriber: &Arc<Subscriber>, ending: Ending) {
        let state = self.state.lock();
        state.audiences.tell_tenant_of(subscriber, Notice::Finish(subscriber.clone(), state.store.position, ending));
    }

    pub(in crate::feed) fn shelf(&self) -> Shelf {
        self.state.lock().store.shelf.clone()
    }
}
