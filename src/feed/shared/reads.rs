//! What lists and watches do to a feed.

use std::sync::Arc;

use tokio::time::Instant;

use super::Feed;
use crate::{
    feed::{
        Filter, Listing, Page, Scope,
        fan_out::{Notice, Subscriber},
        store::Shelf,
    },
    rbac::Share,
    stream::{Budget, Ending, Stint},
};

impl Feed {
    /// `None` if the page's revision, or a part of the scope, is not held.
    pub async fn list(&self, scope: &Scope, filter: &Filter, page: Page<'_>, budget: &Budget) -> Option<Listing> {
        let (revision, snapshot, presentation) = {
            let mut state = self.state.lock();
            state.last_used = Instant::now();
            let revision = page.revision.unwrap_or(state.store.position);
            let is_whole = state.started && self.stopped.get().is_none();
            (revision, state.store.snapshot(revision, scope).filter(|_| is_whole)?, state.presentation.clone())
        };
        let (objects, rest) = snapshot.select(scope, filter, page, Stint::new(budget)).await;
        let remaining = (rest > 0 && filter.is_empty()).then_some(rest);
        Some(Listing { revision, objects, has_more: rest > 0, remaining, presentation, ..Listing::default() })
    }

    /// Whether no namespace of the share has been left out since `revision`, or is now.
    pub fn holds(&self, share: &Share, revision: Option<u64>) -> bool {
        self.state.lock().store.holds(share, revision.unwrap_or(u64::MAX - 1))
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
