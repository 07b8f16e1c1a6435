//! Sets of subjects or of types, as hashes. They say whom and what a change touched, in a few bytes.

use std::{
    hash::{BuildHasher, Hash, RandomState},
    sync::{Arc, LazyLock},
};

use crate::api::{Identity, TypeKey};

const MAX_JOINED: usize = 32 * 1024;

/// Its key is secret, so nobody can choose two things with one mark.
pub(super) fn mark(thing: impl Hash) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(thing)
}

pub(super) fn mark_of_subject(is_group: bool, name: &str) -> u64 {
    mark((is_group, name))
}

pub(super) fn mark_of_type(group: &str, resource: &str) -> u64 {
    mark((group, resource))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Marks {
    Any,
    /// Sorted.
    These(Arc<[u64]>),
}

impl FromIterator<u64> for Marks {
    fn from_iter<I: IntoIterator<Item = u64>>(marks: I) -> Self {
        let mut marks = Vec::from_iter(marks);
        marks.sort_unstable();
        marks.dedup();
        Self::These(marks.into())
    }
}

impl Marks {
    /// The subjects by which a binding can name `identity`.
    pub fn of_identity(identity: &Identity) -> Self {
        let groups = identity.groups().iter().map(|group| mark_of_subject(true, group));
        groups.chain([mark_of_subject(false, identity.user())]).collect()
    }

    /// The ways in which a rule can name `kind`.
    pub fn of_type(kind: &TypeKey) -> Self {
        let in_group = |group| [&*kind.resource, "*"].map(|resource| mark_of_type(group, resource));
        [&*kind.group, "*"].into_iter().flat_map(in_group).collect()
    }

    /// `Any` if there are so many that joining them would cost more than it saves.
    pub fn union<'a>(sets: impl Iterator<Item = &'a Self>) -> Self {
        let mut marks = Vec::new();
        for set in sets {
            match set.listed().filter(|listed| marks.len() + listed.len() <= MAX_JOINED) {
                Some(listed) => marks.extend_from_slice(listed),
                None => return Self::Any,
            }
        }
        marks.into_iter().collect()
    }

    pub fn listed(&self) -> Option<&[u64]> {
        match self {
            Self::Any => None,
            Self::These(marks) => Some(marks),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.listed().is_some_and(<[u64]>::is_empty)
    }

    pub fn meets(&self, other: &Self) -> bool {
        let (Some(left), Some(right)) = (self.listed(), other.listed()) else { return true };
        let (few, many) = if left.len() < right.len() { (left, right) } else { (right, left) };
        few.iter().any(|mark| many.binary_search(mark).is_ok())
    }

    pub fn bytes(&self) -> usize {
        self.listed().map_or(0, size_of_val)
    }
}
