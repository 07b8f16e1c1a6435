//! A set of objects of one type, described by namespaces and names.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest;
use serde::{Serialize, Serializer};

use crate::config::NamespacePatterns;

/// Serializes as `"*"` or as a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Names {
    All,
    Only(BTreeSet<String>),
}

impl Default for Names {
    fn default() -> Self {
        Self::Only(BTreeSet::new())
    }
}

impl Serialize for Names {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::All => serializer.serialize_str("*"),
            Self::Only(names) => names.serialize(serializer),
        }
    }
}

impl Names {
    pub fn one(name: &str) -> Self {
        Self::Only([name.to_owned()].into())
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Only(names) if names.is_empty())
    }

    pub fn contains(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.contains(name),
        }
    }

    pub fn add(&mut self, other: &Self) {
        match (&mut *self, other) {
            (Self::Only(names), Self::Only(more)) => names.extend(more.iter().cloned()),
            _ => *self = Self::All,
        }
    }

    fn without(&self, other: &Self) -> Self {
        match (self, other) {
            (_, Self::All) => Self::default(),
            (Self::All, Self::Only(_)) => Self::All,
            (Self::Only(names), Self::Only(others)) => Self::Only(names - others),
        }
    }

    fn only(&self, name: &str) -> Self {
        if self.contains(name) { Self::one(name) } else { Self::default() }
    }
}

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
}

fn as_map<S: Serializer>(namespaces: &[(String, Names)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(namespaces.iter().map(|(namespace, names)| (namespace, names)))
}

impl Share {
    pub fn new(everywhere: Names, namespaces: BTreeMap<String, Names>) -> Self {
        let beyond = namespaces.into_iter().map(|(namespace, names)| (namespace, names.without(&everywhere)));
        let mut namespaces: Vec<_> = beyond.filter(|(_, names)| !names.is_empty()).collect();
        namespaces.shrink_to_fit();
        Self { everywhere, within: None, namespaces }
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
        self.everywhere.is_empty() && self.namespaces.is_empty()
    }

    pub fn is_everything(&self) -> bool {
        self.everywhere == Names::All && self.within.is_none()
    }

    fn names_in(&self, namespace: &str) -> Option<&Names> {
        let index = self.namespaces.binary_search_by(|(other, _)| other.as_str().cmp(namespace)).ok()?;
        Some(&self.namespaces[index].1)
    }

    /// Whether `everywhere` holds in this namespace.
    pub fn reaches(&self, namespace: &str) -> bool {
        !self.everywhere.is_empty() && self.within.as_ref().is_none_or(|within| within.matches(namespace))
    }

    /// Whether it may hold objects of this namespace, which is empty for a cluster-scoped type.
    pub fn touches(&self, namespace: &str) -> bool {
        (namespace.is_empty() && !self.is_empty()) || self.reaches(namespace) || self.names_in(namespace).is_some()
    }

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
            Names::Only(names) if are_namespaces => names.retain(|name| patterns.matches(name)),
            everywhere => self.within = (!everywhere.is_empty()).then(|| patterns.clone()),
        }
        self
    }

    /// The part in one namespace.
    pub fn in_namespace(&self, namespace: &str) -> Self {
        let mut names = self.names_in(namespace).cloned().unwrap_or_default();
        if self.reaches(namespace) {
            names.add(&self.everywhere);
        }
        Self::new(Names::default(), [(namespace.to_owned(), names)].into())
    }

    /// The part with one name.
    pub fn with_name(&self, name: &str) -> Self {
        let namespaces = self.namespaces.iter().map(|(namespace, names)| (namespace.clone(), names.only(name)));
        self.rebuilt(self.everywhere.only(name), namespaces.collect())
    }

    /// What this holds and `other`, which is narrowed alike, lacks.
    pub fn without(&self, other: &Self) -> Self {
        let rest = |(namespace, names): &(String, Names)| {
            let names = names.without(&other.everywhere);
            (namespace.clone(), other.names_in(namespace).map_or_else(|| names.clone(), |held| names.without(held)))
        };
        self.rebuilt(self.everywhere.without(&other.everywhere), self.namespaces.iter().map(rest).collect())
    }

    /// The share as the requests that read it: a namespace and a name, either of which is empty for "all".
    pub fn parts(&self) -> Vec<(&str, &str)> {
        let places = self.namespaces.iter().map(|(namespace, names)| (namespace.as_str(), names));
        let places = [("", &self.everywhere)].into_iter().chain(places);
        let parts = places.flat_map(|(namespace, names)| match names {
            Names::All => vec![(namespace, "")],
            Names::Only(names) => names.iter().map(|name| (namespace, name.as_str())).collect(),
        });
        parts.collect()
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

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// The same on every replica.
    pub fn digest(&self) -> u64 {
        let hash = digest::digest(&digest::SHA256, self.to_json().as_bytes());
        hash.as_ref()[..8].iter().fold(0, |digest, byte| digest << 8 | u64::from(*byte))
    }
}
