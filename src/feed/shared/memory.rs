//! What a feed holds for each namespace, and giving a namespace up or taking it back.

use std::time::Duration;

use tokio::time::Instant;

use super::Feed;
use crate::feed::store::{Compartment, LeftOut};

const SHORTEST_ABSENCE: Duration = Duration::from_secs(5);
/// Objects may have shrunk, which the estimate does not show.
const LONGEST_ABSENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Objects,
    History,
}

impl Feed {
    pub(in crate::feed) fn weigh(&self, mut note: impl FnMut(&str, Part, usize)) {
        let state = self.state.lock();
        let held = state.store.shelf.namespaces().map(|(namespace, objects)| (namespace, objects.bytes));
        held.chain(state.loading.weights()).for_each(|(namespace, bytes)| note(namespace, Part::Objects, bytes));
        state.store.history.weights().for_each(|(namespace, bytes)| note(namespace, Part::History, bytes));
    }

    pub(in crate::feed) fn forget_history_of(&self, namespace: &str) {
        let mut state = self.state.lock();
        state.store.history.forget_all_of(namespace);
        state.update_charge();
    }

    pub(in crate::feed) fn leave_out(&self, namespace: &str) {
        let mut state = self.state.lock();
        let dropped = (state.store.leave_out(namespace), state.loading.take_out(namespace));
        if let Some(left_out) = state.store.left_out.get_mut(namespace) {
            left_out.estimated_bytes = left_out.estimated_bytes.max(dropped.1.bytes);
        }
        state.update_charge();
        drop((state, dropped));
    }

    /// A namespace that is worth trying to take back into `room` bytes. The try is noted.
    pub(in crate::feed) fn candidate_for(&self, room: usize) -> Option<Box<str>> {
        let mut state = self.state.lock();
        if !state.started || state.down_since.is_some() {
            return None;
        }
        let (namespace, left_out) = state.store.left_out.iter_mut().find(|(_, left_out)| {
            let LeftOut { estimated_bytes, last_tried, has_changed } = **left_out;
            last_tried.elapsed()
                > if has_changed && estimated_bytes < room { SHORTEST_ABSENCE } else { LONGEST_ABSENCE }
        })?;
        (left_out.last_tried, left_out.has_changed) = (Instant::now(), false);
        Some(namespace.clone())
    }

    pub(in crate::feed) fn take_back(&self, namespace: &str, objects: Compartment, revision: u64) -> Option<()> {
        let mut state = self.state.lock();
        // A list in progress has been skipping the namespace.
        state.down_since.is_none().then(|| state.store.take_back(namespace, objects, revision))??;
        state.update_charge();
        Some(())
    }
}
