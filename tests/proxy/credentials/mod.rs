//! Kubeconfigs, certificates, keys and plugins as operators bring them, and requests that bring none.

mod anonymous;
mod kubeconfigs;
mod plugins;
mod servers;
mod tenants;

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use testbed::{Certificate, ControlPlane, ProxyBuilder};

/// The user to whom `deploy/rbac.yaml` gives the proxy's rights.
pub const PROXY_USER: &str = "system:serviceaccount:tenantmux:tenantmux";

/// A proxy that logs in as the kubeconfig entry `user`.
pub fn proxy_as(cluster: &ControlPlane, user: &Value) -> ProxyBuilder {
    crate::proxy()
        .kubeconfig(&json!({"server": cluster.endpoint().url(), "certificate-authority": cluster.ca_file()}), user)
}

pub fn holder_of(Certificate { cert, key }: &Certificate) -> Value {
    json!({"client-certificate-data": STANDARD.encode(cert), "client-key-data": STANDARD.encode(key)})
}

/// A user whose plugin prints the file `N.json` of the proxy's folder in its Nth run, or else `last.json`.
pub fn plugin_user() -> Value {
    let script = "echo >> runs; cat $(($(wc -l < runs))).json 2> /dev/null || cat last.json";
    let version = "client.authentication.k8s.io/v1";
    json!({"exec": {"apiVersion": version, "interactiveMode": "Never", "command": "sh", "args": ["-c", script]}})
}

pub fn plugin_output(status: &Value) -> String {
    json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}).to_string()
}

/// The proxy must exit, and its last line must hold `words`.
async fn expect_exit(proxy: ProxyBuilder, cluster: &ControlPlane, words: &str) -> Result<()> {
    let proxy = proxy.spawn(cluster).await?;
    let (status, logs) = (proxy.wait_exit().await?, proxy.logs());
    let last = logs.lines().rfind(|line| line.starts_with("error: ")).unwrap_or_default();
    ensure!(status.code() == Some(1) && last.contains(words), "expected {words:?}, got {status}: {logs}");
    Ok(())
}
