//! What the proxy spares the API server and its audit log.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::{ControlPlane, Proxy, eventually, repository};

use super::support::Scenarios;
use crate::scene::{Interceptor, Verdict};
use crate::tenants::support::{Bulk, CONFIG_MAPS, SECRETS, Team, follow, listed, namespaces_seen, text};

const PROXY: &str = "system:serviceaccount:tenantmux:tenantmux";

#[tokio::test]
async fn where_rbac_is_alone_no_type_takes_a_review() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let teams = Team::pair(cluster).await?;
    // The canary's samples name a namespace.
    let judge = |target: &str, body: &[u8]| {
        if target.ends_with("/subjectaccessreviews") && String::from_utf8_lossy(body).contains(r#""namespace":"""#) {
            Verdict::failure(500, "a type was reviewed")
        } else {
            Verdict::Pass
        }
    };
    let upstream = Interceptor::start(cluster, judge).await?;
    let proxy = upstream.proxy().start(cluster).await?;
    for team in [&teams.0, &teams.1] {
        assert_eq!(namespaces_seen(&team.client(&proxy)).await?, [&*team.namespace]);
        team.client(&proxy).get(SECRETS).json().await?;
    }
    assert_eq!(upstream.seen("selfsubjectrulesreviews").len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_cluster_with_abac_and_the_shipped_audit_policy() -> Result<()> {
    let grant = json!({
        "apiVersion": "abac.authorization.kubernetes.io/v1beta1",
        "kind": "Policy",
        "spec": {"user": "auditor", "namespace": "*", "resource": "configmaps", "readonly": true},
    });
    let cluster = ControlPlane::builder()
        .audit_log()
        .file("audit-policy.yaml", &fs::read_to_string(repository().join("deploy/audit-policy.yaml"))?)
        .file("abac.json", &grant.to_string())
        .flag("--authorization-mode=Node,RBAC,ABAC")
        .flag("--authorization-policy-file={dir}/abac.json")
        .user("auditors-token", "auditor", "1", &[]);
    let cluster = &cluster.start().await?;
    let proxy = &crate::proxy().start(cluster).await?;

    let mut scenarios = Scenarios::default();
    scenarios.run("ABAC", abac_is_honoured(cluster, proxy)).await;
    scenarios.run("the audit policy", only_tenants_are_audited(cluster, proxy)).await;
    scenarios.finish()
}

/// Unlike a webhook, it leaves the proxy's own list of rules complete.
async fn abac_is_honoured(cluster: &ControlPlane, proxy: &Proxy) -> Result<()> {
    let (own, other) = Team::pair(cluster).await?;
    cluster.grant(testbed::Subject::User("auditor".into()), Some(&own.namespace), &[Team::rule()]).await?;
    // Once the proxy knows of this later grant, it has a share to serve in place of the whole.
    let later = Team::onboard(cluster).await?;
    eventually("the last grant", || async { later.client(proxy).get(CONFIG_MAPS).json().await }).await?;
    let seen = listed(&proxy.client("auditors-token").get(CONFIG_MAPS).json().await?, "namespace");
    ensure!(seen.contains(&other.namespace), "only {seen:?}");
    Ok(())
}

async fn only_tenants_are_audited(cluster: &ControlPlane, proxy: &Proxy) -> Result<()> {
    let team = Team::onboard(cluster).await?;
    let (client, custom) = (team.client(proxy), Bulk::define(cluster, &[&team]).await?);
    let blobs = custom.everywhere();
    eventually("a custom resource", || follow(&client, &blobs)).await?;
    team.expect_delivery(cluster, &mut follow(&client, CONFIG_MAPS).await?).await?;

    let key = format!("{}/key", team.secrets());
    client.post(&team.secrets(), &json!({"metadata": {"name": "key"}})).json().await?;
    client.get(&key).json().await?;
    client.patch(&key, &json!({})).send().await?;
    client.get(&format!("/api/v1/namespaces/{}/pods/shell/exec", team.namespace)).send().await?;
    client.delete(&key).send().await?;

    eventually("the tenant's requests, and no others", || async {
        let events = cluster.audit_events(PROXY)?;
        let events: Vec<_> = events.iter().filter(|event| event["user"]["username"] == PROXY).collect();
        let own = events.iter().find(|event| event["impersonatedUser"].is_null());
        ensure!(own.is_none(), "the proxy's own request was logged: {own:?}");
        let teams = events.iter().filter(|event| event["impersonatedUser"]["username"] == team.account.user_name());
        let teams = teams.filter(|event| event["stage"] == "ResponseComplete");
        let mut logged: Vec<_> = teams.map(|it| (text(&it["verb"]), text(&it["objectRef"]["name"]))).collect();
        logged.sort_unstable();
        let wanted = [("create", "key"), ("delete", "key"), ("get", "key"), ("get", "shell"), ("patch", "key")];
        ensure!(logged == wanted, "{logged:?}");
        Ok(())
    })
    .await
}
