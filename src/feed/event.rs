//! One change to one object.

use std::sync::Arc;

use super::{filter::Filter, object::Object};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Added,
    Modified,
    Deleted,
}

pub(super) struct Event {
    pub change: Change,
    pub object: Arc<Object>,
    pub before: Before,
}

/// The object's state before an event.
pub(super) enum Before {
    Absent,
    Was(Arc<Object>),
    /// The proxy does not hold the objects of its namespace.
    Unknown,
}

impl Event {
    pub fn previous(&self) -> Option<&Arc<Object>> {
        if let Before::Was(previous) = &self.before { Some(previous) } else { None }
    }

    /// The bytes that it keeps alive.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.object.size() + self.previous().map_or(0, |previous| previous.size())
    }

    pub fn can_be_judged_by(&self, filter: &Filter) -> bool {
        !matches!(self.before, Before::Unknown) || filter.is_by_identity()
    }

    /// What a watcher sees of this event: entering its selectors is ADDED, and leaving them DELETED.
    pub fn seen_through(&self, filter: &Filter) -> Option<Change> {
        let matched = match &self.before {
            Before::Absent => false,
            Before::Was(previous) => filter.matches(previous),
            Before::Unknown => return filter.matches(&self.object).then_some(self.change),
        };
        match (matched, self.change != Change::Deleted && filter.matches(&self.object)) {
            (false, false) => None,
            (false, true) => Some(Change::Added),
            (true, true) => Some(Change::Modified),
            (true, false) => Some(Change::Deleted),
        }
    }
}
