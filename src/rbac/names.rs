//! A set of objects' names. Clones share their memory, as a role may list thousands.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Serialize, Serializer};

/// Serializes as `"*"` or as a list.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Names {
    All,
    Only(Arc<BTreeSet<String>>),
}

impl Default for Names {
    fn default() -> Self {
        Self::Only(Arc::default())
    }
}

impl FromIterator<String> for Names {
    fn from_iter<I: IntoIterator<Item = String>>(names: I) -> Self {
        Self::Only(Arc::new(names.into_iter().collect()))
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
        Self::from_iter([name.to_owned()])
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Only(names) if names.is_empty())
    }

    /// How many it spells out.
    pub fn listed(&self) -> usize {
        if let Self::Only(names) = self { names.len() } else { 0 }
    }

    pub fn contains(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.contains(name),
        }
    }

    pub fn add(&mut self, other: &Self) {
        let (Self::Only(names), Self::Only(more)) = (&mut *self, other) else { return *self = Self::All };
        let smaller = if names.len() < more.len() { std::mem::replace(names, more.clone()) } else { more.clone() };
        if !Arc::ptr_eq(names, &smaller) && !smaller.is_subset(names) {
            Arc::make_mut(names).extend(smaller.iter().cloned());
        }
    }

    /// "All but these" cannot be said, so `All` stays.
    pub fn without(&self, other: &Self) -> Self {
        match (self, other) {
            (_, Self::All) => Self::default(),
            (Self::Only(names), Self::Only(others)) if !names.is_disjoint(others) => {
                Self::Only(Arc::new(&**names - others))
            }
            _ => self.clone(),
        }
    }

    /// About its memory, unless that is shared, as with the role that lists these names.
    pub fn own_bytes(&self) -> usize {
        match self {
            Self::Only(names) if Arc::strong_count(names) == 1 => names.len() * 64,
            _ => 0,
        }
    }

    pub fn only(&self, name: &str) -> Self {
        if self.contains(name) { Self::one(name) } else { Self::default() }
    }

    /// Like `only`, but `All` stays.
    pub fn covering(&self, name: &str) -> Self {
        if *self == Self::All { Self::All } else { self.only(name) }
    }
}
