//! A feed's new list. It is built aside, so that readers only ever see a whole set, but it counts as cached.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};

use super::Feed;
use crate::feed::{
    Object, Presentation,
    fan_out::{Notice, Relist},
    store::{Compartment, Shelf, Store},
};

/// For how long lists wait for a first load that brings nothing.
const PATIENCE: Duration = Duration::from_secs(3);
/// A dead conversion webhook can hang the list of a whole type, while a tenant's own namespaces need no conversion.
const WEBHOOK_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Loading {
    shelf: Shelf,
    /// By namespace, the size of the objects that the feed does not hold already.
    new: BTreeMap<Box<str>, usize>,
    new_bytes: usize,
}

impl Loading {
    pub fn new_bytes(&self) -> usize {
        self.new_bytes
    }

    pub fn weights(&self) -> impl Iterator<Item = (&str, usize)> {
        self.new.iter().map(|(namespace, bytes)| (&**namespace, *bytes))
    }

    pub fn take_out(&mut self, namespace: &str) -> Compartment {
        self.new_bytes -= self.new.remove(namespace).unwrap_or(0);
        self.shelf.take_out(namespace)
    }
}

impl Feed {
    /// When its first load counts as stuck, unless it gets on before.
    fn stuck_at(&self) -> Option<Instant> {
        let (state, patience) = (self.state.lock(), if self.kind.is_converted { WEBHOOK_PATIENCE } else { PATIENCE });
        (!state.started).then_some(state.last_loaded + patience)
    }

    pub(in crate::feed) fn is_stuck(&self) -> bool {
        self.stuck_at().is_some_and(|at| at <= Instant::now())
    }

    pub(in crate::feed) async fn until_stuck(&self) {
        while !self.is_stuck() {
            match self.stuck_at() {
                Some(at) => sleep_until(at).await,
                None => std::future::pending().await,
            }
        }
    }

    /// Drops what an unfinished list has loaded.
    pub(in crate::feed) fn abandon_list(&self) {
        let mut state = self.state.lock();
        let loaded = std::mem::take(&mut state.loading);
        state.update_charge();
        drop((state, loaded));
    }

    pub(in crate::feed) fn load(&self, object: Object) {
        if self.must_leave_out(&object) {
            self.leave_out(object.namespace());
        }
        let state = &mut *self.state.lock();
        state.last_loaded = Instant::now();
        if let Some(left_out) = state.store.left_out.get_mut(object.namespace()) {
            // Only a first list meets objects that the estimate does not have yet.
            return left_out.estimated_bytes += if state.started { 0 } else { object.size() };
        }
        if self.stopped.get().is_some() {
            return;
        }
        let loading = &mut state.loading;
        let is_same = |held: &&Arc<Object>| ***held == object && held.row.is_empty() == object.row.is_empty();
        let object = state.store.shelf.counterpart(&object).filter(is_same).cloned().unwrap_or_else(|| {
            *loading.new.entry(object.namespace().into()).or_default() += object.size();
            loading.new_bytes += object.size();
            Arc::new(object)
        });
        loading.shelf.insert(object);
        state.update_charge();
    }

    /// Swaps in the list that has been loaded.
    pub(in crate::feed) fn finish_list(&self, revision: u64, readable_from: u64, presentation: Presentation) {
        let (old, new, old_position) = {
            let state = self.state.lock();
            (state.store.shelf.clone(), state.loading.shelf.clone(), state.store.position)
        };
        let restored = self.was_restored() || revision < old_position;
        let changes = changes(&old, &new);
        if let Some(observer) = &self.observer {
            let lasting = changes.iter().filter(|(object, exists)| *exists || new.counterpart(object).is_none());
            observer.changed(&lasting.copied().collect::<Vec<_>>(), revision);
            observer.listed(revision, restored);
        }
        let mut differences = BTreeMap::<Box<str>, Option<Vec<_>>>::new();
        for (object, _) in changes {
            differences.entry(object.namespace().into()).or_default().get_or_insert_default().push(object.clone());
        }

        let mut state = self.state.lock();
        // Read only now, as room may have been made meanwhile.
        let (shelf, left_out) = (std::mem::take(&mut state.loading).shelf, state.store.left_out.clone());
        differences.extend(left_out.keys().map(|namespace| (namespace.clone(), None)));
        let other_columns = state.presentation.columns != presentation.columns;
        let relist = Arc::new(Relist { old_position, revision, restored, other_columns, differences });
        state.audiences.tell_all(|| Notice::Relisted(relist.clone()));
        let old_store = std::mem::replace(&mut state.store, Store::new(shelf, left_out, revision));
        state.presentation = Arc::new(presentation);
        let readable_from = readable_from.min(state.siblings_position.take().unwrap_or(u64::MAX));
        (state.readable_from, state.restored, state.wanted) = (readable_from, false, None);
        state.update_charge();
        drop((state, old_store));
        self.progress.send_replace(());
        self.context.metrics.feed_lists.inc();
    }
}

/// The versions that only one side has, and whether that side is the new one.
fn changes<'a>(old: &'a Shelf, new: &'a Shelf) -> Vec<(&'a Arc<Object>, bool)> {
    let only_in = |one: &'a Shelf, other: &'a Shelf| {
        one.objects().filter(move |object| {
            !other.counterpart(object).is_some_and(|other| Arc::ptr_eq(object, other) || other == *object)
        })
    };
    only_in(old, new).map(|object| (object, false)).chain(only_in(new, old).map(|object| (object, true))).collect()
}
