//! One entry of the config that makes a tenant for each namespace.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::ControlPlane;

use super::support::{
    CONFIG_MAPS, Team, expect_retry, follow, in_busy_cluster, metric, namespaces_seen, reconfigure, resume, revision,
};
use crate::shares::support::{expect_changes, expect_expiry_in_the_end};

fn for_all_robots(mut settings: Value) -> Value {
    settings["name"] = json!("teams");
    settings["match"] = json!({"users": ["system:serviceaccount:*:robot"]});
    settings
}

/// Two teams that may each read both namespaces.
async fn entangled_pair(cluster: &ControlPlane) -> Result<(Team, Team)> {
    let (a, b) = Team::pair(cluster).await?;
    cluster.grant(&a.account, Some(&b.namespace), &[Team::rule()]).await?;
    cluster.grant(&b.account, Some(&a.namespace), &[Team::rule()]).await?;
    Ok((a, b))
}

#[tokio::test]
async fn each_namespace_has_its_own_view_and_limits_under_one_label() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (a, b) = entangled_pair(cluster).await?;
    let entry = for_all_robots(json!({"namespaces": ["{namespace}"], "limits": {"watches": 1}}));
    let proxy = crate::proxy().config(&json!({"tenants": [entry]}).to_string()).start(cluster).await?;
    // The proxy has never heard of this one.
    let late = Team::onboard(cluster).await?;
    crate::scene::rbac_reaches(cluster, &proxy).await?;

    let mut watches = Vec::new();
    for team in [&a, &b, &late] {
        let (client, tenant) = (team.client(&proxy), format!("teams/{}", team.namespace));
        assert_eq!(namespaces_seen(&client).await?, [&*team.namespace]);
        watches.push(follow(&client, CONFIG_MAPS).await?);
        expect_retry(&client.get(&format!("{CONFIG_MAPS}?watch=1")).send().await?, 429, &tenant)?;
        let report = client.get("/tenantmux/v1/explain?resource=configmaps").json().await?;
        assert_eq!((&report["tenant"], &report["access"]["narrowedTo"]), (&json!(tenant), &json!([team.namespace])));
        let status = proxy.status().await?;
        let mut tenants = status["tenants"].as_array().into_iter().flatten();
        assert!(tenants.any(|row| row["name"] == tenant && row["watches"] == 1), "{status}");
    }
    for (team, watch) in [&a, &b, &late].into_iter().zip(&mut watches) {
        team.expect_delivery(cluster, watch).await?;
    }
    assert_eq!(metric(&proxy, "tenant_watches", &[("tenant", "teams")]).await?, 3);
    assert!(!proxy.metrics().await?.text.contains(&a.namespace));
    Ok(())
}

#[tokio::test]
async fn an_account_that_matches_a_pattern_does_not_leave_its_namespaces_entry() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let group = format!("system:serviceaccounts:{}", team.namespace);
    let capped = json!({"name": "capped", "match": {"groups": [group]}, "limits": {"watches": 1}});
    let config = json!({"tenants": [for_all_robots(json!({})), capped]});
    let proxy = crate::proxy().config(&config.to_string()).start(cluster).await?;

    let _watch = follow(&team.client(&proxy), CONFIG_MAPS).await?;
    expect_retry(&team.client(&proxy).get(&format!("{CONFIG_MAPS}?watch=1")).send().await?, 429, "\"capped\"")
}

#[tokio::test]
async fn a_reload_reaches_the_watches_and_resumes_of_just_the_views_that_it_changes() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (a, b) = entangled_pair(cluster).await?;
    let before = json!({"tenants": [b.entry(json!({"namespaces": [b.namespace]}))]});
    let proxy = crate::proxy().config(&before.to_string()).start(cluster).await?;
    let (of_a, of_b) = (a.client(&proxy), b.client(&proxy));
    let (mut changed, mut same) = (follow(&of_a, CONFIG_MAPS).await?, follow(&of_b, CONFIG_MAPS).await?);
    let old = revision(&of_a.get(CONFIG_MAPS).json().await?)?;
    // The change is dated by the last revision of RBAC that the proxy has seen.
    crate::scene::rbac_reaches(cluster, &proxy).await?;

    reconfigure(&proxy, &json!({"tenants": [for_all_robots(json!({"namespaces": ["{namespace}"]}))]})).await?;
    assert_eq!(expect_changes(&mut changed, &["LOST first"]).await?[0].namespace(), b.namespace);
    assert_eq!(in_busy_cluster(cluster, namespaces_seen(&of_a)).await?, [&*a.namespace]);
    expect_expiry_in_the_end(resume(&a.client(&proxy), CONFIG_MAPS, old).await?).await?;

    let mut resumed = resume(&b.client(&proxy), CONFIG_MAPS, old).await?;
    b.expect_delivery(cluster, &mut same).await?;
    assert_eq!(resumed.change().await?.namespace(), b.namespace);
    a.expect_delivery(cluster, &mut changed).await
}
