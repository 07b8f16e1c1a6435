//! Lines that were queued before a revocation, and what the client holds for want of them.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use crate::feed::{
    Object, Scope,
    event::{Before, Change, Event},
    transition::Transition,
    unsent::Outdated,
};

/// It exists from when a transition is ready until the last one has been sent.
pub(super) struct Mute {
    /// The newest scope.
    allowed: Scope,
    pub transitions: VecDeque<Transition>,
    /// By key, the version that the client was last sent of each object whose lines were dropped.
    held: BTreeMap<Arc<str>, Option<Arc<Object>>>,
    /// Whether any of its scopes has criteria. An object could then come back by a change of its own, and the client
    /// would lack what was dropped. So a line that has to be dropped ends the watch.
    has_criteria: bool,
}

impl Mute {
    pub fn add(mute: &mut Option<Box<Self>>, transition: Transition) {
        let allowed = transition.scope.clone();
        let new = || Self { allowed, transitions: VecDeque::new(), held: BTreeMap::new(), has_criteria: false };
        let mute = mute.get_or_insert_with(|| Box::new(new()));
        mute.has_criteria |= transition.scope.criteria().is_some();
        mute.allowed = transition.scope.clone();
        mute.transitions.push_back(transition);
    }

    /// Whether the client can still be brought to the newest scope.
    pub fn check(&self) -> Result<(), Outdated> {
        if self.has_criteria && !self.held.is_empty() { Err(Outdated) } else { Ok(()) }
    }

    /// Once one line of an object is dropped, so are the later ones.
    fn silences(&self, object: &Object) -> bool {
        self.held.contains_key(object.key()) || !object.is_in(&self.allowed)
    }

    /// Returns whether the event is to be dropped.
    pub fn drops_event(&mut self, event: &Event, seen: Change) -> Result<bool, Outdated> {
        let is_dropped = self.silences(event.state_left(seen).unwrap_or(&event.object));
        if is_dropped {
            let sent = match &event.before {
                Before::Unknown => return Err(Outdated),
                _ => event.previous().filter(|_| seen != Change::Added).cloned(),
            };
            self.held.entry(event.object.key.clone()).or_insert(sent);
        }
        self.check().map(|()| is_dropped)
    }

    /// The same for an object of a state or a transition. One that leaves is dropped if the client has another version.
    pub fn drops_object(&mut self, change: Change, object: &Object) -> Result<bool, Outdated> {
        let is_dropped =
            if change == Change::Deleted { self.held.contains_key(object.key()) } else { self.silences(object) };
        if is_dropped {
            self.held.entry(object.key.clone()).or_insert(None);
        }
        self.check().map(|()| is_dropped)
    }

    /// The held versions of objects outside `scope`, which the client has to lose.
    pub fn settle(&mut self, scope: &Scope) -> Vec<Arc<Object>> {
        let is_outside = |key: &Arc<str>, _: &mut _| {
            let (namespace, name) = key.split_once('/').unwrap_or(("", key));
            !scope.contains(namespace, name)
        };
        self.held.extract_if(.., is_outside).filter_map(|(_, version)| version).collect()
    }
}
