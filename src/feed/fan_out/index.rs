//! Finding those whose share may hold an object, at a cost that does not depend on the others.

use std::collections::HashMap;

use crate::rbac::Share;

/// Each key is counted, as it can be entered with several shares. Most have one key, for which a tree is far too large.
struct Keys<K>(Vec<(K, u32)>);

impl<K: Ord + Copy> Keys<K> {
    fn find(&self, key: K) -> Result<usize, usize> {
        self.0.binary_search_by_key(&key, |(key, _)| *key)
    }

    fn count_up(&mut self, key: K) {
        match self.find(key) {
            Ok(index) => self.0[index].1 += 1,
            Err(index) => self.0.insert(index, (key, 1)),
        }
    }

    /// Returns whether none is left.
    fn count_down(&mut self, key: K) -> bool {
        match self.find(key) {
            Ok(index) if self.0[index].1 > 1 => self.0[index].1 -= 1,
            Ok(index) => drop(self.0.remove(index)),
            Err(_) => {}
        }
        self.0.is_empty()
    }

    fn iter(&self) -> impl Iterator<Item = K> {
        self.0.iter().map(|(key, _)| *key)
    }
}

pub(super) struct ByNamespace<K> {
    everywhere: Keys<K>,
    namespaces: HashMap<Box<str>, Keys<K>>,
}

impl<K> Default for ByNamespace<K> {
    fn default() -> Self {
        Self { everywhere: Keys(Vec::new()), namespaces: HashMap::new() }
    }
}

impl<K: Ord + Copy> ByNamespace<K> {
    pub fn insert(&mut self, share: &Share, key: K) {
        if share.is_wide() {
            return self.everywhere.count_up(key);
        }
        for (namespace, _) in share.namespaces() {
            match self.namespaces.get_mut(&**namespace) {
                Some(keys) => keys.count_up(key),
                None => drop(self.namespaces.insert((**namespace).into(), Keys(vec![(key, 1)]))),
            }
        }
    }

    pub fn remove(&mut self, share: &Share, key: K) {
        if share.is_wide() {
            self.everywhere.count_down(key);
            return;
        }
        for (namespace, _) in share.namespaces() {
            if self.namespaces.get_mut(&**namespace).is_some_and(|keys| keys.count_down(key)) {
                self.namespaces.remove(&**namespace);
            }
        }
    }

    /// Each key once.
    pub fn near(&self, namespace: &str) -> impl Iterator<Item = K> {
        let local = self.namespaces.get(namespace).into_iter().flat_map(Keys::iter);
        local.filter(|key| self.everywhere.find(*key).is_err()).chain(self.everywhere.iter())
    }
}
