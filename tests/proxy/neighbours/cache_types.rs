//! One tenant cannot take every place of `cache.maxTypes` from the others.

use anyhow::Result;
use serde_json::json;
use testbed::{ControlPlane, Rule};

use super::blobs::list_from;
use crate::scene::SOURCE;
use crate::tenants::support::{CONFIG_MAPS, SECRETS, Team, expect_added, feed, follow, reconfigure};

#[tokio::test]
async fn least_recently_used_unwatched_type_gives_way_to_a_watch() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (greedy, quiet) = Team::pair(cluster).await?;
    cluster.grant(&greedy.account, Some(&greedy.namespace), &[Rule::read(&["limitranges", "podtemplates"])]).await?;
    let proxy = crate::proxy().config("cache: {maxTypes: 3}\n").start(cluster).await?;
    let client = greedy.client(&proxy);
    let mut oldest_but_watched = follow(&client, SECRETS).await?;
    for resource in ["limitranges", "podtemplates", "limitranges"] {
        list_from("memory", &client, &format!("/api/v1/{resource}")).await?;
    }

    let mut neighbours = follow(&quiet.client(&proxy), CONFIG_MAPS).await?;
    assert_eq!(neighbours.header(SOURCE), Some("memory"));
    quiet.expect_delivery(cluster, &mut neighbours).await?;
    assert_eq!(feed(&proxy, "podtemplates").await?, None);
    assert!(feed(&proxy, "limitranges").await?.is_some());
    cluster.create(&greedy.secrets(), &json!({"metadata": {"name": "key"}})).await?;
    expect_added(&mut oldest_but_watched, "key").await
}

#[tokio::test]
async fn warm_type_gets_a_feed_although_every_place_is_watched() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (greedy, quiet) = Team::pair(cluster).await?;
    let proxy = crate::proxy().config(&json!({"cache": {"maxTypes": 1}}).to_string()).start(cluster).await?;
    let mut watched = follow(&greedy.client(&proxy), SECRETS).await?;
    reconfigure(&proxy, &json!({"cache": {"maxTypes": 1}, "resources": {"configmaps": {"cache": "warm"}}})).await?;

    let mut neighbours = follow(&quiet.client(&proxy), CONFIG_MAPS).await?;
    assert_eq!(neighbours.header(SOURCE), Some("memory"));
    quiet.expect_delivery(cluster, &mut neighbours).await?;
    cluster.create(&greedy.secrets(), &json!({"metadata": {"name": "key"}})).await?;
    expect_added(&mut watched, "key").await
}
