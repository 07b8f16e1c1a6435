//! What one caller, or one unusual write, must not be able to do to the rest.

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use testbed::{Account, ControlPlane, Rule, eventually};

use crate::proxy;

async fn reader(cluster: &ControlPlane, resource: &str) -> Result<Account> {
    let account = cluster.service_account(&cluster.namespace("hardening").await?, "reader").await?;
    cluster.grant(&account, Some(&account.namespace), &[Rule::read(&[resource])]).await?;
    Ok(account)
}

fn names(list: &Value) -> Vec<&str> {
    list["items"].as_array().into_iter().flatten().filter_map(|item| item["metadata"]["name"].as_str()).collect()
}

#[tokio::test]
async fn events_that_expire_in_one_revision_are_all_deleted() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let Account { namespace, token, .. } = reader(cluster, "events").await?;
    for name in ["a", "b", "c"] {
        let event = json!({"metadata": {"name": name}, "involvedObject": {"namespace": namespace}});
        cluster.create(&format!("/api/v1/namespaces/{namespace}/events"), &event).await?;
    }
    let proxy = proxy().start(cluster).await?;
    let client = proxy.client(&token);
    let mut watch = client.watch("/api/v1/events?watch=1").await?;
    for _ in 0..3 {
        assert_eq!(watch.change().await?.kind, "ADDED");
    }

    // One transaction, as when their shared lease runs out.
    let key = |end: char| STANDARD.encode(format!("/registry/events/{namespace}{end}"));
    cluster.etcd_call("/v3/kv/deleterange", &json!({"key": key('/'), "range_end": key('0')})).await?.ok()?;
    let mut revisions = Vec::new();
    for name in ["a", "b", "c"] {
        let event = watch.change().await?;
        assert_eq!((&*event.kind, event.name()), ("DELETED", name));
        revisions.push(event.resource_version().to_owned());
    }
    assert!(revisions.iter().all(|revision| *revision == revisions[0]), "{revisions:?}");
    eventually("the cached list is empty", || async {
        let reply = client.get("/api/v1/events?resourceVersion=0").send().await?.ok()?;
        ensure!(reply.header("x-tenantmux-source") == Some("memory") && names(&reply.json()?).is_empty());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_selector_of_many_terms_is_left_to_the_server() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let Account { namespace, token, .. } = reader(cluster, "configmaps").await?;
    let labels: serde_json::Map<_, _> = (0..200).map(|index| (format!("l{index}"), json!(index.to_string()))).collect();
    let own = format!("/api/v1/namespaces/{namespace}/configmaps");
    cluster.create(&own, &json!({"metadata": {"name": "labelled", "labels": labels}})).await?;
    cluster.config_map(&namespace, "bare").await?;
    let proxy = proxy().start(cluster).await?;
    let client = proxy.client(&token);
    let selector =
        |terms: usize| (0..terms).map(|index| format!("l{0}%3D{0}", index * 6)).collect::<Vec<_>>().join(",");

    for (terms, source) in [(32, "memory"), (33, "upstream")] {
        let reply = client.get(&format!("/api/v1/configmaps?resourceVersion=0&labelSelector={}", selector(terms)));
        let reply = reply.send().await?.ok()?;
        assert_eq!((reply.header("x-tenantmux-source"), names(&reply.json()?)), (Some(source), vec!["labelled"]));
    }
    let mut exact = client.watch(&format!("{own}?watch=1&labelSelector={}", selector(33))).await?;
    assert_eq!((exact.header("x-tenantmux-source").is_none(), exact.change().await?.name()), (true, "labelled"));
    let merged = client.get(&format!("/api/v1/configmaps?watch=1&labelSelector={}", selector(33))).send().await?;
    assert_eq!(merged.status, 400);
    assert!(merged.text().contains("at most 32 terms"), "{}", merged.text());
    Ok(())
}

#[tokio::test]
async fn a_huge_name_is_never_reviewed_or_remembered() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let account = reader(cluster, "configmaps").await?;
    let proxy = proxy().start(cluster).await?;
    let (client, name) = (proxy.client(&account.token), "n".repeat(5000));

    let list = client.get(&format!("/api/v1/configmaps?fieldSelector=metadata.name%3D{name}")).send().await?;
    assert_eq!(list.status, 403);
    let review = json!({"spec": {"resourceAttributes": {"verb": "list", "resource": "configmaps", "name": name}}});
    let review = client.post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review).json().await?;
    assert_eq!(review["status"]["allowed"], false);
    assert_eq!(proxy.metrics().await?.count("tenantmux_access_reviews_total", &[]), 0);
    Ok(())
}

#[tokio::test]
async fn a_dry_runs_body_counts_against_its_tenant() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let account = reader(cluster, "configmaps").await?;
    let proxy = proxy().config("defaults: {limits: {bufferedBytes: 16Ki}}\n").start(cluster).await?;
    let target = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles?dryRun=All", account.namespace);
    for (length, status) in [(1000, 403), (20_000, 429)] {
        let role = json!({"metadata": {"name": "n".repeat(length)}});
        assert_eq!(proxy.client(&account.token).post(&target, &role).send().await?.status, status);
    }
    Ok(())
}

#[tokio::test]
async fn a_connection_that_never_authenticates_is_closed() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let account = reader(cluster, "configmaps").await?;
    let proxy = proxy().flags(["--handshake-timeout", "5s"]).start(cluster).await?;
    let (tenant, stranger) = (proxy.client(&account.token), proxy.endpoint().anonymous());
    assert_eq!(tenant.get("/version").send().await?.status, 200);
    assert_eq!(stranger.get("/version").send().await?.status, 200);
    let connections = async || anyhow::Ok(proxy.metrics().await?.count("tenantmux_connections", &[]));
    assert_eq!(connections().await?, 2);
    eventually("only the tenant's connection is left", || async {
        ensure!(connections().await? == 1);
        Ok(())
    })
    .await
}
