//! Filling the fixture's cluster, once for all tests.

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use testbed::{Client, ControlPlane, PROTOBUF, Rule, Subject};
use tokio::sync::OnceCell;

use super::fixture::{Fixture, KINDS, Kind, SHARE, pod_spec};
use crate::scene::revision;

const CONFIG: &str = "defaults: {limits: {requestsPerSecond: 100000}}";

impl Fixture {
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<Result<Fixture>> = OnceCell::const_new();
        SHARED.get_or_init(Self::build).await.as_ref().map_err(|error| anyhow!("no fixture: {error:#}"))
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
