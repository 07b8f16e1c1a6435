//! A Helm release of the chart on the shared control plane.

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use testbed::{ControlPlane, Port, Tool, repository, unique};

pub const CHART: &str = "deploy/helm/tenantmux";

pub struct Release {
    pub cluster: &'static ControlPlane,
    /// Of the release, its namespace and its objects.
    pub name: String,
    pub port: Port,
    pub admin_port: Port,
}

impl Release {
    /// Installs into a new namespace, which admits only pods that meet the `restricted` security standard.
    pub async fn install(values: &Value) -> Result<Self> {
        let (cluster, name) = (ControlPlane::shared().await?, unique("tenantmux"));
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        cluster.create("/api/v1/namespaces", &json!({"metadata": {"name": name, "labels": labels}})).await?;
        let release = Self { cluster, name, port: Port::reserve()?, admin_port: Port::reserve()? };
        release.upgrade(values).await?;
        Ok(release)
    }

    /// Only the listening addresses differ from `values`, since the pod has no network of its own.
    pub async fn upgrade(&self, values: &Value) -> Result<()> {
        let (port, admin_port) = (self.port.address().port(), self.admin_port.address().port());
        let listen = format!("--set=listen.address=127.0.0.1,listen.proxyPort={port},listen.adminPort={admin_port}");
        // The API server validates each object anyway, and the OpenAPI document is slow to load.
        let flags = ["--install", "--disable-openapi-validation", "--namespace", &self.name, &listen];
        helm(self.cluster, "upgrade", &self.name, values).args(flags).run().await.map(drop)
    }

    /// An object in the release's namespace. `api` is like `apis/apps/v1`.
    pub async fn get(&self, api: &str, resource: &str, name: &str) -> Result<Value> {
        self.cluster.admin().get(&format!("/{api}/namespaces/{}/{resource}/{name}", self.name)).json().await
    }

    pub async fn deployment(&self) -> Result<Value> {
        self.get("apis/apps/v1", "deployments", &self.name).await
    }

    /// One key of the Secret that holds the serving certificate.
    pub async fn tls_file(&self, key: &str) -> Result<String> {
        decode(&self.get("api/v1", "secrets", &format!("{}-tls", self.name)).await?["data"][key])
    }
}

pub fn helm(cluster: &ControlPlane, command: &str, release: &str, values: &Value) -> Tool {
    let helm = cluster.helm(&cluster.admin_kubeconfig()).args([command, release]).args([repository().join(CHART)]);
    helm.args(["--values", "-"]).stdin(&values.to_string())
}

pub fn decode(data: &Value) -> Result<String> {
    Ok(String::from_utf8(STANDARD.decode(data.as_str().context("no such key in the Secret")?)?)?)
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
