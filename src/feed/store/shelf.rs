//! A type's objects by namespace. The maps are persistent, so a clone is a cheap snapshot.

use std::{ops::Bound, sync::Arc};

use imbl::OrdMap;

use crate::{feed::object::Object, rbac::Share};

/// The objects of one namespace, by key.
#[derive(Clone, Default)]
pub struct Compartment {
    objects: OrdMap<Arc<str>, Arc<Object>>,
    pub bytes: usize,
}

impl Compartment {
    pub fn len(&self) -> usize {
        self.objects.len()
    }

    pub fn get(&self, key: &str) -> Option<&Arc<Object>> {
        self.objects.get(key)
    }

    pub fn after<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Arc<Object>> {
        self.objects.range::<_, str>((Bound::Excluded(key), Bound::Unbounded)).map(|(_, object)| object)
    }

    pub fn insert(&mut self, object: Arc<Object>) -> Option<Arc<Object>> {
        self.bytes += object.size();
        self.objects.insert(object.key.clone(), object).inspect(|previous| self.bytes -= previous.size())
    }

    pub fn remove(&mut self, key: &str) -> Option<Arc<Object>> {
        self.objects.remove(key).inspect(|previous| self.bytes -= previous.size())
    }
}

#[derive(Clone, Default)]
pub struct Shelf {
    /// By the start of their keys, `namespace/` or nothing, and so in the order of a list.
    compartments: OrdMap<Arc<str>, Compartment>,
    pub len: usize,
    pub bytes: usize,
}

fn prefix(namespace: &str) -> String {
    if namespace.is_empty() { String::new() } else { format!("{namespace}/") }
}

fn prefix_of(object: &Object) -> &str {
    &object.key()[..object.key().len() - object.name().len()]
}

impl Shelf {
    /// The version here of the same object.
    pub fn counterpart(&self, object: &Object) -> Option<&Arc<Object>> {
        self.compartments.get(prefix_of(object))?.get(object.key())
    }

    pub fn insert(&mut self, object: Arc<Object>) -> Option<Arc<Object>> {
        let compartment = match self.compartments.get_mut(prefix_of(&object)) {
            Some(compartment) => compartment,
            None => self.compartments.entry(prefix_of(&object).into()).or_default(),
        };
        (self.len, self.bytes) = (self.len + 1, self.bytes + object.size());
        compartment
            .insert(object)
            .inspect(|previous| (self.len, self.bytes) = (self.len - 1, self.bytes - previous.size()))
    }

    pub fn remove(&mut self, object: &Object) -> Option<Arc<Object>> {
        let compartment = self.compartments.get_mut(prefix_of(object))?;
        let previous = compartment.remove(object.key())?;
        if compartment.objects.is_empty() {
            self.compartments.remove(prefix_of(object));
        }
        (self.len, self.bytes) = (self.len - 1, self.bytes - previous.size());
        Some(previous)
    }

    /// Takes no time, whatever it holds.
    pub fn take_out(&mut self, namespace: &str) -> Compartment {
        let taken = self.compartments.remove(prefix(namespace).as_str()).unwrap_or_default();
        (self.len, self.bytes) = (self.len - taken.objects.len(), self.bytes - taken.bytes);
        taken
    }

    pub fn put_in(&mut self, namespace: &str, compartment: Compartment) {
        self.take_out(namespace);
        (self.len, self.bytes) = (self.len + compartment.objects.len(), self.bytes + compartment.bytes);
        if !compartment.objects.is_empty() {
            self.compartments.insert(prefix(namespace).into(), compartment);
        }
    }

    pub fn compartment(&self, namespace: &str) -> Option<&Compartment> {
        self.compartments.get(prefix(namespace).as_str())
    }

    pub fn namespaces(&self) -> impl Iterator<Item = (&str, &Compartment)> {
        self.compartments.iter().map(|(prefix, compartment)| (prefix.trim_end_matches('/'), compartment))
    }

    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.compartments.values().flat_map(|compartment| compartment.objects.values())
    }

    /// Those that can hold the share's objects, in key order, so that other tenants' objects cost nothing.
    pub fn compartments_of(&self, share: &Share) -> Vec<&Compartment> {
        if share.is_wide() || self.compartments.len() < share.namespaces().len() {
            return self.namespaces().filter(|(namespace, _)| share.touches(namespace)).map(|(_, it)| it).collect();
        }
        let prefixes = share.namespaces().iter().map(|(namespace, _)| prefix(namespace));
        let mut found: Vec<_> =
            prefixes.filter_map(|prefix| self.compartments.get_key_value(prefix.as_str())).collect();
        found.sort_unstable_by_key(|(prefix, _)| *prefix);
        found.into_iter().map(|(_, compartment)| compartment).collect()
    }
}
