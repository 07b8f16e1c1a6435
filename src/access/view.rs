//! What an identity sees in a cluster-wide read, as a pure function of RBAC and the config.

use std::sync::Arc;

use crate::{
    api::{Attributes, Identity, ReadOptions, RequestInfo},
    config::{Config, NamespacePatterns, Unreadable},
    feed::ResourceType,
    rbac::{Index, Share},
};

/// Everything that views depend on, at one moment.
pub(super) struct World {
    pub index: Index,
    pub config: Arc<Config>,
}

/// Who reads which part of which type.
#[derive(Clone)]
pub struct Question {
    pub(super) identity: Arc<Identity>,
    pub(super) kind: Arc<ResourceType>,
    /// What the field selector requires, or empty.
    pub(super) namespace: Box<str>,
    pub(super) name: Box<str>,
}

impl Question {
    pub fn new(identity: Arc<Identity>, kind: Arc<ResourceType>, name: &str, options: Option<&ReadOptions>) -> Self {
        let namespace = options.filter(|_| kind.namespaced).and_then(|it| it.fields.required("metadata.namespace"));
        let namespace = namespace.filter(|namespace| namespace.len() <= RequestInfo::MAX_NAME_BYTES);
        Self { identity, kind, namespace: namespace.unwrap_or_default().into(), name: name.into() }
    }

    /// The request as the server would authorize it: at the cluster scope, whatever the selector says.
    pub(super) fn attributes(&self, verb: &'static str) -> Attributes {
        Attributes { name: self.name.to_string(), ..Attributes::new(verb, self.kind.key.clone()) }
    }
}

/// The verbs that an authorizer other than RBAC allows cluster-wide.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Elsewhere {
    pub list: bool,
    pub watch: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct View {
    pub list: Arc<Share>,
    pub watch: Arc<Share>,
    /// Both shares are empty, and the tenant wants an empty answer for that.
    pub answers_empty: bool,
}

impl World {
    pub fn narrowing(&self, question: &Question) -> Option<&NamespacePatterns> {
        let Question { identity, kind, .. } = question;
        self.namespaces_of(identity).filter(|_| kind.namespaced || kind.key.is_namespaces())
    }

    pub fn namespaces_of(&self, identity: &Identity) -> Option<&NamespacePatterns> {
        self.config.tenant_of(identity.user(), identity.groups())?.namespaces.as_ref()
    }

    pub fn view(&self, question: &Question, elsewhere: Elsewhere) -> View {
        let (list, watch) =
            (self.share(question, "list", elsewhere.list), self.share(question, "watch", elsewhere.watch));
        self.view_of(question, list, watch)
    }

    pub fn view_of(&self, question: &Question, list: Share, watch: Share) -> View {
        let tenant = self.config.tenant_of(question.identity.user(), question.identity.groups());
        let answers_empty = list.is_empty() && watch.is_empty() && self.config.unreadable(tenant) == Unreadable::Empty;
        let list = Arc::new(list);
        View { watch: if *list == watch { list.clone() } else { Arc::new(watch) }, list, answers_empty }
    }

    fn share(&self, question: &Question, verb: &str, allowed_elsewhere: bool) -> Share {
        let Question { identity, kind, namespace, name } = question;
        let mut share = if allowed_elsewhere {
            Share::everything()
        } else {
            self.index.share(identity, verb, &kind.key, kind.namespaced)
        };
        if !namespace.is_empty() {
            share = share.in_namespace(namespace);
        }
        if !name.is_empty() {
            share = share.with_name(name);
        }
        match self.narrowing(question) {
            Some(patterns) => share.narrowed(patterns, kind.key.is_namespaces()),
            None => share,
        }
    }
}
