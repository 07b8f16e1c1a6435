//! Two tenants with a namespace each, and the checks that the protocol's tests share.

mod interceptor;
mod server;

use anyhow::{Context, Result, ensure};
pub use interceptor::{Flow, Interceptor, Verdict};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
pub use server::{Answer, Server, json_reply};
use testbed::{Account, Client, ControlPlane, Grant, Next, Proxy, Reply, Rule, Watch, eventually, unique};

pub const CONFIG_MAPS: &str = "/api/v1/configmaps";
pub const SOURCE: &str = "x-tenantmux-source";
pub const SCOPE: &str = "x-tenantmux-scope";
pub const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

/// Alice may read ConfigMaps in `a`, and Bob in `b`. Each namespace holds one, named `of-a` or `of-b`.
pub struct Scene {
    pub cluster: &'static ControlPlane,
    pub a: String,
    pub b: String,
    pub alice: Account,
    pub bob: Account,
    pub alices_grant: Grant,
}

impl Scene {
    pub async fn new() -> Result<Self> {
        let cluster = ControlPlane::shared().await?;
        let (a, b) = (cluster.namespace("a").await?, cluster.namespace("b").await?);
        let (alice, bob) = (cluster.service_account(&a, "alice").await?, cluster.service_account(&b, "bob").await?);
        let alices_grant = cluster.grant(&alice, Some(&a), &[Rule::read(&["configmaps"])]).await?;
        cluster.grant(&bob, Some(&b), &[Rule::read(&["configmaps"])]).await?;
        cluster.config_map(&a, "of-a").await?;
        cluster.config_map(&b, "of-b").await?;
        Ok(Self { cluster, a, b, alice, bob, alices_grant })
    }

    pub async fn proxy(&self) -> Result<Proxy> {
        crate::proxy().start(self.cluster).await
    }

    /// Lets Alice read `resources` in `namespace`.
    pub async fn let_alice_read(&self, namespace: &str, resources: &[&str]) -> Result<Grant> {
        self.cluster.grant(&self.alice, Some(namespace), &[Rule::read(resources)]).await
    }

    /// A namespaced type that no other test touches, and that Alice may read in `a`.
    pub async fn widgets(&self) -> Result<Widgets> {
        let group = format!("{}.example.com", unique("group"));
        self.cluster.simple_crd(&group, "Widget", true).await?;
        self.let_alice_read(&self.a, &[&format!("widgets.{group}")]).await?;
        Ok(Widgets { cluster: self.cluster, group })
    }

    /// Moves the cluster's revision without touching a ConfigMap, and returns the new one.
    pub async fn tick(&self) -> Result<u64> {
        let secrets = format!("/api/v1/namespaces/{}/secrets", self.b);
        revision(&self.cluster.create(&secrets, &json!({"metadata": {"name": unique("tick")}})).await?)
    }

    /// Returns once `proxy` has applied every RBAC change so far, by making one more of each type.
    pub async fn rbac_reaches(&self, proxy: &Proxy) -> Result<()> {
        rbac_reaches(self.cluster, proxy).await
    }
}

pub async fn rbac_reaches(cluster: &ControlPlane, proxy: &Proxy) -> Result<()> {
    let (user, admin) = (unique("marker"), proxy.client(cluster.admin_token()));
    for (namespace, resource) in [(Some("default"), "roles"), (None, "rolebindings")] {
        let rule = Rule::read(&[&format!("{resource}.rbac.authorization.k8s.io")]);
        cluster.grant(testbed::Subject::User(user.clone()), namespace, &[rule]).await?;
        let target = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/default/{resource}?resourceVersion=0");
        eventually("RBAC to reach the proxy", || async {
            let reply = admin.get(&target).header("impersonate-user", &user).send().await?;
            reply.header(SOURCE).map(drop).context("still forwarded")
        })
        .await?;
    }
    Ok(())
}

pub struct Widgets {
    cluster: &'static ControlPlane,
    pub group: String,
}

impl Widgets {
    pub fn all(&self) -> String {
        format!("/apis/{}/v1/widgets", self.group)
    }

    pub fn within(&self, namespace: &str) -> String {
        format!("/apis/{}/v1/namespaces/{namespace}/widgets", self.group)
    }

    pub fn definition(&self) -> String {
        format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.{}", self.group)
    }

    pub async fn create(&self, namespace: &str, name: &str) -> Result<Value> {
        let widget = json!({"apiVersion": format!("{}/v1", self.group), "kind": "Widget", "metadata": {"name": name}});
        self.cluster.create(&self.within(namespace), &widget).await
    }
}

pub fn config_maps(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/configmaps")
}

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

pub fn elements(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// The names of a list's items or a Table's rows.
pub fn names(list: &Value) -> Vec<String> {
    let objects = elements(&list["items"]).iter().chain(elements(&list["rows"]).iter().map(|row| &row["object"]));
    objects.map(|object| object["metadata"]["name"].as_str().unwrap_or_default().to_owned()).collect()
}

pub fn revision(object: &Value) -> Result<u64> {
    Ok(object["metadata"]["resourceVersion"].as_str().with_context(|| format!("no revision in {object}"))?.parse()?)
}

/// Opens a watch of `collection` for what follows `revision`.
pub async fn resume(client: &Client, collection: &str, revision: u64) -> Result<Watch> {
    client.watch(&format!("{collection}?watch=1&allowWatchBookmarks=true&resourceVersion={revision}")).await
}

/// Starts as an informer does. Returns the listed names.
pub async fn list_and_watch(client: &Client, collection: &str) -> Result<(Vec<String>, Watch)> {
    let list = client.get(&format!("{collection}?resourceVersion=0")).json().await?;
    Ok((names(&list), resume(client, collection, revision(&list)?).await?))
}

/// Opens a streaming list, and reads it up to its closing bookmark. Returns the names in it.
pub async fn stream_list(client: &Client, collection: &str) -> Result<(Vec<String>, Watch)> {
    let query = "watch=1&allowWatchBookmarks=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan";
    let joint = if collection.contains('?') { '&' } else { '?' };
    let mut watch = client.watch(&format!("{collection}{joint}{query}")).await?;
    let mut names = Vec::new();
    loop {
        let event = watch.event().await?;
        if event.object["metadata"]["annotations"]["k8s.io/initial-events-end"] == "true" {
            return Ok((names, watch));
        }
        ensure!(event.kind == "ADDED", "among the initial events: {event:?}");
        names.push(event.name().to_owned());
    }
}

/// The watch must bring no further change, then a 410, then a clean end.
pub async fn expect_expiry(watch: Watch) -> Result<()> {
    let (mut events, ending) = watch.finish().await?;
    events.retain(|event| event.kind != "BOOKMARK");
    let expired = matches!(&*events, [only] if only.error_code() == Some(410) && only.object["reason"] == "Expired");
    ensure!(expired && ending == Next::Eof, "expected a lone 410, got {events:?} and {ending:?}");
    Ok(())
}

/// The reply must be a failure with this code, in the HTTP status and in a Status body. Returns its message.
pub fn expect_status(reply: &Reply, code: u16) -> Result<String> {
    ensure!(reply.status == code, "expected {code}, got {reply}");
    let status = reply.json()?;
    let well_formed = status["kind"] == "Status" && status["apiVersion"] == "v1" && status["status"] == "Failure";
    ensure!(well_formed && status["code"] == code, "not a Status with code {code}: {reply}");
    ensure!(reply.header("content-type") == Some("application/json"), "a Status as {:?}", reply.headers);
    Ok(status["message"].as_str().context("the Status has no message")?.to_owned())
}
