//! Views of cluster-scoped types, which the verb `tenantmux:view` grants.

mod claims;
mod clients;
mod labels;
mod rights;
mod upstream;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Account, Client, ControlPlane, Grant, Rule, unique};

use crate::scene::names;

const VIEW: &str = "tenantmux:view";

/// A cluster-scoped type that no other test touches, and somebody who may not read it yet.
struct Racks {
    cluster: &'static ControlPlane,
    group: String,
    resource: String,
    all: String,
    viewer: Account,
}

impl Racks {
    /// It has `red-1`, `red-2`, `blue-1` and `green-1`, each in the `pool` of its name.
    async fn new(cluster: &'static ControlPlane) -> Result<Self> {
        let group = format!("{}.example.com", unique("group"));
        cluster.simple_crd(&group, "Rack", false).await?;
        let viewer = cluster.service_account(&cluster.namespace("team").await?, "viewer").await?;
        let racks =
            Self { cluster, resource: format!("racks.{group}"), all: format!("/apis/{group}/v1/racks"), group, viewer };
        for name in ["red-1", "red-2", "blue-1", "green-1"] {
            racks.create(name).await?;
        }
        Ok(racks)
    }

    async fn create(&self, name: &str) -> Result<Value> {
        let metadata = json!({"name": name, "labels": {"pool": name.split('-').next()}});
        let rack = json!({"apiVersion": format!("{}/v1", self.group), "kind": "Rack", "metadata": metadata});
        self.cluster.create(&self.all, &rack).await
    }

    fn one(&self, name: &str) -> String {
        format!("{}/{name}", self.all)
    }

    /// Also writes the pool into the object's body.
    async fn move_to(&self, name: &str, pool: &str) -> Result<Value> {
        let patch = json!({"metadata": {"labels": {"pool": pool}}, "note": format!("now in {pool}")});
        self.cluster.admin().patch(&self.one(name), &patch).json().await
    }

    async fn show(&self, views: &[&str]) -> Result<Grant> {
        self.cluster.grant(&self.viewer, None, &[Rule::new(&[VIEW], &[&self.resource]).names(views)]).await
    }
}

async fn listed(client: &Client, target: &str) -> Result<Vec<String>> {
    Ok(names(&client.get(target).json().await?))
}

async fn can_i(client: &Client, verb: &str, resource: &str, name: &str) -> Result<bool> {
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    let request = json!({"verb": verb, "group": group, "resource": resource, "name": name});
    let review = json!({"spec": {"resourceAttributes": request}});
    let review = client.post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review).json().await?;
    Ok(review["status"]["allowed"] == true)
}
