//! For each namespace, the oldest revision that something can be answered for.

use std::collections::HashMap;

use crate::rbac::Share;

#[derive(Clone, Default)]
pub struct Floors {
    everywhere: u64,
    /// Kept apart, so that what one tenant does never expires another's revisions.
    by_namespace: HashMap<Box<str>, u64>,
}

const MAX_NAMESPACES: usize = 20_000;

impl Floors {
    /// No revision is above it.
    pub const NEVER: u64 = u64::MAX;

    pub fn at(everywhere: u64) -> Self {
        Self { everywhere, ..Self::default() }
    }

    pub fn set(&mut self, namespace: &str, floor: u64) {
        if let Some(known) = self.by_namespace.get_mut(namespace) {
            *known = floor;
        } else if self.by_namespace.insert(namespace.into(), floor).is_none()
            && self.by_namespace.len().is_multiple_of(MAX_NAMESPACES)
        {
            self.merge_older_half();
        }
    }

    fn merge_older_half(&mut self) {
        let mut floors: Vec<u64> = self.by_namespace.values().copied().filter(|floor| *floor != Self::NEVER).collect();
        floors.sort_unstable();
        self.everywhere = floors.get(floors.len() / 2).map_or(0, |median| *median).max(self.everywhere);
        self.by_namespace.retain(|_, floor| *floor > self.everywhere);
    }

    /// Whether `revision` is at or above the floor of each namespace that `share` may have objects in.
    pub fn admit(&self, revision: u64, share: &Share) -> bool {
        let is_refused = |floor: &u64| *floor > revision;
        if is_refused(&self.everywhere) {
            false
        } else if !share.is_wide() && share.namespaces().len() < self.by_namespace.len() {
            !share.namespaces().iter().any(|(namespace, _)| self.by_namespace.get(&**namespace).is_some_and(is_refused))
        } else {
            !self.by_namespace.iter().any(|(namespace, floor)| is_refused(floor) && share.touches(namespace))
        }
    }
}
