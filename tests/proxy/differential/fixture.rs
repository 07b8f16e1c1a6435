//! A cluster that no longer changes, with a proxy that saw its last changes.

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use testbed::{Client, ControlPlane, PROTOBUF, Proxy, Rule, Subject};
use tokio::sync::OnceCell;

use crate::scene::{elements, revision};

/// The tenant's namespaces, in the order of their keys, which is not that of their names.
pub const SHARE: [&str; 3] = ["a-b", "a", "a1"];
const CONFIG: &str = "defaults: {limits: {requestsPerSecond: 100000}}";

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
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<Result<Fixture>> = OnceCell::const_new();
        SHARED.get_or_init(Self::build).await.as_ref().map_err(|error| anyhow!("no fixture: {error:#}"))
    }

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

    async fn build() -> Result<Self> {
        let users = ["reader", "tenant", "viewer", "wider-viewer"].into_iter();
        let builder = users.fold(ControlPlane::builder(), |builder, user| builder.user(user, user, "", &[]));
        let cluster = builder.start().await?;
        let admin = cluster.admin();
        cluster.crd(&widget_definition()).await?;
        cluster.simple_crd("example.com", "Gadget", false).await?;
        for namespace in SHARE.iter().chain(&["a0", "b"]) {
            cluster.create("/api/v1/namespaces", &json!({"metadata": {"name": namespace}})).await?;
        }
        cluster.grant(Subject::User("reader".into()), None, &[Rule::read(&["*.*"])]).await?;
        for namespace in SHARE {
            cluster.grant(Subject::User("tenant".into()), Some(namespace), &[Rule::read(&["*.*"])]).await?;
        }
        let selectors = ["labels:tier=web", "labels:tier=db"];
        for (user, views) in [("viewer", &selectors[..1]), ("wider-viewer", &selectors)] {
            let rule = Rule::new(&["tenantmux:view"], &["nodes", "gadgets.example.com"]).names(views);
            cluster.grant(Subject::User(user.into()), None, &[rule]).await?;
        }
        super::selectors::populate(&cluster).await?;
        super::built_in::populate(&cluster).await?;
        let proxy = crate::proxy().config(CONFIG).start(&cluster).await?;
        let accepts = ["application/json".to_owned(), format!("{PROTOBUF},application/json")];
        let all_at = async |reader: Client, revision: u64| {
            let reads = accepts.iter().flat_map(|accept| {
                KINDS.map(|kind| reader.get(&format!("{}?resourceVersion={revision}", kind.path(""))).accept(accept))
            });
            try_join_all(reads.map(async |read| read.send().await?.ok())).await
        };
        all_at(proxy.client("reader"), 0).await?;

        let stored = KINDS.iter().filter(|kind| !kind.api.ends_with("beta1"));
        let places = |kind: &Kind| if kind.namespaced { &["a1", "b", "a", "a0", "a-b"][..] } else { &[""] };
        let collections: Vec<_> = stored.flat_map(|kind| places(kind).iter().map(move |place| (kind, place))).collect();
        let (mut earlier, mut latest) = (0, 0);
        for (kind, place) in &collections {
            for (name, tier) in [("one", "web"), ("two", "db"), ("gone", "web")] {
                earlier =
                    revision(&cluster.create(&kind.path(place), &object(kind.resource, place, name, tier)).await?)?;
            }
        }
        for (kind, place) in &collections {
            let path = kind.path(place);
            for (name, tier) in [("one", "db"), ("two", "web")] {
                admin.patch(&format!("{path}/{name}"), &json!({"metadata": {"labels": {"tier": tier}}})).json().await?;
            }
            admin.delete(&format!("{path}/gone")).json().await?;
            latest = revision(&cluster.create(&path, &object(kind.resource, place, "new", "web")).await?)?;
        }
        // Brings every cache of both sides up to date, so that reads of any state agree too.
        tokio::try_join!(all_at(cluster.client("reader"), latest), all_at(proxy.client("reader"), latest))?;
        Ok(Self { proxy, cluster, earlier, latest })
    }
}

fn widget_definition() -> Value {
    let typed = |kind| json!({"type": kind});
    let spec = json!({"color": typed("string"), "size": typed("integer"), "shiny": typed("boolean")});
    let spec = json!({"type": "object", "properties": spec});
    let version = |name: &str, fields: &[&str]| {
        // The server refuses different selectable fields for versions whose schemas are the same.
        let schema = json!({"description": name, "type": "object", "properties": {"spec": spec}});
        json!({
            "name": name, "served": true, "storage": name == "v1", "deprecated": name != "v1",
            "schema": {"openAPIV3Schema": schema},
            "selectableFields": fields.iter().map(|field| json!({"jsonPath": field})).collect::<Value>(),
            "additionalPrinterColumns": [
                {"name": "Color", "type": "string", "jsonPath": ".spec.color"},
                {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
            ],
        })
    };
    json!({
        "metadata": {"name": "widgets.example.com"},
        "spec": {
            "group": "example.com", "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets", "listKind": "WidgetCollection"},
            "versions": [version("v1", &[".spec.color", ".spec.size", ".spec.shiny"]), version("v1beta1", &[".spec.color"])],
        },
    })
}

pub fn pod_spec() -> Value {
    json!({"containers": [{"name": "main", "image": "none"}]})
}

fn object(resource: &str, namespace: &str, name: &str, tier: &str) -> Value {
    let mut object = match resource {
        "configmaps" => json!({"data": {"text": "<a & b> \"quoted\" \u{2028} é\n"}}),
        "pods" => json!({"spec": pod_spec()}),
        "widgets" => json!({"apiVersion": "example.com/v1", "kind": "Widget", "spec": {"color": "red"}}),
        "gadgets" => json!({"apiVersion": "example.com/v1", "kind": "Gadget", "Early": 1e21, "large": i64::MAX}),
        "deployments" => json!({"spec": {
            "selector": {"matchLabels": {"app": "x"}},
            "template": {"metadata": {"labels": {"app": "x"}}, "spec": pod_spec()},
        }}),
        "events" => json!({"involvedObject": {"kind": "Pod", "namespace": namespace, "name": name}}),
        _ => json!({}),
    };
    object["metadata"] = json!({"name": name, "labels": {"tier": tier}});
    object
}
