//! Reading the cluster as its administrator. A part of an answer is never taken for the whole.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use http::{Request, StatusCode, header};
use kube_client::Client;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    api::{RequestInfo, TypeKey, escape},
    cli::{
        client::{self, Refusal},
        discovery::{self, ServedType},
    },
    kubeconfig::Profile,
    upstream::JSON,
};

const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const PAGE: usize = 500;

pub struct Cluster {
    client: Client,
    server: String,
}

/// What is not named here is skipped unread, however deep it is.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub creation_timestamp: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owner_references: Vec<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub name: String,
}

#[derive(Deserialize)]
pub struct Object<Spec> {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: Spec,
}

/// A ConfigMap or a Secret.
#[derive(Deserialize)]
pub struct Data<Text> {
    pub metadata: Metadata,
    #[serde(default = "BTreeMap::new")]
    pub data: BTreeMap<String, Text>,
}

pub type Secret = Data<k8s_openapi::ByteString>;

impl Secret {
    /// Empty if there is no such key.
    pub fn text(&self, key: &str) -> String {
        self.data.get(key).map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned()).unwrap_or_default()
    }
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct PageMetadata {
    #[serde(default, rename = "continue")]
    next: String,
}

pub fn core(resource: &str) -> TypeKey {
    TypeKey::new("", "v1", resource)
}

impl Cluster {
    pub fn connect(profile: Profile) -> anyhow::Result<Self> {
        let server = client::server_of(&profile);
        Ok(Self { client: client::connect(profile)?, server })
    }

    pub async fn types(&self) -> anyhow::Result<Vec<ServedType>> {
        discovery::served_types(&self.client).await.context("reading the cluster's types")
    }

    /// The objects with these `labels` in `namespace`. Either may be empty, for all.
    pub async fn list<T: DeserializeOwned>(
        &self,
        kind: &TypeKey,
        namespace: &str,
        labels: &str,
    ) -> anyhow::Result<Vec<T>> {
        self.pages(&kind.path(namespace), labels, JSON).await.with_context(|| self.listing(kind))
    }

    pub async fn list_metadata(&self, kind: &TypeKey, namespace: &str, labels: &str) -> anyhow::Result<Vec<Metadata>> {
        let objects = self.pages::<Object<()>>(&kind.path(namespace), labels, METADATA).await;
        Ok(objects.with_context(|| self.listing(kind))?.into_iter().map(|object| object.metadata).collect())
    }

    fn listing(&self, kind: &TypeKey) -> String {
        format!("listing {kind} at {}", self.server)
    }

    async fn pages<T: DeserializeOwned>(&self, path: &str, labels: &str, accept: &str) -> anyhow::Result<Vec<T>> {
        let (mut objects, mut next) = (Vec::new(), String::new());
        loop {
            let target = format!("{path}?limit={PAGE}&labelSelector={}&continue={}", escape(labels), escape(&next));
            let reply = client::get(&self.client, &target, accept).await?;
            ensure!(
                !reply.headers().contains_key("x-tenantmux-scope"),
                "the kubeconfig points at the proxy, which shows it only a share; use an administrator's kubeconfig \
                 for the API server itself"
            );
            let page: Page<T> = client::parse(reply.body())?;
            objects.extend(page.items.into_iter().flatten());
            next = page.metadata.next;
            if next.is_empty() {
                return Ok(objects);
            }
        }
    }

    /// `None` if there is no such object.
    pub async fn get<T: DeserializeOwned>(
        &self,
        kind: &TypeKey,
        namespace: &str,
        name: &str,
    ) -> anyhow::Result<Option<T>> {
        // Tenants choose some of these names, and the server refuses a path with one that no object can have.
        if !RequestInfo::is_object_name(name) {
            return Ok(None);
        }
        let reply = match client::get(&self.client, &format!("{}/{}", kind.path(namespace), escape(name)), JSON).await {
            Err(error) if error.downcast_ref::<Refusal>().is_some_and(|it| it.code == StatusCode::NOT_FOUND) => {
                return Ok(None);
            }
            reply => reply.and_then(|reply| client::parse(reply.body())),
        };
        reply.map(Some).with_context(|| format!("reading {kind} {name:?} in {namespace}"))
    }

    /// The `status` of a review, which the server does not store.
    pub async fn review(&self, path: &str, review: Value) -> anyhow::Result<Value> {
        let request = Request::post(path).header(header::CONTENT_TYPE, JSON).body(review.to_string().into_bytes())?;
        let reply = client::call(&self.client, request).await.context("asking the cluster's authorizers")?;
        Ok(client::parse::<Value>(reply.body())?["status"].take())
    }
}
