//! A greedy team and a quiet one that share a type of their own.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Client, ControlPlane, Reply, Watch, unique};

use crate::scene::SOURCE;
use crate::tenants::support::{Bulk, Team, expect_added};

pub struct Blobs {
    pub cluster: &'static ControlPlane,
    pub greedy: Team,
    pub quiet: Team,
    pub bulk: Bulk,
}

impl Blobs {
    pub async fn new() -> Result<Self> {
        let cluster = ControlPlane::shared().await?;
        let (greedy, quiet) = Team::pair(cluster).await?;
        let bulk = Bulk::define(cluster, &[&greedy, &quiet]).await?;
        Ok(Self { cluster, greedy, quiet, bulk })
    }

    /// Creates a small Blob in the team's namespace.
    pub async fn create(&self, team: &Team, name: &str, labels: Value) -> Result<Value> {
        let version = format!("{}/v1", self.bulk.resource.trim_start_matches("blobs."));
        let blob = json!({"apiVersion": version, "kind": "Blob", "metadata": {"name": name, "labels": labels}});
        self.cluster.create(&self.bulk.of(team), &blob).await
    }

    pub async fn patch(&self, team: &Team, name: &str, patch: &Value) -> Result<Value> {
        self.cluster.admin().patch(&format!("{}/{name}", self.bulk.of(team)), patch).json().await
    }

    pub async fn label(&self, team: &Team, name: &str, labels: Value) -> Result<Value> {
        self.patch(team, name, &json!({"metadata": {"labels": labels}})).await
    }

    /// Creates a Blob, and expects it as the watch's next change.
    pub async fn expect_delivery(&self, team: &Team, watch: &mut Watch) -> Result<()> {
        let name = unique("note");
        self.create(team, &name, json!({})).await?;
        expect_added(watch, &name).await
    }
}

/// Lists at any revision, which starts a feed, and expects the answer to come from `source`.
pub async fn list_from(source: &str, client: &Client, collection: &str) -> Result<Reply> {
    let reply = client.get(&format!("{collection}?resourceVersion=0")).send().await?.ok()?;
    anyhow::ensure!(reply.header(SOURCE) == Some(source), "{collection} came from {:?}", reply.header(SOURCE));
    Ok(reply)
}

/// The next change's kind and name, as in `ADDED first`.
pub async fn next_change(watch: &mut Watch) -> Result<String> {
    let event = watch.change().await?;
    anyhow::ensure!(event.kind != "ERROR", "the watch failed: {}", event.object);
    Ok(format!("{} {}", event.kind, event.name()))
}
