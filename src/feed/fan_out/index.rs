//! Finding those whose share may hold an object, at a cost that does not depend on the others.

use std::collections::{BTreeMap, HashMap};

use crate::rbac::Share;

/// Each key is counted, as it can be entered with several shares.
type Keys<K> = BTreeMap<K, u32>;

pub(super) struct ByNamespace<K> {
    everywhere: Keys<K>,
    namespaces: HashMap<Box<str>, Keys<K>>,
}

impl<K> Default for ByNamespace<K> {
    fn default() -> Self {
        Self { everywhere: Keys::new(), namespaces: HashMap::new() }
    }
}

impl<K: Ord + Copy> ByNamespace<K> {
    pub fn insert(&mut self, share: &Share, key: K) {
        if !share.everywhere().is_empty() {
            return *self.everywhere.entry(key).or_default() += 1;
        }
        for (namespace, _) in share.namespaces() {
            let keys = match self.namespaces.get_mut(&**namespace) {
                Some(keys) => keys,
                None => self.namespaces.entry((**namespace).into()).or_default(),
            };
            *keys.entry(key).or_default() += 1;
        }
    }

    pub fn remove(&mut self, share: &Share, key: K) {
        let count_down = |keys: &mut Keys<K>| {
            match keys.get_mut(&key) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(keys.remove(&key)),
            }
            keys.is_empty()
        };
        if !share.everywhere().is_empty() {
            count_down(&mut self.everywhere);
            return;
        }
        for (namespace, _) in share.namespaces() {
            if self.namespaces.get_mut(&**namespace).is_some_and(count_down) {
                self.namespaces.remove(&**namespace);
            }
        }
    }

    /// Each key once.
    pub fn near(&self, namespace: &str) -> impl Iterator<Item = K> {
        let local = self.namespaces.get(namespace).into_iter().flat_map(Keys::keys);
        local.filter(|key| !self.everywhere.contains_key(key)).chain(self.everywhere.keys()).copied()
    }
}
