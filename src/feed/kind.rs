//! What the proxy knows of a resource type.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::fields::{Field, built_in_fields};
use crate::api::{Encoding, TypeKey};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourceType {
    pub key: TypeKey,
    /// That of its objects, from the server and to the client. Each encoding has its own feed.
    pub encoding: Encoding,
    pub namespaced: bool,
    pub watchable: bool,
    /// Why this type can never have a feed. Its resource versions are then opaque too.
    pub uncacheable: Option<&'static str>,

    /// Set late only for the RBAC types, whose feeds start before anything is known.
    pub(super) stored_apart: Arc<OnceLock<bool>>,
    /// Such as `Pod`.
    pub(super) name: String,
    pub(super) list_kind: String,
    /// `{"kind":…,"apiVersion":…,`, which starts a built-in object in a watch and is absent from it in a list.
    pub(super) json_prefix: String,
    pub(super) fields: Vec<Field>,
    /// Whether a webhook converts its objects between versions.
    pub(super) is_converted: bool,
    /// The UID and generation of its CRD.
    pub(super) definition: Option<(String, i64)>,
}

impl ResourceType {
    pub fn built_in(key: TypeKey, kind: &str, namespaced: bool) -> Self {
        Self {
            encoding: Encoding::Json,
            namespaced,
            watchable: true,
            uncacheable: None,
            stored_apart: Arc::default(),
            name: kind.to_owned(),
            list_kind: format!("{kind}List"),
            json_prefix: type_prefix(kind, &key.api_version()),
            fields: built_in_fields(&key),
            is_converted: false,
            definition: None,
            key,
        }
    }

    /// The same type in `wanted`, or in JSON if it is not a built-in one.
    pub fn in_encoding(self: &Arc<Self>, wanted: Encoding) -> Arc<Self> {
        if wanted == self.encoding || self.definition.is_some() || self.uncacheable.is_some() {
            return self.clone();
        }
        let fields = self.fields.iter().map(|field| field.in_encoding(&self.key, wanted)).collect::<Option<_>>();
        fields.map_or_else(|| self.clone(), |fields| Arc::new(Self { encoding: wanted, fields, ..(**self).clone() }))
    }

    /// Whether it is stored in an etcd of its own, so that its revisions say nothing about the cluster's.
    pub fn has_own_revisions(&self) -> bool {
        self.stored_apart.get() == Some(&true)
    }

    /// An aggregated API may answer each caller differently, and a webhook may hang on anybody's object.
    pub fn is_read_alike_for_all(&self) -> bool {
        self.uncacheable.is_none() && !self.is_converted
    }

    /// Events that expire together go in one transaction, so their deletions have one revision.
    pub(super) fn deletions_share_revisions(&self) -> bool {
        !self.has_bookmarks()
    }

    /// The server keeps no watch cache for Events, and so sends no bookmarks for them.
    pub fn has_bookmarks(&self) -> bool {
        !self.key.is("", "events") && !self.key.is("events.k8s.io", "events")
    }
}

pub(super) fn type_prefix(kind: &str, api_version: &str) -> String {
    format!("{{\"kind\":{},\"apiVersion\":{},", Value::from(kind), Value::from(api_version))
}
