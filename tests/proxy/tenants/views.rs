//! The settings that shape what a tenant is shown: `namespaces`, `unreadable` and `cache: forward`.

use anyhow::Result;
use serde_json::json;
use testbed::{ControlPlane, Rule, eventually};

use super::support::{
    CONFIG_MAPS, SECRETS, Team, expect_added, feed, follow, in_busy_cluster, listed, namespaces_seen, revision,
};

#[tokio::test]
async fn namespaces_narrow_cluster_wide_views_and_never_widen_them() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let ((team, stranger), private) = (Team::pair(cluster).await?, Team::onboard(cluster).await?);
    let branch = cluster.namespace(&team.namespace).await?;
    cluster.config_map(&branch, "first").await?;
    for namespace in [&branch, &stranger.namespace] {
        cluster.grant(&team.account, Some(namespace), &[Team::rule()]).await?;
    }
    let patterns = [&team.namespace, &format!("{}-*", team.namespace), &private.namespace];
    let config = json!({"tenants": [team.entry(json!({"namespaces": patterns}))]});
    let proxy = crate::proxy().config(&config.to_string()).start(cluster).await?;
    let client = team.client(&proxy);

    let mut seen = namespaces_seen(&client).await?;
    seen.sort();
    assert_eq!(seen, [&*team.namespace, &*branch]);
    let mut watch = follow(&client, CONFIG_MAPS).await?;
    cluster.config_map(&stranger.namespace, "pushed").await?;
    cluster.config_map(&private.namespace, "private").await?;
    team.expect_delivery(cluster, &mut watch).await?;

    assert_eq!(client.get(&stranger.config_maps()).send().await?.status, 200, "RBAC still decides a named namespace");
    assert_eq!(client.get(&private.config_maps()).send().await?.status, 403);
    Ok(())
}

#[tokio::test]
async fn first_matching_entry_narrows_even_a_cluster_wide_grant() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, other) = Team::pair(cluster).await?;
    cluster.grant(&team.account, None, &[Rule::read(&["configmaps", "namespaces"])]).await?;
    let group = format!("system:serviceaccounts:{}", team.namespace);
    let by_group = json!({"name": "by-group", "match": {"groups": [group]}, "namespaces": [other.namespace]});
    let config = json!({"tenants": [by_group, team.entry(json!({"namespaces": [team.namespace]}))]});
    let proxy = crate::proxy().config(&config.to_string()).start(cluster).await?;
    let client = team.client(&proxy);

    for query in ["", "?resourceVersion=0", "?limit=500"] {
        let list = client.get(&format!("{CONFIG_MAPS}{query}")).json().await?;
        assert_eq!(listed(&list, "namespace"), [&*other.namespace], "{query}");
    }
    assert_eq!(listed(&client.get("/api/v1/namespaces").json().await?, "name"), [&*other.namespace]);
    let protobuf = client.get(CONFIG_MAPS).accept(testbed::PROTOBUF).send().await?.ok()?;
    assert_eq!(listed(&protobuf.decoded()?, "namespace"), [&*other.namespace]);
    let yaml = client.get(CONFIG_MAPS).accept("application/yaml").send().await?;
    assert_eq!(yaml.status, 406, "forwarding it would undo the narrowing");
    Ok(())
}

#[tokio::test]
async fn unreadable_type_is_empty_only_for_tenants_that_ask_and_only_until_a_grant() -> Result<()> {
    const SERVICES: &str = "/api/v1/services";
    let cluster = ControlPlane::shared().await?;
    let (team, other) = Team::pair(cluster).await?;
    let config = json!({"tenants": [team.entry(json!({"unreadable": "empty"}))]});
    let proxy = crate::proxy().config(&config.to_string()).start(cluster).await?;
    let client = team.client(&proxy);

    let reply = client.get(SERVICES).send().await?.ok()?;
    let list = reply.json()?;
    assert_eq!((reply.header("x-tenantmux-source"), &list["items"]), (Some("empty"), &json!([])));
    assert!(list["kind"] == "ServiceList" && revision(&list)? > 0, "{list}");
    let mut watch = follow(&client, SERVICES).await?;
    assert_eq!(feed(&proxy, "services").await?, None);
    assert_eq!(other.client(&proxy).get(SERVICES).send().await?.status, 403);
    assert_eq!(client.get(&other.config_maps()).send().await?.status, 403);
    assert_eq!(client.get("/apis/missing.example.com/v1/things").send().await?.status, 404);

    cluster.grant(&team.account, Some("default"), &[Rule::read(&["services"]).names(&["kubernetes"])]).await?;
    expect_added(&mut watch, "kubernetes").await?;
    let list = in_busy_cluster(cluster, eventually("the new view", || client.get(SERVICES).json())).await?;
    assert_eq!(listed(&list, "name"), ["kubernetes"]);
    Ok(())
}

#[tokio::test]
async fn type_marked_forward_is_never_held() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, other) = Team::pair(cluster).await?;
    for team in [&team, &other] {
        cluster.create(&team.secrets(), &json!({"metadata": {"name": "key"}})).await?;
    }
    let proxy = crate::proxy().config("resources: {secrets: {cache: forward}}\n").start(cluster).await?;
    let client = team.client(&proxy);

    let exact = client.get(&format!("{}?resourceVersion=0", team.secrets())).send().await?.ok()?;
    assert_eq!(exact.header("x-tenantmux-source"), None);
    let merged = client.get(&format!("{SECRETS}?resourceVersion=0")).send().await?.ok()?;
    assert_eq!(merged.header("x-tenantmux-source"), Some("upstream"));
    assert_eq!(listed(&merged.json()?, "namespace"), [&*team.namespace]);
    expect_added(&mut client.watch(&format!("{}?watch=1", team.secrets())).await?, "key").await?;

    let mut watch = client.watch(&format!("{SECRETS}?watch=1")).await?;
    assert_eq!(watch.header("x-tenantmux-source"), Some("upstream"));
    assert_eq!(watch.change().await?.namespace(), team.namespace);
    assert_eq!(feed(&proxy, "secrets").await?, None);
    Ok(())
}
