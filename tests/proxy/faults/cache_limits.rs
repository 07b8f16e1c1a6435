//! Limits on what the proxy holds.

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::{Client, ControlPlane, Proxy, eventually};

use crate::tenants::support::{
    Bulk, CONFIG_MAPS, SECRETS, Team, await_metric, expect_added, feed, follow, listed, metric, reconfigure,
};

async fn await_freed(proxy: &Proxy, resource: &str) -> Result<()> {
    eventually(&format!("{resource} to be freed"), || async {
        ensure!(feed(proxy, resource).await?.is_none());
        Ok(())
    })
    .await
}

/// Merged lists and watches come from upstream, and a namespace's watch is forwarded.
async fn expect_uncached(client: &Client, everywhere: &str, namespaced: &str) -> Result<()> {
    let merged = client.get(&format!("{everywhere}?resourceVersion=0")).send().await?.ok()?;
    assert_eq!(merged.header("x-tenantmux-source"), Some("upstream"));
    assert!(!listed(&merged.json()?, "name").is_empty());
    for (collection, source) in [(namespaced, None), (everywhere, Some("upstream"))] {
        let mut watch = client.watch(&format!("{collection}?watch=1")).await?;
        assert_eq!((watch.change().await?.kind.as_str(), watch.header("x-tenantmux-source")), ("ADDED", source));
    }
    Ok(())
}

#[tokio::test]
async fn type_past_max_types_is_forwarded() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    cluster.create(&team.secrets(), &json!({"metadata": {"name": "key"}})).await?;
    let proxy = crate::proxy().config("cache: {maxTypes: 1}\n").start(cluster).await?;
    let client = team.client(&proxy);
    let mut watch = follow(&client, CONFIG_MAPS).await?;

    expect_uncached(&client, SECRETS, &team.secrets()).await?;
    assert_eq!(feed(&proxy, "secrets").await?, None);
    team.expect_delivery(cluster, &mut watch).await
}

#[tokio::test]
async fn namespace_that_was_left_out_is_cached_again_once_it_fits() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let large = Bulk::define(cluster, &[&team]).await?;
    let proxy = crate::proxy().config("{}").start(cluster).await?;
    // RBAC counts too, and other tests add to it.
    let rbac = metric(&proxy, "feed_bytes", &[]).await?;
    reconfigure(&proxy, &json!({"cache": {"maxBytes": 2 * rbac + 3_000_000, "historyBytes": 100_000}})).await?;
    let client = team.client(&proxy);
    let _watch = follow(&client, &large.everywhere()).await?;

    large.fill(cluster, &team, 8 + usize::try_from(rbac)? / 500_000, 500_000).await?;
    await_metric(&proxy, "feed_namespaces_left_out", &[], 1..=1).await?;
    expect_uncached(&client, &large.everywhere(), &large.of(&team)).await?;

    cluster.admin().delete(&large.of(&team)).send().await?.ok()?;
    large.fill(cluster, &team, 1, 1).await?;
    await_metric(&proxy, "feed_namespaces_left_out", &[], 0..=0).await?;
    large.fill(cluster, &team, 1, 1).await?;
    eventually("both objects to come from memory", || async {
        let reply = client.get(&format!("{}?resourceVersion=0", large.everywhere())).send().await?.ok()?;
        ensure!(reply.header("x-tenantmux-source") == Some("memory") && listed(&reply.json()?, "name").len() == 2);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn unused_feed_is_freed_unless_it_is_warm() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let config = "cache: {idleTimeout: 1s}\nresources: {services: {cache: warm}}\n";
    let proxy = crate::proxy().config(config).start(cluster).await?;
    let client = team.client(&proxy);
    let (mut kept, dropped) = (follow(&client, CONFIG_MAPS).await?, follow(&client, SECRETS).await?);
    assert!(feed(&proxy, "secrets").await?.is_some());

    drop(dropped);
    await_freed(&proxy, "secrets").await?;
    assert!(feed(&proxy, "services").await?.is_some());
    team.expect_delivery(cluster, &mut kept).await?;

    let mut again = follow(&client, SECRETS).await?;
    cluster.create(&team.secrets(), &json!({"metadata": {"name": "key"}})).await?;
    expect_added(&mut again, "key").await
}
