//! Teams to test with, and the waits and checks that tests of tenants and of faults share.

use std::{fmt::Debug, ops::RangeBounds, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use testbed::{Account, Client, ControlPlane, Grant, Next, Output, Proxy, Reply, Rule, Watch, eventually, unique};

pub const CONFIG_MAPS: &str = "/api/v1/configmaps";
pub const SECRETS: &str = "/api/v1/secrets";

/// A namespace with a ConfigMap `first`, and an account that may read and create its ConfigMaps and Secrets.
pub struct Team {
    pub namespace: String,
    pub account: Account,
    pub grant: Grant,
}

impl Team {
    pub async fn onboard(cluster: &ControlPlane) -> Result<Self> {
        let namespace = cluster.namespace("team").await?;
        let account = cluster.service_account(&namespace, "robot").await?;
        let grant = cluster.grant(&account, Some(&namespace), &[Self::rule()]).await?;
        cluster.config_map(&namespace, "first").await?;
        Ok(Self { namespace, account, grant })
    }

    pub async fn pair(cluster: &ControlPlane) -> Result<(Self, Self)> {
        tokio::try_join!(Self::onboard(cluster), Self::onboard(cluster))
    }

    pub fn rule() -> Rule {
        Rule::new(&["get", "list", "watch", "create"], &["configmaps", "secrets"])
    }

    pub fn client(&self, proxy: &Proxy) -> Client {
        proxy.client(&self.account.token)
    }

    pub fn config_maps(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps", self.namespace)
    }

    pub fn secrets(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets", self.namespace)
    }

    /// An entry of the config's `tenants`, named after the namespace, with these further keys.
    pub fn entry(&self, mut settings: Value) -> Value {
        settings["name"] = json!(self.namespace);
        settings["match"] = json!({"users": [self.account.user_name()]});
        settings
    }

    /// Writes a ConfigMap, and expects it as the watch's next change.
    pub async fn expect_delivery(&self, cluster: &ControlPlane, watch: &mut Watch) -> Result<()> {
        let name = unique("note");
        cluster.config_map(&self.namespace, &name).await?;
        expect_added(watch, &name).await
    }
}

/// A type of one test's own, so that its large objects reach no other test's proxy.
pub struct Bulk {
    pub resource: String,
    group: String,
}

impl Bulk {
    pub async fn define(cluster: &ControlPlane, readers: &[&Team]) -> Result<Self> {
        let group = format!("{}.example.com", unique("bulk"));
        let resource = format!("blobs.{group}");
        cluster.simple_crd(&group, "Blob", true).await?;
        for team in readers {
            cluster.grant(&team.account, Some(&team.namespace), &[Rule::read(&[&resource])]).await?;
        }
        Ok(Self { resource, group })
    }

    pub fn everywhere(&self) -> String {
        format!("/apis/{}/v1/blobs", self.group)
    }

    pub fn of(&self, team: &Team) -> String {
        format!("/apis/{}/v1/namespaces/{}/blobs", self.group, team.namespace)
    }

    pub async fn fill(&self, cluster: &ControlPlane, team: &Team, count: usize, bytes: usize) -> Result<()> {
        let (collection, version, data) = (self.of(team), format!("{}/v1", self.group), "x".repeat(bytes));
        // Built as text, since serializing megabytes is slow in a debug build.
        let create = async |_| {
            let name = unique("blob");
            let blob =
                format!(r#"{{"apiVersion":"{version}","kind":"Blob","metadata":{{"name":"{name}"}},"data":"{data}"}}"#);
            let request = cluster.admin().request(http::Method::POST, &collection);
            request.body("application/json", blob).send().await?.ok().map(drop)
        };
        stream::iter(0..count).map(create).buffer_unordered(8).try_collect().await
    }
}

/// Runs the binary to its end.
pub async fn tenantmux(arguments: &[&str]) -> Result<Output> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tenantmux"));
    command.env_clear().args(arguments);
    let output = tokio::task::spawn_blocking(move || command.output()).await??;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    Ok(Output { status: output.status, stdout, stderr })
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn revision(object: &Value) -> Result<u64> {
    text(&object["metadata"]["resourceVersion"]).parse().with_context(|| format!("no resourceVersion in {object:.200}"))
}

/// The distinct values of one field of the items' metadata.
pub fn listed(list: &Value, field: &str) -> Vec<String> {
    let items = list["items"].as_array().into_iter().flatten();
    let mut values: Vec<_> = items.map(|item| text(&item["metadata"][field]).to_owned()).collect();
    values.dedup();
    values
}

pub async fn namespaces_seen(client: &Client) -> Result<Vec<String>> {
    Ok(listed(&client.get(CONFIG_MAPS).json().await?, "namespace"))
}

pub async fn resume(client: &Client, collection: &str, from: u64) -> Result<Watch> {
    client.watch(&format!("{collection}?watch=1&allowWatchBookmarks=true&resourceVersion={from}")).await
}

/// Lists and then watches, as an informer does.
pub async fn follow(client: &Client, collection: &str) -> Result<Watch> {
    resume(client, collection, revision(&client.get(collection).json().await?)?).await
}

pub async fn expect_added(watch: &mut Watch, name: &str) -> Result<()> {
    let event = watch.change().await?;
    ensure!((&*event.kind, event.name()) == ("ADDED", name), "expected {name} to be added, got {event:?}");
    Ok(())
}

/// Expects no change before the watch ends properly, with this error event or with none.
pub async fn expect_end(watch: Watch, error: Option<u64>) -> Result<()> {
    let (events, ending) = watch.finish().await?;
    let changes: Vec<_> = events.iter().filter(|event| event.kind != "BOOKMARK").collect();
    let codes: Vec<_> = changes.iter().map(|event| event.error_code()).collect();
    ensure!(codes == Vec::from_iter(error.map(Some)) && ending == Next::Eof, "got {changes:?}, then {ending:?}");
    Ok(())
}

/// Expects a Status that asks the client to come back, and whose message holds `words`.
pub fn expect_retry(reply: &Reply, code: u16, words: &str) -> Result<()> {
    ensure!(reply.status == code && reply.header("retry-after").is_some(), "expected {code} and Retry-After: {reply}");
    let status = reply.json()?;
    ensure!(status["code"] == code && text(&status["message"]).contains(words), "expected {words:?}: {reply}");
    Ok(())
}

pub async fn metric(proxy: &Proxy, name: &str, labels: &[(&str, &str)]) -> Result<i64> {
    Ok(proxy.metrics().await?.count(&format!("tenantmux_{name}"), labels))
}

pub async fn await_metric(
    proxy: &Proxy,
    name: &str,
    labels: &[(&str, &str)],
    wanted: impl RangeBounds<i64> + Debug,
) -> Result<()> {
    eventually(&format!("{name} {labels:?} to be in {wanted:?}"), || async {
        let value = metric(proxy, name, labels).await?;
        ensure!(wanted.contains(&value), "it is {value}");
        Ok(())
    })
    .await
}

pub async fn await_endings(proxy: &Proxy, reason: &str, count: i64) -> Result<()> {
    await_metric(proxy, "watch_ends_total", &[("reason", reason)], count..=count).await
}

/// The status page's entry for a feed.
pub async fn feed(proxy: &Proxy, resource: &str) -> Result<Option<Value>> {
    let status = proxy.status().await?;
    Ok(status["feeds"].as_array().into_iter().flatten().find(|feed| feed["resource"] == resource).cloned())
}

/// Makes a change to files, and waits for the proxy's reload of `what` to have this `result`.
pub async fn reloading(proxy: &Proxy, what: &str, result: &str, change: impl FnOnce() -> Result<()>) -> Result<()> {
    let labels = [("what", what), ("result", result)];
    let before = metric(proxy, "reloads_total", &labels).await?;
    change()?;
    await_metric(proxy, "reloads_total", &labels, before + 1..).await
}

pub async fn reconfigure(proxy: &Proxy, config: &Value) -> Result<()> {
    reloading(proxy, "config", "ok", || proxy.write_config(&config.to_string())).await
}

/// Moves the cluster's revision with a write that no test watches, and returns the new one.
pub async fn move_revision(cluster: &ControlPlane) -> Result<u64> {
    let lease = json!({"metadata": {"name": unique("tick")}});
    revision(&cluster.create("/apis/coordination.k8s.io/v1/namespaces/tenantmux/leases", &lease).await?)
}

/// Runs `work` in a cluster whose revision keeps moving, as a real one's does.
pub async fn in_busy_cluster<T>(cluster: &ControlPlane, work: impl Future<Output = Result<T>>) -> Result<T> {
    let writes = async {
        loop {
            move_revision(cluster).await?;
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    };
    tokio::select! {
        outcome = Box::pin(work) => outcome,
        failure = Box::pin(writes) => failure,
    }
}

/// Who the API server takes the client for.
pub async fn who_am_i(client: &Client) -> Result<Value> {
    let review = client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({}));
    Ok(review.json().await?["status"]["userInfo"].take())
}

pub async fn await_status(client: &Client, target: &str, code: u16) -> Result<Reply> {
    eventually(&format!("{target} to answer {code}"), || async {
        let reply = client.get(target).send().await?;
        ensure!(reply.status == code, "{reply}");
        Ok(reply)
    })
    .await
}
