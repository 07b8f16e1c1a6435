//! A set of objects of one type, described by namespaces and names, and for a cluster-scoped type by criteria.

mod criteria;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, Weak},
};

use aws_lc_rs::digest;
use parking_lot::Mutex;
use serde::{Serialize, Serializer};

pub use self::criteria::{CLAIMS, Criteria, Criterion};
use super::names::Names;
use crate::config::NamespacePatterns;

/// Kept in a normal form, so that equal sets compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Share {
    /// Granted in every namespace, or among the objects of a cluster-scoped type.
    #[serde(skip_serializing_if = "Names::is_empty")]
    everywhere: Names,
    /// Confines `everywhere` to these namespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    within: Option<NamespacePatterns>,
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "as_map")]
    namespaces: Vec<(String, Names)>,
    /// Granted beside the names. Only `Object::is_in` tests them, and `parts` leaves them out.
    #[serde(rename = "views", skip_serializing_if = "Option::is_none")]
    criteria: Option<Arc<Criteria>>,
    #[serde(skip)]
    memo: Memo,
}

/// No part of its owner's value, so a clone starts without it.
#[derive(Debug, Default)]
struct Memo {
    digest: OnceLock<u64>,
    /// The last question to `unlike`, and its answer. All of a tenant's watches ask the same.
    unlike: Mutex<Option<(Weak<Share>, Arc<Share>)>>,
}

impl Clone for Memo {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for Memo {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Memo {}

fn as_map<S: Serializer>(namespaces: &[(String, Names)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(namespaces.iter().map(|(namespace, names)| (namespace, names)))
}

impl Share {
    pub fn new(everywhere: Names, namespaces: BTreeMap<String, Names>) -> Self {
        let beyond = namespaces.into_iter().map(|(namespace, names)| (namespace, names.without(&everywhere)));
        let mut namespaces: Vec<_> = beyond.filter(|(_, names)| !names.is_empty()).collect();
        namespaces.shrink_to_fit();
        Self { everywhere, namespaces, ..Self::default() }
    }

    /// `criteria` must be narrowed alike.
    pub fn with_criteria(self, criteria: Criteria) -> Self {
        let adds_something = !criteria.is_empty() && self.everywhere != Names::All;
        Self { criteria: adds_something.then(|| Arc::new(criteria)), memo: Memo::default(), ..self }
    }

    pub fn criteria(&self) -> Option<&Criteria> {
        self.criteria.as_deref()
    }

    /// The label selectors that make it up, if nothing else does. The API server can evaluate those.
    pub fn as_selectors(&self) -> Option<Vec<&str>> {
        let criteria = self.criteria().filter(|it| it.claimed_in().is_none() && self.everywhere.is_empty())?;
        Some(criteria.selectors().collect())
    }

    pub(super) fn within(&self) -> Option<&NamespacePatterns> {
        self.within.as_ref()
    }

    /// Whether it may hold objects outside of its `namespaces`.
    pub fn is_wide(&self) -> bool {
        !self.everywhere.is_empty() || self.criteria.is_some()
    }

    pub fn everything() -> Self {
        Self { everywhere: Names::All, ..Self::default() }
    }

    pub fn everywhere(&self) -> &Names {
        &self.everywhere
    }

    /// What is granted beyond `everywhere`, by namespace.
    pub fn namespaces(&self) -> &[(String, Names)] {
        &self.namespaces
    }

    pub fn is_empty(&self) -> bool {
        !self.is_wide() && self.namespaces.is_empty()
    }

    pub fn is_everything(&self) -> bool {
        self.everywhere == Names::All && self.within.is_none()
    }

    fn position(&self, namespace: &str) -> Result<usize, usize> {
        self.namespaces.binary_search_by(|(other, _)| other.as_str().cmp(namespace))
    }

    /// What is granted in one namespace beyond `everywhere`.
    pub fn names_in(&self, namespace: &str) -> Option<&Names> {
        Some(&self.namespaces[self.position(namespace).ok()?].1)
    }

    /// Whether `everywhere` holds in this namespace.
    pub fn reaches(&self, namespace: &str) -> bool {
        !self.everywhere.is_empty() && self.within.as_ref().is_none_or(|within| within.matches(namespace))
    }

    /// Whether it may hold objects of this namespace, which is empty for a cluster-scoped type.
    pub fn touches(&self, namespace: &str) -> bool {
        (namespace.is_empty() && !self.is_empty()) || self.reaches(namespace) || self.names_in(namespace).is_some()
    }

    /// Whether it holds an object whatever that is like.
    pub fn contains(&self, namespace: &str, name: &str) -> bool {
        // The only cluster-scoped objects that get narrowed are Namespaces, by their own name.
        let place = if namespace.is_empty() { name } else { namespace };
        (self.everywhere.contains(name) && self.reaches(place))
            || self.names_in(namespace).is_some_and(|names| names.contains(name))
    }

    /// The part that lies in `patterns`. `are_namespaces` says that the objects are themselves Namespaces.
    pub fn narrowed(mut self, patterns: &NamespacePatterns, are_namespaces: bool) -> Self {
        self.namespaces.retain(|(namespace, _)| patterns.matches(namespace));
        match &mut self.everywhere {
            Names::Only(names) if are_namespaces => Arc::make_mut(names).retain(|name| patterns.matches(name)),
            everywhere => self.within = (!everywhere.is_empty()).then(|| patterns.clone()),
        }
        Self { memo: Memo::default(), ..self }
    }

    /// The part with one name, but whole namespaces stay whole, so that readers of different names can share it.
    pub fn covering(self: &Arc<Self>, name: &str) -> Arc<Self> {
        if self.everywhere.contains(name) {
            return Arc::new(self.rebuilt(Names::one(name), BTreeMap::new()));
        }
        if self.everywhere.is_empty() && self.namespaces.iter().all(|(_, names)| *names == Names::All) {
            return self.clone();
        }
        let namespaces = self.namespaces.iter().map(|(namespace, names)| (namespace.clone(), names.covering(name)));
        Arc::new(Self::new(Names::default(), namespaces.collect()))
    }

    /// This share with other names in one namespace. They must not repeat those of `everywhere`.
    pub fn with_namespace(&self, namespace: &str, names: Names) -> Self {
        let (start, end) = self.position(namespace).map_or_else(|gap| (gap, gap), |found| (found, found + 1));
        let entry = (!names.is_empty()).then(|| (namespace.to_owned(), names));
        let namespaces = [&self.namespaces[..start], entry.as_slice(), &self.namespaces[end..]].concat();
        Self { everywhere: self.everywhere.clone(), within: self.within.clone(), namespaces, ..Self::default() }
    }

    /// What this holds and `other` lacks, and more if their patterns differ. Both or neither must be narrowed.
    pub fn without(&self, other: &Self) -> Self {
        let rest = |(namespace, names): &(String, Names)| {
            let names = if other.reaches(namespace) { names.without(&other.everywhere) } else { names.clone() };
            (namespace.clone(), other.names_in(namespace).map_or_else(|| names.clone(), |held| names.without(held)))
        };
        let reaches_all_of = |within: Option<&NamespacePatterns>| other.within.is_none() || other.within() == within;
        let everywhere = match &self.everywhere {
            names if reaches_all_of(self.within()) => names.without(&other.everywhere),
            // Namespaces, which were narrowed by their names.
            Names::Only(names) if self.within.is_none() => {
                names.iter().filter(|name| !other.contains("", name)).cloned().collect()
            }
            names => names.clone(),
        };
        let named = self.rebuilt(everywhere, self.namespaces.iter().map(rest).collect());
        let adds_something = |own: &&Criteria| other.everywhere != Names::All || !reaches_all_of(own.within());
        match (self.criteria().filter(adds_something), other.criteria()) {
            (Some(own), Some(others)) => named.with_criteria(own.without(others)),
            (Some(own), None) => named.with_criteria(own.clone()),
            (None, _) => named,
        }
    }

    /// A part of this share outside of which `other` holds all that it does. It costs no more than a comparison.
    pub fn unlike(self: &Arc<Self>, other: &Arc<Self>) -> Arc<Self> {
        if (&self.everywhere, &self.within, &self.criteria) != (&other.everywhere, &other.within, &other.criteria) {
            return self.clone();
        }
        let mut last = self.memo.unlike.lock();
        if let Some((_, part)) = last.as_ref().filter(|(asked, _)| asked.as_ptr() == Arc::as_ptr(other)) {
            return part.clone();
        }
        let mut others = other.namespaces.iter().peekable();
        let differing = self.namespaces.iter().filter(|entry| {
            while others.next_if(|other| other.0 < entry.0).is_some() {}
            others.next_if_eq(entry).is_none()
        });
        let part = Arc::new(Self::new(Names::default(), differing.cloned().collect()));
        last.insert((Arc::downgrade(other), part)).1.clone()
    }

    /// The share as the requests that read it: a namespace and a name, either of which is empty for "all".
    pub fn parts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.places().flat_map(|(namespace, names)| {
            let (all, only) = match names {
                Names::All => (Some(""), None),
                Names::Only(names) => (None, Some(names.iter().map(String::as_str))),
            };
            all.into_iter().chain(only.into_iter().flatten()).map(move |name| (namespace, name))
        })
    }

    /// The number of `parts`, without going through any names.
    pub fn count_parts(&self) -> usize {
        self.places().map(|(_, names)| if let Names::Only(names) = names { names.len() } else { 1 }).sum()
    }

    fn places(&self) -> impl Iterator<Item = (&str, &Names)> {
        let namespaces = self.namespaces.iter().map(|(namespace, names)| (namespace.as_str(), names));
        [("", &self.everywhere)].into_iter().chain(namespaces)
    }

    /// The share of some of this one's `parts`.
    pub fn of_parts(&self, parts: &[(&str, &str)]) -> Self {
        let mut places = BTreeMap::<String, Names>::new();
        for (namespace, name) in parts {
            let names = if name.is_empty() { Names::All } else { Names::one(name) };
            places.entry((*namespace).to_owned()).or_default().add(&names);
        }
        self.rebuilt(places.remove("").unwrap_or_default(), places)
    }

    fn rebuilt(&self, everywhere: Names, namespaces: BTreeMap<String, Names>) -> Self {
        let within = self.within.clone().filter(|_| !everywhere.is_empty());
        Self { within, ..Self::new(everywhere, namespaces) }
    }

    /// With each set of names replaced, for a report.
    pub fn map_names(&self, mut replace: impl FnMut(&Names) -> Names) -> Self {
        let everywhere = replace(&self.everywhere);
        let namespaces = self.namespaces.iter().map(|(namespace, names)| (namespace.clone(), replace(names))).collect();
        Self { everywhere, namespaces, ..self.clone() }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// The same on every replica.
    pub fn digest(&self) -> u64 {
        *self.memo.digest.get_or_init(|| {
            let hash = digest::digest(&digest::SHA256, self.to_json().as_bytes());
            hash.as_ref()[..8].iter().fold(0, |digest, byte| digest << 8 | u64::from(*byte))
        })
    }

    /// About its memory.
    pub fn bytes(&self) -> usize {
        let entries = self.namespaces.iter().map(|(_, names)| size_of::<(String, Names)>() + 32 + names.own_bytes());
        entries.sum::<usize>() + self.everywhere.own_bytes() + self.criteria().map_or(0, Criteria::bytes)
    }
}
