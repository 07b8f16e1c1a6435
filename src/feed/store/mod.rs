//! A feed's objects and its recent events.
//!
//! A namespace can be left out, because it is the heaviest of a full cache or holds an object that cannot be read.
//! Its objects are then not held, and its events do not say what came before them.

mod floors;
mod history;
mod shelf;
mod snapshot;

use std::{collections::BTreeMap, sync::Arc};

use tokio::time::Instant;

use self::{floors::Floors, history::History};
pub(super) use self::{
    history::Recent,
    shelf::{Compartment, Shelf},
    snapshot::Snapshot,
};
use super::{
    event::{Before, Change, Event},
    object::Object,
};
use crate::rbac::Share;

/// What is known of a namespace that is left out.
#[derive(Clone, Copy)]
pub(super) struct LeftOut {
    /// Follows additions and deletions, but not changes of size.
    pub estimated_bytes: usize,
    pub last_tried: Instant,
    /// Whether a new try could end otherwise than the last.
    pub has_changed: bool,
}

#[derive(Default)]
pub(super) struct Store {
    pub shelf: Shelf,
    pub history: History,
    /// The objects are complete up to this revision.
    pub position: u64,
    /// Whether only silence says so, and more events with that revision may be stuck on their way.
    pub is_position_presumed: bool,
    pub left_out: BTreeMap<Box<str>, LeftOut>,
    /// From which revision on a namespace's objects are held.
    held_since: Floors,
}

impl Store {
    pub fn new(shelf: Shelf, left_out: BTreeMap<Box<str>, LeftOut>, revision: u64) -> Self {
        let mut held_since = Floors::default();
        for namespace in left_out.keys() {
            held_since.set(namespace, Floors::NEVER);
        }
        let history = History::starting_at(revision);
        Self { shelf, history, position: revision, is_position_presumed: false, left_out, held_since }
    }

    pub fn weight(&self) -> usize {
        self.shelf.bytes + self.history.weight
    }

    pub fn apply(&mut self, change: Change, object: Arc<Object>) -> Arc<Event> {
        let before = match self.left_out.get_mut(object.namespace()) {
            Some(LeftOut { estimated_bytes, has_changed, .. }) => {
                match change {
                    Change::Added => *estimated_bytes += object.size(),
                    Change::Deleted => *estimated_bytes = estimated_bytes.saturating_sub(object.size()),
                    Change::Modified => {}
                }
                *has_changed = true;
                Before::Unknown
            }
            None if change == Change::Deleted => self.shelf.remove(&object).map_or(Before::Absent, Before::Was),
            None => self.shelf.insert(object.clone()).map_or(Before::Absent, Before::Was),
        };
        (self.position, self.is_position_presumed) = (object.revision, false);
        let event = Arc::new(Event { change, object, before });
        self.history.push(&event);
        event
    }

    /// Returns the objects, to be dropped outside the lock.
    pub fn leave_out(&mut self, namespace: &str) -> Compartment {
        let objects = self.shelf.take_out(namespace);
        let left_out = LeftOut { estimated_bytes: objects.bytes, last_tried: Instant::now(), has_changed: true };
        self.left_out.entry(namespace.into()).or_insert(left_out);
        self.held_since.set(namespace, Floors::NEVER);
        objects
    }

    /// Holds a namespace again, given its `objects` at `revision`. Fails if the events since then are gone.
    pub fn take_back(&mut self, namespace: &str, mut objects: Compartment, revision: u64) -> Option<()> {
        let share = Share::default().of_parts(&[(namespace, "")]);
        let later = self.history.after(revision, &share).filter(|_| revision <= self.position)?;
        let mut held_since = self.position;
        for event in later.in_order() {
            held_since = held_since.max(event.object.revision);
            match event.change {
                Change::Deleted => objects.remove(event.object.key()),
                _ => objects.insert(Some(event.object.clone()).filter(|object| object.is_readable())?),
            };
        }
        self.left_out.remove(namespace)?;
        self.shelf.put_in(namespace, objects);
        self.held_since.set(namespace, held_since);
        Some(())
    }

    /// Whether the share's objects were all held at `revision`, and have been since.
    pub fn holds(&self, share: &Share, revision: u64) -> bool {
        self.held_since.admit(revision, share)
    }

    /// The objects after the last event, whether or not more of its revision are to come.
    pub fn latest(&self) -> Snapshot {
        Snapshot { shelf: self.shelf.clone(), to_undo: Recent::default() }
    }

    /// Cheap enough to take under the feed's lock.
    pub fn snapshot(&self, revision: u64, share: &Share) -> Option<Snapshot> {
        let to_undo = self.history.after(revision, share).filter(|_| revision <= self.position)?;
        self.holds(share, revision).then(|| Snapshot { shelf: self.shelf.clone(), to_undo })
    }
}
