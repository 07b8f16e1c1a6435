//! Rows in which the greedy tenant goes for the cache.

use std::time::Duration;

use anyhow::Result;
use http::Method;
use serde_json::json;
use testbed::unique;

use super::gauges::Limits;
use super::requests::{grab, read};
use super::stage::Stage;
use super::trial::{Setting, Trial};
use crate::pacing::bulk;
use crate::usage::MIB;

/// Stores a ConfigMap and a Role with a byte that is not UTF-8.
pub async fn odd_bytes(stage: &Stage<'_>, name: &str) -> Result<()> {
    let trial = Trial::start(stage, name, Setting::DEFAULT).await?;
    let store = async {
        for (collection, version) in
            [(stage.greedy_config_maps(), "v1"), (stage.greedy_rbac("roles"), "rbac.authorization.k8s.io/v1")]
        {
            let entry =
                format!(r#""manager":"odd","operation":"Apply","apiVersion":"{version}","fieldsType":"FieldsV1""#);
            let start = format!(r#"{{"metadata":{{"name":"odd","managedFields":[{{{entry},"fieldsV1":"#);
            stage.write(Method::POST, &collection, [start.as_bytes(), b"{\"f:caf\xE9\":{}}}]}}"].concat()).await?;
        }
        // Longer than `authorization.stalenessBound`, so that a stopped feed shows.
        tokio::time::sleep(Duration::from_secs(stage.lab.size(11, 0))).await;
        Ok(())
    };
    trial.beside_quiet(store).await?;

    let replica = Setting::DEFAULT.proxy(stage).spawn(stage.cluster).await?;
    let ready = tokio::time::timeout(Duration::from_secs(stage.lab.size(10, 3)), replica.wait_ready()).await;
    trial.record("not ready", "new replicas", Some(0.0), if matches!(ready, Ok(Ok(()))) { 0.0 } else { 1.0 });
    stage.clear().await
}

/// Patches a ConfigMap of 1 MB until the default history is full.
pub async fn history(stage: &Stage<'_>, name: &str) -> Result<()> {
    stage.store_large(1).await?;
    let trial = Trial::start(stage, name, Setting::DEFAULT).await?;
    let patch = async {
        for _ in 0..stage.lab.size(13, 2) {
            stage.touch(0).await?;
        }
        Ok(())
    };
    trial.beside_quiet(patch).await?;
    stage.clear().await
}

/// Stores 100 MB under `maxBytes: 16Mi`. Then a new proxy has to load it.
pub async fn bytes(stage: &Stage<'_>, name: &str) -> Result<()> {
    let (objects, max_bytes) = stage.lab.size((100, 16.0 * MIB), (22, 2.0 * MIB));
    let setting = Setting { limits: Limits { max_bytes, ..Limits::DEFAULT }, ..Setting::DEFAULT };
    Trial::start(stage, name, setting).await?.beside_quiet(stage.store_large(objects)).await?;
    Trial::start(stage, &format!("{name}, cold"), setting).await?.beside_quiet(async { Ok(()) }).await?;
    stage.clear().await
}

/// Lists as many types as the default `maxTypes`, before the quiet tenant first asks for its own, and again after.
pub async fn types(stage: &Stage<'_>, name: &str) -> Result<()> {
    // Each version takes a place of its own, and costs the API server far less than a definition does.
    let (definitions, versions) = stage.lab.size((10, 50), (1, 2));
    let group = format!("{}.example.com", unique("greed"));
    let define = async |number: usize| {
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        let version = |at| json!({"name": format!("v{at}"), "served": true, "storage": at == 1, "schema": schema});
        let names = json!({"kind": format!("Thing{number}"), "plural": format!("things{number}")});
        let versions: Vec<_> = (1..=versions).map(version).collect();
        let spec = json!({"group": group, "names": names, "scope": "Namespaced", "versions": versions});
        let metadata = json!({"name": format!("things{number}.{group}"), "labels": {"greed": "yes"}});
        stage.cluster.crd(&json!({"metadata": metadata, "spec": spec})).await
    };
    bulk("defining types", definitions, define).await?;
    let rules = json!([{"apiGroups": [group], "resources": ["*"], "verbs": ["list", "watch"]}]);
    stage.lab.create(&stage.greedy_rbac("roles"), &json!({"metadata": {"name": "greed"}, "rules": rules})).await?;
    stage.bind_greedy_role(&stage.greedy.subject()).await?;

    let trial = Trial::start(stage, name, Setting::DEFAULT).await?;
    let client = trial.client(&stage.greedy);
    let list = async |n: usize| {
        read(&client, &format!("/apis/{group}/v{}/things{}?resourceVersion=0", n % versions + 1, n / versions)).await
    };
    let list_all = async |seconds| grab(definitions * versions, 8, Duration::from_secs(seconds), &list).await.len();
    trial.record("listed by the greedy tenant", "types", None, list_all(120).await as f64);
    trial.beside_quiet(async { Ok(list_all(10).await) }).await?;

    drop(trial);
    let defined = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions?labelSelector=greed";
    stage.lab.admin.delete(defined).send().await?.ok()?;
    stage.clear().await
}
