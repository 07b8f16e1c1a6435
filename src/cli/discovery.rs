//! The resource types that a cluster serves.

use std::collections::HashSet;

use anyhow::Context;
use kube_client::Client;
use serde::Deserialize;

use super::client;
use crate::api::TypeKey;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

/// A type at its preferred version.
pub struct ServedType {
    pub key: TypeKey,
    pub namespaced: bool,
    pub watchable: bool,
    other_names: Vec<String>,
}

impl ServedType {
    /// Whether kubectl would take `wanted` for it: `pods`, `deploy`, `certificate.cert-manager.io`.
    pub fn is_called(&self, wanted: &str) -> bool {
        let wanted = wanted.to_lowercase();
        let (name, group) = wanted.split_once('.').unwrap_or((&wanted, &self.key.group));
        group == self.key.group && (name == self.key.resource || self.other_names.iter().any(|other| other == name))
    }
}

#[derive(Deserialize)]
struct Groups {
    items: Option<Vec<Group>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: Metadata,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    resources: Vec<Resource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Resource {
    #[serde(rename = "resource")]
    plural: String,
    #[serde(rename = "singularResource")]
    singular: String,
    short_names: Vec<String>,
    scope: String,
    verbs: Option<Vec<String>>,
}

/// In the server's order of precedence.
pub async fn served_types(client: &Client) -> anyhow::Result<Vec<ServedType>> {
    let (mut types, mut seen) = (Vec::new(), HashSet::new());
    for root in ["/api", "/apis"] {
        let Groups { items } = client::parse(client::get(client, root, AGGREGATED).await?.body())?;
        for Group { metadata, versions } in items.context("the server has no aggregated discovery")? {
            for Version { version, resources } in versions {
                let unseen = resources.into_iter().filter(|it| seen.insert((metadata.name.clone(), it.plural.clone())));
                types.extend(unseen.map(|resource| ServedType {
                    key: TypeKey::new(&metadata.name, &version, &resource.plural),
                    namespaced: resource.scope == "Namespaced",
                    watchable: resource.verbs.iter().flatten().any(|verb| verb == "watch"),
                    other_names: [resource.short_names, vec![resource.singular]].concat(),
                }));
            }
        }
    }
    Ok(types)
}
