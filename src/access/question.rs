//! A cluster-wide read, reduced to what its view depends on.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use crate::{
    api::{Attributes, Identity, ReadOptions, RequestInfo},
    config::{Config, NamespacePatterns, Unreadable},
    feed::ResourceType,
    rbac::{Criteria, Index},
};

/// Who reads which part of which type. Equal questions have one view, whatever the UID and extras.
#[derive(Clone)]
pub struct Question {
    pub(super) identity: Arc<Identity>,
    pub(super) kind: Arc<ResourceType>,
    /// What the field selector requires, or empty.
    pub(super) namespace: Box<str>,
    pub(super) name: Box<str>,
    pub(super) elsewhere: Elsewhere,
}

/// The verbs that an authorizer other than RBAC allows cluster-wide.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Elsewhere {
    pub list: bool,
    pub watch: bool,
}

impl Elsewhere {
    pub fn allows(self, verb: &str) -> bool {
        if verb == "watch" { self.watch } else { self.list }
    }
}

/// What the config says about a question.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Settings {
    pub narrowing: Option<NamespacePatterns>,
    /// The same for the claims that a view of PersistentVolumes follows.
    pub claims_narrowing: Option<NamespacePatterns>,
    pub wants_empty: bool,
}

impl Settings {
    pub fn admit(&self, namespace: &str) -> bool {
        self.narrowing.as_ref().is_none_or(|patterns| patterns.matches(namespace))
    }

    pub fn admit_claims(&self, namespace: &str) -> bool {
        self.claims_narrowing.as_ref().is_none_or(|patterns| patterns.matches(namespace))
    }
}

impl Question {
    pub fn new(identity: Arc<Identity>, kind: Arc<ResourceType>, name: &str, options: Option<&ReadOptions>) -> Self {
        let namespace = options.filter(|_| kind.namespaced).and_then(|it| it.fields.required("metadata.namespace"));
        let namespace = namespace.filter(|namespace| RequestInfo::is_segment(namespace));
        let (namespace, name) = (namespace.unwrap_or_default().into(), name.into());
        Self { identity, kind, namespace, name, elsewhere: Elsewhere::default() }
    }

    pub fn user(&self) -> &str {
        self.identity.user()
    }

    /// The request as the server would authorize it: at the cluster scope, whatever the selector says.
    /// Only the get of a Namespace counts as within that namespace.
    pub(super) fn attributes(&self, verb: &'static str) -> Attributes {
        let namespace = if verb == "get" && self.kind.key.is_namespaces() { &self.name } else { "" };
        Attributes {
            namespace: namespace.to_owned(),
            name: self.name.to_string(),
            ..Attributes::new(verb, self.kind.key.clone())
        }
    }

    /// Whether its objects are in namespaces, or are namespaces.
    pub(super) fn has_namespaces(&self) -> bool {
        self.kind.namespaced || self.kind.key.is_namespaces()
    }

    pub(super) fn settings(&self, config: &Config) -> Settings {
        let tenant = config.tenant_of(self.identity.user(), self.identity.groups());
        let narrowing_if = |applies| tenant.filter(|_| applies).and_then(|tenant| tenant.narrowing(self.user()));
        Settings {
            narrowing: narrowing_if(self.has_namespaces()),
            claims_narrowing: narrowing_if(self.kind.key.is_volumes()),
            wants_empty: config.unreadable(tenant) == Unreadable::Empty,
        }
    }

    /// What the verb `tenantmux:view` adds.
    pub(super) fn criteria(&self, index: &Index, settings: &Settings) -> Criteria {
        if self.kind.namespaced {
            return Criteria::default();
        }
        let narrowing = settings.narrowing.as_ref().or(settings.claims_narrowing.as_ref());
        Criteria::granted(index, &self.identity, &self.kind.key, narrowing)
    }

    fn key(&self) -> impl Hash + Eq {
        let Self { identity, kind, namespace, name, elsewhere } = self;
        (identity.user(), identity.groups(), &kind.key, kind.namespaced, namespace, name, elsewhere)
    }
}

impl PartialEq for Question {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Question {}

impl Hash for Question {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.key().hash(hasher);
    }
}
