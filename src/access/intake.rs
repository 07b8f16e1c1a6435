//! From the objects of the RBAC feeds to the index, within each namespace's allowance.

use std::sync::Arc;

use crate::{
    feed::Object,
    rbac::{Allowance, Entry, Fate, Index, Ruling, Shift, entries_of},
};

/// It shares the objects with their feeds, to read one that was left out when there is room for it.
pub(super) struct Intake(Allowance<Arc<Object>>);

impl Intake {
    pub fn new(max_entries: usize) -> Self {
        Self(Allowance::new(max_entries))
    }

    pub fn set_limit(&mut self, max_entries: usize) {
        self.0.set_limit(max_entries);
    }

    pub fn left_out(&self) -> usize {
        self.0.left_out()
    }

    /// Each object comes with whether it still exists.
    pub fn write(&mut self, objects: &[(&Arc<Object>, bool)], are_roles: bool) {
        for &(object, exists) in objects {
            let weighed = exists.then(|| (entries_of(object.bytes()), object.clone()));
            self.0.write(object.namespace(), object.name(), are_roles, weighed);
        }
    }

    pub fn apply_to(&mut self, index: &mut Index) -> Vec<Shift> {
        let rulings = self.0.settle();
        rulings.iter().flat_map(|ruling| index.apply(&ruling.namespace, &ruling.name, entry_for(ruling))).collect()
    }
}

fn entry_for(Ruling { namespace, name, is_role, fate }: &Ruling<Arc<Object>>) -> Entry {
    let kind = if *is_role { "role" } else { "binding" };
    match fate {
        Fate::Taken(object) => match Entry::parse(*is_role, namespace, name, object.bytes()) {
            Ok(entry) => return entry,
            Err(error) => tracing::error!(object = ?object.key(), %error, "an unreadable RBAC object grants nothing"),
        },
        Fate::LeftOut => tracing::warn!(
            ?namespace,
            kind,
            ?name,
            "authorization.maxEntriesPerNamespace is reached, so this object is left out of every share"
        ),
        Fate::Deleted => {}
    }
    Entry::absent(*is_role)
}
