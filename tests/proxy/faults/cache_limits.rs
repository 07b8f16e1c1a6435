//! Limits on what the proxy holds.

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::{Client, ControlPlane, Proxy, eventually};

use crate::tenants::support::{
    Bulk, CONFIG_MAPS, SECRETS, Team, expect_added, feed, follow, listed, metric, reconfigure,
};

async fn await_freed(proxy: &Proxy, resource: &str) -> Result<()> {
    eventually(&format!("{resource} to be freed"), || async {
        ensure!(feed(proxy, resource).await?.is_none());
        Ok(())
    })
    .await
}

/// Lists still work, a namespace's watch is forwarded, and a merged watch is told which `setting` is in its way.
async fn expect_uncached(client: &Client, everywhere: &str, namespaced: &str, setting: &str) -> Result<()> {
    let merged = client.get(&format!("{everywhere}?resourceVersion=0")).send().await?.ok()?;
    assert_eq!(merged.header("x-tenantmux-source"), Some("upstream"));
    assert!(!listed(&merged.json()?, "name").is_empty());
    let mut forwarded = client.watch(&format!("{namespaced}?watch=1")).await?;
    assert_eq!((forwarded.change().await?.kind.as_str(), forwarded.header("x-tenantmux-source")), ("ADDED", None));
    let refused = client.get(&format!("{everywhere}?watch=1")).send().await?;
    assert!(refused.status == 403 && refused.text().contains(setting), "{refused}");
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

    expect_uncached(&client, SECRETS, &team.secrets(), "cache.maxTypes").await?;
    assert_eq!(feed(&proxy, "secrets").await?, None);
    team.expect_delivery(cluster, &mut watch).await
}

#[tokio::test]
async fn type_that_outgrows_max_bytes_is_dropped_and_forwarded() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let (large, small) = (Bulk::define(cluster, &[&team]).await?, Bulk::define(cluster, &[&team]).await?);
    let proxy = crate::proxy().config("{}").start(cluster).await?;
    // RBAC counts too, and other tests add to it.
    let config = json!({"cache": {"maxBytes": metric(&proxy, "feed_bytes", &[]).await? + 3_000_000}});
    reconfigure(&proxy, &config).await?;
    let client = team.client(&proxy);
    let (growing, mut steady) =
        (follow(&client, &large.everywhere()).await?, follow(&client, &small.everywhere()).await?);

    large.fill(cluster, &team, 8, 500_000).await?;
    assert_eq!(growing.finish().await?.0.last().and_then(testbed::Event::error_code), Some(410));
    await_freed(&proxy, &large.resource).await?;
    expect_uncached(&client, &large.everywhere(), &large.of(&team), "cache.maxBytes").await?;
    small.fill(cluster, &team, 1, 1).await?;
    assert_eq!(steady.change().await?.kind, "ADDED");

    let cold = crate::proxy().config(&config.to_string()).start(cluster).await?;
    expect_uncached(&team.client(&cold), &large.everywhere(), &large.of(&team), "cache.maxBytes").await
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
