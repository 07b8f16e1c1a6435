//! A cluster that no longer changes, with a proxy that saw its last changes.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Client, ControlPlane, Proxy};

use crate::scene::elements;

/// The tenant's namespaces, in the order of their keys, which is not that of their names.
pub const SHARE: [&str; 3] = ["a-b", "a", "a1"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    pub api: &'static str,
    pub resource: &'static str,
    pub namespaced: bool,
}

impl Kind {
    const fn namespaced(api: &'static str, resource: &'static str) -> Self {
        Self { api, resource, namespaced: true }
    }

    pub fn is_built_in(self) -> bool {
        !self.api.contains("example.com")
    }

    pub fn path(self, namespace: &str) -> String {
        let Self { api, resource, namespaced } = self;
        if namespaced && !namespace.is_empty() {
            format!("{api}/namespaces/{namespace}/{resource}")
        } else {
            format!("{api}/{resource}")
        }
    }
}

pub const CONFIG_MAPS: Kind = Kind::namespaced("/api/v1", "configmaps");
pub const PODS: Kind = Kind::namespaced("/api/v1", "pods");
pub const WIDGETS: Kind = Kind::namespaced("/apis/example.com/v1", "widgets");
pub const KINDS: [Kind; 9] = [
    CONFIG_MAPS,
    PODS,
    WIDGETS,
    // A deprecated version, which carries a warning and has other selectable fields.
    Kind::namespaced("/apis/example.com/v1beta1", "widgets"),
    Kind::namespaced("/apis/apps/v1", "deployments"),
    Kind::namespaced("/api/v1", "events"),
    Kind::namespaced("/apis/rbac.authorization.k8s.io/v1", "roles"),
    Kind { api: "/api/v1", resource: "nodes", namespaced: false },
    Kind { api: "/apis/example.com/v1", resource: "gadgets", namespaced: false },
];

/// Who reads, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// A reader of everything, cluster-wide.
    Whole,
    /// The tenant, in `a`.
    Namespace,
    /// The tenant, cluster-wide.
    Merged,
    /// The holder of a view of a cluster-scoped type, by one selector.
    OneSelector,
    /// The same by two, between which objects move.
    TwoSelectors,
}

impl View {
    pub fn of(kind: Kind) -> &'static [Self] {
        if kind.namespaced {
            &[Self::Whole, Self::Namespace, Self::Merged]
        } else {
            &[Self::Whole, Self::OneSelector, Self::TwoSelectors]
        }
    }

    /// Whether the server would refuse its reads.
    pub fn is_merged(self) -> bool {
        !matches!(self, Self::Whole | Self::Namespace)
    }

    /// The query with which a reader of everything gets the same from the server.
    pub fn for_server(self, query: &str) -> String {
        let selector = match self {
            Self::OneSelector => "labelSelector=tier%3Dweb",
            Self::TwoSelectors => "labelSelector=tier+in+(db,web)",
            _ => return query.to_owned(),
        };
        match query.split_once("labelSelector=") {
            Some((before, own)) => format!("{before}{selector},{own}"),
            None => format!("{query}&{selector}"),
        }
    }

    pub fn namespace(self) -> &'static str {
        if self == Self::Namespace { "a" } else { "" }
    }

    /// The namespaces whose direct reads make up this view.
    pub fn parts(self) -> Vec<&'static str> {
        if self == Self::Merged { SHARE.to_vec() } else { vec![self.namespace()] }
    }
}

pub struct Fixture {
    pub proxy: Proxy,
    pub cluster: ControlPlane,
    /// Before objects were relabelled, deleted and added.
    pub earlier: u64,
    pub latest: u64,
}

/// Clients of the server and of the proxy.
pub struct Pair {
    server: Client,
    proxy: Client,
}

impl Pair {
    pub fn viewing(&self, view: View) -> (Client, Client) {
        let (direct, proxied) = match view {
            View::Whole => ("reader", "reader"),
            View::Namespace | View::Merged => ("tenant", "tenant"),
            View::OneSelector => ("reader", "viewer"),
            View::TwoSelectors => ("reader", "wider-viewer"),
        };
        (self.server.with_token(direct), self.proxy.with_token(proxied))
    }
}

impl Fixture {
    pub fn pair(&self) -> Pair {
        Pair { server: self.cluster.endpoint().anonymous(), proxy: self.proxy.endpoint().anonymous() }
    }

    pub async fn watchable_collections(&self) -> Result<Vec<String>> {
        let discovery = "application/json;as=APIGroupDiscoveryList;v=v2;g=apidiscovery.k8s.io";
        let mut collections = Vec::new();
        for root in ["/api", "/apis"] {
            for group in elements(&self.cluster.admin().get(root).accept(discovery).json().await?["items"]) {
                for version in elements(&group["versions"]) {
                    let watchable = elements(&version["resources"])
                        .iter()
                        .filter(|it| elements(&it["verbs"]).contains(&"watch".into()));
                    collections.extend(watchable.map(|resource| {
                        let parts = [&group["metadata"]["name"], &version["version"], &resource["resource"]];
                        parts
                            .into_iter()
                            .filter_map(Value::as_str)
                            .fold(root.to_owned(), |path, part| path + "/" + part)
                    }));
                }
            }
        }
        Ok(collections)
    }
}

pub fn pod_spec() -> Value {
    json!({"containers": [{"name": "main", "image": "none"}]})
}
