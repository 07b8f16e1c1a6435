//! One change to one object.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{filter::Filter, object::Object};
use crate::api::Form;

/// The wire forms of one event, each built once and shared by its recipients.
#[derive(Default)]
pub(super) struct Frames {
    pub plain: OnceLock<Bytes>,
    pub others: Mutex<Vec<(Form, Change, Bytes)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Added,
    Modified,
    Deleted,
}

pub(super) struct Event {
    pub change: Change,
    pub object: Arc<Object>,
    pub previous: Option<Arc<Object>>,
    pub frames: Frames,
    pub received: Instant,
}

impl Event {
    /// The object, its previous state and one wire form.
    pub fn weight(&self) -> usize {
        2 * self.object.size() + self.previous.as_ref().map_or(0, |previous| previous.size())
    }

    /// What a watcher sees of this event: entering its selectors is ADDED, and leaving them DELETED.
    pub fn seen_through(&self, filter: &Filter) -> Option<Change> {
        let matched = self.previous.as_ref().is_some_and(|previous| filter.matches(previous));
        match (matched, self.change != Change::Deleted && filter.matches(&self.object)) {
            (false, false) => None,
            (false, true) => Some(Change::Added),
            (true, true) => Some(Change::Modified),
            (true, false) => Some(Change::Deleted),
        }
    }
}
