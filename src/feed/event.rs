//! One change to one object.

use std::sync::Arc;

use super::{filter::Filter, object::Object};
use crate::rbac::Share;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Added,
    Modified,
    Deleted,
}

#[cfg(test)]
thread_local! {
    /// The simulation turns this off, to show that it notices.
    pub static SHOWS_STATE_LEFT: std::cell::Cell<bool> = const { std::cell::Cell::new(true) };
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

/// How much of an event lies in a share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sight {
    Whole,
    /// Only the new state meets the share's criteria.
    Entering,
    /// Only the previous state does.
    Leaving,
    /// It depends on a previous state that the proxy does not hold.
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

    /// `None` if nothing of it does.
    pub fn sight_from(&self, share: &Share) -> Option<Sight> {
        if share.contains(self.object.namespace(), self.object.name()) {
            return Some(Sight::Whole);
        }
        share.criteria()?;
        let is_inside = self.change != Change::Deleted && self.object.is_in(share);
        match &self.before {
            Before::Unknown => Some(Sight::Unknown),
            Before::Was(previous) if previous.is_in(share) => {
                Some(if is_inside { Sight::Whole } else { Sight::Leaving })
            }
            Before::Was(_) | Before::Absent => is_inside.then_some(Sight::Entering),
        }
    }

    pub fn can_be_judged_by(&self, sight: Sight, filter: &Filter) -> bool {
        !matches!(self.before, Before::Unknown) || (sight == Sight::Whole && filter.is_by_identity())
    }

    /// What a watcher with this sight sees. Its selectors are never tested on a state outside its share.
    pub fn seen_with(&self, sight: Sight, filter: &Filter) -> Option<Change> {
        match sight {
            Sight::Whole => self.seen_through(filter),
            Sight::Entering => filter.matches(&self.object).then_some(Change::Added),
            Sight::Leaving => filter.matches(self.previous()?).then_some(Change::Deleted),
            Sight::Unknown => None,
        }
    }

    /// The state that a watcher who sees `seen` is shown in place of the event's own, which may not be for it.
    pub fn state_left(&self, seen: Change) -> Option<&Arc<Object>> {
        let previous = self.previous().filter(|_| seen == Change::Deleted)?;
        #[cfg(test)]
        SHOWS_STATE_LEFT.get().then_some(())?;
        (self.change != Change::Deleted || !previous.is_selected_like(&self.object)).then_some(previous)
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
