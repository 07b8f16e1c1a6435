//! Which of each namespace's roles and bindings the index takes.
//!
//! A tenant may write any number of them, and the index takes many times their size. So a namespace is allowed only so
//! many entries, and past that its largest objects are left out. The choice depends on what exists, and not on the order
//! in which it came, so every replica makes the same.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

/// A name, and whether it is a role's.
type Id = (Arc<str>, bool);

/// `T` is whatever an object can be read from again.
pub struct Allowance<T> {
    limit: usize,
    namespaces: HashMap<Arc<str>, Account<T>>,
    /// The objects that were written since the last `settle`.
    written: BTreeMap<Arc<str>, BTreeSet<Id>>,
    left_out: usize,
}

struct Account<T> {
    objects: BTreeMap<Id, (usize, T)>,
    /// By their entries. Each is smaller than any that is left out.
    taken: BTreeSet<(usize, Id)>,
    left_out: BTreeSet<(usize, Id)>,
    entries: usize,
}

/// What the index has to be told of one object.
pub struct Ruling<T> {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub is_role: bool,
    pub fate: Fate<T>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Fate<T> {
    Taken(T),
    LeftOut,
    Deleted,
}

impl<T: Clone> Allowance<T> {
    pub fn new(limit: usize) -> Self {
        Self { limit, namespaces: HashMap::new(), written: BTreeMap::new(), left_out: 0 }
    }

    /// How many objects were left out at the last `settle`.
    pub fn left_out(&self) -> usize {
        self.left_out
    }

    pub fn set_limit(&mut self, limit: usize) {
        if std::mem::replace(&mut self.limit, limit) != limit {
            for namespace in self.namespaces.keys() {
                self.written.entry(namespace.clone()).or_default();
            }
        }
    }

    /// Sets an object with its number of entries, or deletes it.
    pub fn write(&mut self, namespace: &str, name: &str, is_role: bool, object: Option<(usize, T)>) {
        let (namespace, id): (Arc<str>, Id) = (namespace.into(), (name.into(), is_role));
        let account = self.namespaces.entry(namespace.clone()).or_insert_with(Account::new);
        self.left_out -= account.left_out.len();
        account.remove(&id);
        if let Some((entries, object)) = object {
            account.insert(id.clone(), entries, object);
        }
        self.left_out += account.left_out.len();
        self.written.entry(namespace).or_default().insert(id);
    }

    /// Rules on the objects that were written, and on those that have gained or lost their place.
    pub fn settle(&mut self) -> Vec<Ruling<T>> {
        let mut rulings = Vec::new();
        for (namespace, mut concerned) in std::mem::take(&mut self.written) {
            let Some(account) = self.namespaces.get_mut(&namespace) else { continue };
            self.left_out -= account.left_out.len();
            // Only administrators write cluster-scoped ones.
            account.fit(if namespace.is_empty() { usize::MAX } else { self.limit }, &mut concerned);
            self.left_out += account.left_out.len();
            rulings.extend(concerned.into_iter().map(|id| {
                let fate = account.fate_of(&id);
                Ruling { namespace: namespace.clone(), name: id.0, is_role: id.1, fate }
            }));
            if account.objects.is_empty() {
                self.namespaces.remove(&namespace);
            }
        }
        rulings
    }
}

impl<T: Clone> Account<T> {
    fn new() -> Self {
        Self { objects: BTreeMap::new(), taken: BTreeSet::new(), left_out: BTreeSet::new(), entries: 0 }
    }

    fn remove(&mut self, id: &Id) {
        let Some((entries, _)) = self.objects.remove(id) else { return };
        let place = (entries, id.clone());
        if self.taken.remove(&place) {
            self.entries -= entries;
        }
        self.left_out.remove(&place);
    }

    fn insert(&mut self, id: Id, entries: usize, object: T) {
        self.objects.insert(id.clone(), (entries, object));
        let place = (entries, id);
        if self.left_out.first().is_some_and(|smallest| *smallest < place) {
            self.left_out.insert(place);
        } else {
            self.entries += entries;
            self.taken.insert(place);
        }
    }

    fn fit(&mut self, limit: usize, moved: &mut BTreeSet<Id>) {
        while self.entries > limit
            && let Some(largest) = self.taken.pop_last()
        {
            self.entries -= largest.0;
            moved.insert(largest.1.clone());
            self.left_out.insert(largest);
        }
        while self.left_out.first().is_some_and(|(entries, _)| *entries <= limit - self.entries)
            && let Some(smallest) = self.left_out.pop_first()
        {
            self.entries += smallest.0;
            moved.insert(smallest.1.clone());
            self.taken.insert(smallest);
        }
    }

    fn fate_of(&self, id: &Id) -> Fate<T> {
        match self.objects.get(id) {
            Some((entries, object)) if self.taken.contains(&(*entries, id.clone())) => Fate::Taken(object.clone()),
            Some(_) => Fate::LeftOut,
            None => Fate::Deleted,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, sample::select};

    use super::*;
    use crate::properties::for_all;

    #[test]
    fn whatever_the_order_a_namespace_keeps_its_smallest_objects_that_fit() {
        let write = (select(&["", "a", "b"][..]), select(&["w", "x", "y", "z"][..]), option::of(1..8_usize));
        for_all(vec((vec(write, 0..4), 5..15_usize), 1..12), |batches| {
            let (mut allowance, mut existing, mut index) = (Allowance::new(0), BTreeMap::new(), BTreeMap::new());
            for (writes, limit) in batches {
                allowance.set_limit(limit);
                for (namespace, name, entries) in writes {
                    allowance.write(namespace, name, true, entries.map(|entries| (entries, entries)));
                    existing.insert((namespace, name), entries);
                }
                for Ruling { namespace, name, fate, .. } in allowance.settle() {
                    index.insert((namespace, name), fate);
                }
                let by_size: BTreeSet<_> = existing.iter().filter_map(|(key, size)| Some(((*size)?, *key))).collect();
                let (mut sums, mut left_out) = (HashMap::<_, usize>::new(), 0);
                for &(entries, (namespace, name)) in &by_size {
                    let sum = sums.entry(namespace).or_default();
                    *sum += entries;
                    let fits = *sum <= limit || namespace.is_empty();
                    left_out += usize::from(!fits);
                    let expected = if fits { Fate::Taken(entries) } else { Fate::LeftOut };
                    assert_eq!(index[&(namespace.into(), name.into())], expected);
                }
                assert_eq!(index.values().filter(|fate| **fate != Fate::Deleted).count(), by_size.len());
                assert_eq!(allowance.left_out(), left_out);
            }
        });
    }
}
