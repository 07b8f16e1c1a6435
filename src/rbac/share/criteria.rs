//! What the verb `tenantmux:view` grants: the objects of a cluster-scoped type that meet some criteria.
//!
//! The API server knows nothing of them. Unlike a name, they can stop holding for an object while it exists.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::{Serialize, Serializer};

use super::Share;
use crate::{
    api::{Attributes, LabelSelector, TypeKey},
    config::NamespacePatterns,
    rbac::role::VIEW_VERB,
};

pub static CLAIMS: LazyLock<TypeKey> = LazyLock::new(|| TypeKey::new("", "v1", "persistentvolumeclaims"));
const LABELS: &str = "labels:";
const CLAIMED: &str = "claimed";

/// One of the `resourceNames` of a rule with that verb.
pub enum Criterion<'a> {
    Labels(&'a str, LabelSelector),
    Claimed,
}

impl<'a> Criterion<'a> {
    /// The empty name stands for a rule that has none. An error is worded to follow "because".
    pub fn parse(name: &'a str) -> Result<Self, String> {
        match name.strip_prefix(LABELS).map(|text| (text, LabelSelector::parse(text))) {
            // More likely a template that was not filled in than a wish to show everything.
            Some((_, Ok(selector))) if selector.is_empty() => Err("its selector is empty".to_owned()),
            Some((text, Ok(selector))) => Ok(Self::Labels(text, selector)),
            Some((_, Err(_))) => Err("its selector does not parse".to_owned()),
            None if name == CLAIMED => Ok(Self::Claimed),
            None if name.is_empty() => Err("its rule has no resourceNames".to_owned()),
            None => Err(format!("it is neither {LABELS}SELECTOR nor {CLAIMED}")),
        }
    }

    /// The same, for one type.
    pub fn of_type(name: &'a str, kind: &TypeKey, namespaced: bool) -> Result<Self, String> {
        match Self::parse(name)? {
            _ if namespaced => Err("views are only for cluster-scoped types".to_owned()),
            Self::Claimed if !kind.is_volumes() => Err("it is only for persistentvolumes".to_owned()),
            criterion => Ok(criterion),
        }
    }
}

/// An object has to meet one of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Criteria {
    /// By their text.
    #[serde(skip_serializing_if = "BTreeMap::is_empty", serialize_with = "as_keys")]
    labels: BTreeMap<String, LabelSelector>,
    /// Confines `labels` to the Namespaces with these names.
    #[serde(skip_serializing_if = "Option::is_none")]
    within: Option<NamespacePatterns>,
    /// Whole namespaces, perhaps none. A volume meets this if it is bound to a claim in one of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    claimed_in: Option<Share>,
}

fn as_keys<S: Serializer>(labels: &BTreeMap<String, LabelSelector>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(labels.keys())
}

impl Criteria {
    /// `claims` gives the namespaces for `claimed`, if that is among `all`.
    pub(in crate::rbac) fn new<'a>(
        all: impl Iterator<Item = Criterion<'a>>,
        within: Option<NamespacePatterns>,
        claims: impl Fn() -> Share,
    ) -> Self {
        let mut criteria = Self { within, ..Self::default() };
        for criterion in all {
            match criterion {
                Criterion::Labels(text, selector) => drop(criteria.labels.insert(text.to_owned(), selector)),
                Criterion::Claimed => {
                    criteria.claimed_in.get_or_insert_with(&claims);
                }
            }
        }
        criteria
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.claimed_in.is_none()
    }

    pub fn selectors(&self) -> impl Iterator<Item = &str> {
        self.labels.keys().map(String::as_str)
    }

    pub fn claimed_in(&self) -> Option<&Share> {
        self.claimed_in.as_ref()
    }

    pub(super) fn within(&self) -> Option<&NamespacePatterns> {
        self.within.as_ref()
    }

    pub fn with_claims(&self, claims: Share) -> Self {
        Self { labels: self.labels.clone(), within: self.within.clone(), claimed_in: Some(claims) }
    }

    pub fn has(&self, criterion: &Criterion<'_>) -> bool {
        match criterion {
            Criterion::Labels(text, _) => self.labels.contains_key(*text),
            Criterion::Claimed => self.claimed_in.is_some(),
        }
    }

    /// How many tests an object may take.
    pub fn terms(&self) -> usize {
        self.labels.values().map(LabelSelector::len).sum::<usize>() + usize::from(self.claimed_in.is_some())
    }

    /// `bound_in` is the namespace of a Bound volume's claim.
    pub fn are_met<'a>(&self, name: &str, label: impl Fn(&str) -> Option<&'a str>, bound_in: Option<&str>) -> bool {
        let has_labels = self.labels.values().any(|selector| selector.matches(&label));
        (has_labels && self.within.as_ref().is_none_or(|within| within.matches(name)))
            || self.claimed_in.as_ref().zip(bound_in).is_some_and(|(claims, namespace)| claims.contains(namespace, ""))
    }

    /// What these may show and `other` may not.
    pub(super) fn without(&self, other: &Self) -> Self {
        let mut labels = self.labels.clone();
        labels.retain(|text, _| self.within != other.within || !other.labels.contains_key(text));
        let claimed_in = match (&self.claimed_in, &other.claimed_in) {
            (Some(own), Some(others)) if own.within() == others.within() => {
                Some(own.without(others)).filter(|rest| !rest.is_empty())
            }
            (own, _) => own.clone(),
        };
        Self { labels, within: self.within.clone(), claimed_in }
    }

    /// The permissions that they rest on, as the API server can be asked about them.
    pub fn requests(&self, kind: &TypeKey) -> Vec<Attributes> {
        let names = self.selectors().map(|text| format!("{LABELS}{text}"));
        let views = names.chain(self.claimed_in.iter().map(|_| CLAIMED.to_owned())).map(|name| viewing(kind, name));
        views.chain(self.claimed_in.iter().flat_map(Share::parts).map(|(namespace, _)| listing(namespace))).collect()
    }

    /// What is left if only some of the `requests` are allowed.
    pub fn confined(&self, kind: &TypeKey, is_allowed: impl Fn(&Attributes) -> bool) -> Self {
        let mut labels = self.labels.clone();
        labels.retain(|text, _| is_allowed(&viewing(kind, format!("{LABELS}{text}"))));
        let claims = self.claimed_in.as_ref().filter(|_| is_allowed(&viewing(kind, CLAIMED.to_owned())));
        let claimed_in = claims.map(|claims| {
            let parts: Vec<_> = claims.parts().filter(|(namespace, _)| is_allowed(&listing(namespace))).collect();
            claims.of_parts(&parts)
        });
        Self { labels, within: self.within.clone(), claimed_in }
    }

    /// About their memory.
    pub(super) fn bytes(&self) -> usize {
        let labels = self.labels.iter().map(|(text, selector)| text.len() + selector.bytes());
        labels.sum::<usize>() + self.claimed_in.as_ref().map_or(0, Share::bytes)
    }
}

fn viewing(kind: &TypeKey, name: String) -> Attributes {
    Attributes { name, ..Attributes::new(VIEW_VERB, kind.clone()) }
}

fn listing(namespace: &str) -> Attributes {
    Attributes { namespace: namespace.to_owned(), ..Attributes::new("list", CLAIMS.clone()) }
}
