//! What the API server says about a resource type.

use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{
    context::Context,
    fields::{Field, recent_fields},
    kind::ResourceType,
};
use crate::{
    api::{Status, TypeKey, escape},
    upstream::{Lane, Refusal, Upstream, UpstreamError},
};

/// Why a type could not be described.
#[derive(Clone, Debug)]
pub enum LookupError {
    /// The cluster has no such type, or it cannot be listed.
    NotServed,
    /// The server is busy, and says when to ask again.
    Throttled(Status),
    Failed(Status),
}

impl From<Status> for LookupError {
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

impl From<LookupError> for Status {
    fn from(error: LookupError) -> Self {
        match error {
            LookupError::NotServed => Self::not_found(),
            LookupError::Throttled(status) | LookupError::Failed(status) => status,
        }
    }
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

async fn get_if_present<T: DeserializeOwned>(upstream: &Upstream, path: &str) -> Result<Option<T>, UpstreamError> {
    match upstream.get(Lane::Call, path).await {
        Err(UpstreamError::Refused(Refusal::NotFound, _)) => Ok(None),
        other => other.map(Some),
    }
}

pub(super) async fn describe(context: &Context, key: &TypeKey) -> Result<ResourceType, LookupError> {
    let status = match look_up(context, key).await {
        Ok(Some(kind)) => return Ok(kind),
        // A server that is starting has not loaded its CRDs yet.
        Ok(None) if context.upstream.is_ready(Lane::Call).await => return Err(LookupError::NotServed),
        Ok(None) => Status::unavailable("the API server is not ready"),
        Err(error) if error.delay().is_some() => return Err(LookupError::Throttled(error.into())),
        Err(error) => Status::unavailable(format!("the proxy cannot look up {key}: {}", Status::from(error).message)),
    };
    Err(status.into())
}

async fn look_up(context: &Context, key: &TypeKey) -> Result<Option<ResourceType>, UpstreamError> {
    let Context { upstream, storage, .. } = context;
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
    if kind.uncacheable.is_none() {
        storage.locate(upstream, &kind).await?;
        add_recent_fields(upstream, &mut kind).await?;
    }
    Ok(Some(kind))
}

/// The server is asked, as its version does not say which of its feature gates are on.
async fn add_recent_fields(upstream: &Upstream, kind: &mut ResourceType) -> Result<(), UpstreamError> {
    for field in recent_fields(&kind.key) {
        let selector = format!("metadata.name=tenantmux..probe,{field}=");
        let target = format!("{}?resourceVersion=0&limit=1&fieldSelector={}", kind.key.path(""), escape(&selector));
        match upstream.get::<IgnoredAny>(Lane::Call, &target).await {
            Ok(_) => kind.fields.push(Field::at(field)),
            Err(UpstreamError::Refused(Refusal::BadRequest | Refusal::Forbidden, _)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

async fn add_extension(upstream: &Upstream, kind: &mut ResourceType) -> Result<(), UpstreamError> {
    let (group, version) = (escape(&kind.key.group).to_string(), escape(&kind.key.version).to_string());
    let path = format!("/apis/apiregistration.k8s.io/v1/apiservices/{version}.{group}");
    if get_if_present::<ApiService>(upstream, &path).await?.is_some_and(|api| api.spec.service.is_some()) {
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
    kind.is_converted = spec.conversion.is_some_and(|conversion| conversion.strategy == "Webhook");
    kind.definition = Some((metadata.uid, metadata.generation));
    Ok(())
}

/// The versions of a group, the preferred one first.
pub(super) async fn versions(upstream: &Upstream, group: &str) -> Result<Vec<String>, Status> {
    if group.is_empty() {
        return Ok(vec!["v1".to_owned()]);
    }
    let found = get_if_present::<Group>(upstream, &format!("/apis/{}", escape(group))).await;
    let versions = found.map_err(Status::unavailable)?.and_then(|group| group.versions);
    Ok(versions.into_iter().flatten().map(|it| it.version).collect())
}

#[derive(Deserialize)]
struct Group {
    versions: Option<Vec<GroupVersion>>,
}

#[derive(Deserialize)]
struct GroupVersion {
    version: String,
}

#[derive(Deserialize)]
struct ApiService {
    spec: ApiServiceSpec,
}

#[derive(Deserialize)]
struct ApiServiceSpec {
    service: Option<IgnoredAny>,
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
    conversion: Option<Conversion>,
}

#[derive(Deserialize)]
struct Conversion {
    strategy: String,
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
