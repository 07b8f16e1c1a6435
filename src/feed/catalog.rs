//! What the API server says about a resource type.

use http::StatusCode;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    filter::{Field, built_in_fields},
    probe,
    store::Change,
};
use crate::{
    api::{Status, TypeKey, escape},
    upstream::{Lane, Upstream},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourceType {
    pub key: TypeKey,
    pub namespaced: bool,
    pub watchable: bool,
    /// Why this type can never have a feed. Its resource versions are then opaque too.
    pub uncacheable: Option<&'static str>,
    /// Stored in an etcd of its own, so its revisions say nothing about those of RBAC.
    pub own_revisions: bool,

    pub(super) list_kind: String,
    /// `{"kind":…,"apiVersion":…,`, which starts a built-in object in a watch and is absent from it in a list.
    pub(super) json_prefix: String,
    pub(super) fields: Vec<Field>,
    /// The UID and generation of its CRD.
    pub(super) definition: Option<(String, i64)>,
}

impl ResourceType {
    pub fn built_in(key: TypeKey, kind: &str, namespaced: bool) -> Self {
        Self {
            namespaced,
            watchable: true,
            uncacheable: None,
            own_revisions: false,
            list_kind: format!("{kind}List"),
            json_prefix: type_prefix(kind, &key.api_version()),
            fields: built_in_fields(&key),
            definition: None,
            key,
        }
    }

    /// Events that expire together go in one transaction, so their deletions have one revision.
    pub(super) fn may_share_revision(&self, change: Change) -> bool {
        change == Change::Deleted && !self.has_bookmarks()
    }

    /// The server keeps no watch cache for Events, and so sends no bookmarks for them.
    pub(super) fn has_bookmarks(&self) -> bool {
        !self.key.is("", "events") && !self.key.is("events.k8s.io", "events")
    }
}

pub(super) fn type_prefix(kind: &str, api_version: &str) -> String {
    format!("{{\"kind\":{},\"apiVersion\":{},", Value::from(kind), Value::from(api_version))
}

#[derive(Deserialize)]
struct Discovery {
    resources: Option<Vec<Resource>>,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
    verbs: Option<Vec<String>>,
}

async fn get_if_present<T: DeserializeOwned>(upstream: &Upstream, path: &str) -> Result<Option<T>, Status> {
    match upstream.get(Lane::Call, path).await {
        Err(status) if status.code == StatusCode::NOT_FOUND => Ok(None),
        other => other.map(Some),
    }
}

/// Fails with 404 if the type cannot be listed, and with 503 if that cannot be known.
pub(super) async fn describe(upstream: &Upstream, key: &TypeKey) -> Result<ResourceType, Status> {
    match look_up(upstream, key).await {
        Ok(Some(kind)) => Ok(kind),
        // A server that is starting has not loaded its CRDs yet.
        Ok(None) if upstream.is_ready(Lane::Call).await => Err(Status::not_found()),
        Ok(None) => Err(Status::unavailable("the API server is not ready")),
        Err(status) => Err(Status::unavailable(format!("the proxy cannot look up {key}: {}", status.message))),
    }
}

async fn look_up(upstream: &Upstream, key: &TypeKey) -> Result<Option<ResourceType>, Status> {
    let discovery = get_if_present::<Discovery>(upstream, &key.discovery_path()).await?;
    let resources = discovery.and_then(|discovery| discovery.resources).unwrap_or_default();
    let Some(resource) = resources.into_iter().find(|resource| resource.name == key.resource) else { return Ok(None) };
    let offers = |verb: &str| resource.verbs.iter().flatten().any(|offered| offered == verb);
    if !offers("list") {
        return Ok(None);
    }
    let mut kind = ResourceType::built_in(key.clone(), &resource.kind, resource.namespaced);
    kind.watchable = offers("watch");
    kind.uncacheable = (!kind.watchable).then_some("it cannot be watched");
    // Only built-in groups have no dot.
    if key.group.contains('.') {
        add_extension(upstream, &mut kind).await?;
    }
    // The types that operators move to a second etcd.
    if kind.uncacheable.is_none() && (!kind.has_bookmarks() || key.is("coordination.k8s.io", "leases")) {
        kind.own_revisions = is_stored_apart(upstream, &kind).await?;
    }
    Ok(Some(kind))
}

async fn add_extension(upstream: &Upstream, kind: &mut ResourceType) -> Result<(), Status> {
    let (group, version) = (escape(&kind.key.group).to_string(), escape(&kind.key.version).to_string());
    let path = format!("/apis/apiregistration.k8s.io/v1/apiservices/{version}.{group}");
    if get_if_present::<Value>(upstream, &path).await?.is_some_and(|service| service["spec"]["service"].is_object()) {
        kind.uncacheable = Some("it is served by an aggregated API server");
        return Ok(());
    }
    let path =
        format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}.{group}", escape(&kind.key.resource));
    let Some(Definition { metadata, spec }) = get_if_present(upstream, &path).await? else { return Ok(()) };
    let versions = spec.versions.into_iter().filter(|version| version.name == kind.key.version);
    let selectable = versions.flat_map(|version| version.selectable_fields);
    kind.fields = selectable.map(|field| Field::at(field.json_path.trim_start_matches('.'))).collect();
    kind.list_kind = spec.names.list_kind;
    kind.definition = Some((metadata.uid, metadata.generation));
    Ok(())
}

/// In one etcd, a revision read between two others lies between them.
async fn is_stored_apart(upstream: &Upstream, kind: &ResourceType) -> Result<bool, Status> {
    let reference = ResourceType::built_in(TypeKey::new("rbac.authorization.k8s.io", "v1", "roles"), "Role", true);
    let before = probe::current_revision(upstream, Lane::Call, &reference).await?;
    let own = match probe::current_revision(upstream, Lane::Call, kind).await {
        Err(status) if status.code == StatusCode::FORBIDDEN => return Ok(false),
        other => other?,
    };
    Ok(!(before..=probe::current_revision(upstream, Lane::Call, &reference).await?).contains(&own))
}

/// The versions of a group, the preferred one first.
pub(super) async fn versions(upstream: &Upstream, group: &str) -> Result<Vec<String>, Status> {
    if group.is_empty() {
        return Ok(vec!["v1".to_owned()]);
    }
    let found = get_if_present::<Value>(upstream, &format!("/apis/{}", escape(group))).await;
    let found = found.map_err(Status::unavailable)?.unwrap_or_default();
    let versions = found["versions"].as_array().into_iter().flatten();
    Ok(versions.filter_map(|version| Some(version["version"].as_str()?.to_owned())).collect())
}

// Typed, so that a schema of any depth is skipped instead of parsed.
#[derive(Deserialize)]
struct Definition {
    metadata: DefinitionMetadata,
    spec: DefinitionSpec,
}

#[derive(Deserialize)]
struct DefinitionMetadata {
    uid: String,
    generation: i64,
}

#[derive(Deserialize)]
struct DefinitionSpec {
    names: DefinitionNames,
    versions: Vec<DefinitionVersion>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DefinitionNames {
    list_kind: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DefinitionVersion {
    name: String,
    #[serde(default)]
    selectable_fields: Vec<SelectableField>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SelectableField {
    json_path: String,
}
