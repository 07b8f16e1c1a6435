//! Past `cache.maxBytes`, what gives way is what nobody uses, and then the heaviest namespace.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use testbed::Proxy;

use super::blobs::{Blobs, list_from, next_change};
use crate::scene::{SOURCE, elements, names};
use crate::tenants::support::{Bulk, await_metric, expect_end, follow, metric, reconfigure, revision, text};

/// Beside the RBAC of the shared cluster, which counts too and which other tests add to.
const ROOM: i64 = 3_000_000;
const BLOBS: usize = 10;
const BLOB_BYTES: usize = 400_000;

async fn limit_with_room(proxy: &Proxy) -> Result<i64> {
    Ok(metric(proxy, "cache_bytes", &[]).await?.max(metric(proxy, "feed_bytes", &[]).await?) + ROOM)
}

/// The greedy team's namespace is out of the cache and its lists are still whole, and the quiet team's is in it.
async fn expect_left_out(blobs: &Blobs, proxy: &Proxy, limit: i64) -> Result<()> {
    let Blobs { cluster, greedy, quiet, bulk } = blobs;
    for collection in [bulk.everywhere(), bulk.of(quiet)] {
        let list = list_from("memory", &quiet.client(proxy), &collection).await?.json()?;
        assert_eq!(names(&list), names(&cluster.admin().get(&bulk.of(quiet)).json().await?));
    }
    let feed = [("resource", &*bulk.resource), ("version", "v1")];
    assert_eq!(metric(proxy, "feed_namespaces_left_out", &feed).await?, 1);
    await_metric(proxy, "cache_bytes", &[], 1..=limit).await?;

    let expected = cluster.admin().get(&bulk.of(greedy)).json().await?;
    for collection in [bulk.everywhere(), bulk.of(greedy)] {
        let reply = greedy.client(proxy).get(&format!("{collection}?resourceVersion=0")).send().await?.ok()?;
        assert!(matches!(reply.header(SOURCE), None | Some("upstream")), "{collection}: {:?}", reply.headers);
        let list = reply.json()?;
        assert!(elements(&list["items"]) == elements(&expected["items"]), "{collection} has {:?}", names(&list));
    }
    Ok(())
}

#[tokio::test]
async fn namespace_that_outgrows_the_cache_is_left_out_of_it() -> Result<()> {
    let blobs = Blobs::new().await?;
    let Blobs { cluster, greedy, quiet, bulk } = &blobs;
    blobs.create(greedy, "small", json!({"colour": "red"})).await?;
    blobs.create(quiet, "own", json!({})).await?;
    let proxy = crate::proxy().config("{}").start(cluster).await?;
    let limit = limit_with_room(&proxy).await?;
    reconfigure(&proxy, &json!({"cache": {"maxBytes": limit}})).await?;
    let client = greedy.client(&proxy);
    let mut neighbours = follow(&quiet.client(&proxy), &bulk.everywhere()).await?;
    let mut plain = follow(&client, &bulk.everywhere()).await?;
    let from = revision(&client.get(&bulk.everywhere()).json().await?)?;
    let red = format!("{}?watch=1&labelSelector=colour%3Dred&resourceVersion={from}", bulk.everywhere());
    let selecting = client.watch(&red).await?;

    bulk.fill(cluster, greedy, BLOBS, BLOB_BYTES).await?;
    // Without an object's last state, the proxy cannot tell whether it enters or leaves a selector.
    let ending = expect_end(selecting, None).await;
    blobs.expect_delivery(quiet, &mut neighbours).await?;
    ending?;
    expect_left_out(&blobs, &proxy, limit).await?;

    let blue = blobs.label(greedy, "small", json!({"colour": "blue"})).await?;
    for _ in 0..BLOBS {
        let event = plain.change().await?;
        assert_eq!((&*event.kind, text(&event.object["data"]).len()), ("ADDED", BLOB_BYTES));
    }
    let event = plain.change().await?;
    assert_eq!((&*event.kind, event.object), ("MODIFIED", blue));

    let mut resumed = client.watch(&red).await?;
    assert_eq!(resumed.header(SOURCE), Some("upstream"));
    blobs.label(greedy, "small", json!({"colour": "red"})).await?;
    assert_eq!(next_change(&mut resumed).await?, "DELETED small");
    assert_eq!(next_change(&mut resumed).await?, "ADDED small");
    blobs.expect_delivery(quiet, &mut neighbours).await
}

#[tokio::test]
async fn cold_start_on_too_much_data_leaves_out_only_the_heaviest_namespace() -> Result<()> {
    let blobs = Blobs::new().await?;
    let Blobs { cluster, greedy, quiet, bulk } = &blobs;
    bulk.fill(cluster, greedy, BLOBS, BLOB_BYTES).await?;
    blobs.create(quiet, "own", json!({})).await?;
    let limit = limit_with_room(&crate::proxy().start(cluster).await?).await?;
    let proxy = crate::proxy().config(&json!({"cache": {"maxBytes": limit}}).to_string()).start(cluster).await?;

    expect_left_out(&blobs, &proxy, limit).await?;
    let mut neighbours = follow(&quiet.client(&proxy), &bulk.everywhere()).await?;
    assert_eq!(neighbours.header(SOURCE), Some("memory"));
    bulk.fill(cluster, greedy, 1, BLOB_BYTES).await?;
    blobs.expect_delivery(quiet, &mut neighbours).await
}

#[tokio::test]
async fn unused_type_is_dropped_before_any_namespace() -> Result<()> {
    const UNUSED_AFTER: Duration = Duration::from_secs(10);
    let blobs = Blobs::new().await?;
    let Blobs { cluster, greedy, quiet, bulk } = &blobs;
    let unused = Bulk::define(cluster, &[greedy]).await?;
    unused.fill(cluster, greedy, 6, BLOB_BYTES).await?;
    let proxy = crate::proxy().config("{}").start(cluster).await?;
    list_from("memory", &greedy.client(&proxy), &unused.everywhere()).await?;
    // The time that passes is this test's input: nothing shows that a type has come to count as unused.
    let aged = tokio::time::sleep(UNUSED_AFTER);
    bulk.fill(cluster, quiet, 7, BLOB_BYTES).await?;
    list_from("memory", &quiet.client(&proxy), &bulk.everywhere()).await?;
    let mut neighbours = follow(&quiet.client(&proxy), &bulk.everywhere()).await?;
    aged.await;

    let limit = limit_with_room(&proxy).await? - ROOM - 500_000;
    reconfigure(&proxy, &json!({"cache": {"maxBytes": limit}})).await?;
    await_metric(&proxy, "feed_bytes", &[], ..limit).await?;
    blobs.expect_delivery(quiet, &mut neighbours).await?;
    await_metric(&proxy, "feed_objects", &[("resource", &unused.resource)], 0..=0).await?;
    assert_eq!(metric(&proxy, "feed_namespaces_left_out", &[]).await?, 0);
    list_from("memory", &quiet.client(&proxy), &bulk.everywhere()).await.map(drop)
}
