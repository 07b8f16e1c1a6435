//! Slow readers harm only themselves.

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;
use testbed::{ControlPlane, Proxy, Reply, Rule, eventually};

use crate::tenants::support::{Bulk, Team, await_endings, await_metric, follow, reconfigure, resume, revision};

async fn buffered_bytes(proxy: &Proxy) -> Result<u64> {
    let status = proxy.status().await?;
    Ok(status["tenants"].as_array().into_iter().flatten().filter_map(|tenant| tenant["bufferedBytes"].as_u64()).sum())
}

fn resident_bytes(proxy: &Proxy) -> Result<usize> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", proxy.pid()))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<usize>()? * 1024)
}

/// Large events stand in for many: it is their bytes that the limits count. The limit comes by a reload.
async fn stalled_watcher_is_closed(config: impl FnOnce(&Team) -> serde_json::Value) -> Result<()> {
    const BATCHES: usize = 20;
    const BATCH: usize = 4;
    let cluster = ControlPlane::shared().await?;
    let (slow, brisk) = Team::pair(cluster).await?;
    let bulk = Bulk::define(cluster, &[&slow]).await?;
    cluster.grant(&brisk.account, Some(&slow.namespace), &[Rule::read(&[&bulk.resource])]).await?;
    let unlimited = json!({"tenants": [slow.entry(json!({}))]});
    let proxy = crate::proxy().config(&unlimited.to_string()).start(cluster).await?;
    let stalled = follow(&slow.client(&proxy), &bulk.everywhere()).await?;
    let mut reading = follow(&brisk.client(&proxy), &bulk.everywhere()).await?;
    reconfigure(&proxy, &config(&slow)).await?;

    let mut all = Vec::new();
    for _ in 0..BATCHES {
        bulk.fill(cluster, &slow, BATCH, 100_000).await?;
        for _ in 0..BATCH {
            all.push(revision(&reading.change().await?.object)?);
        }
        let buffered = buffered_bytes(&proxy).await?;
        assert!(buffered < 2 << 20, "{buffered} bytes are held");
    }
    await_endings(&proxy, "slow_reader", 1).await?;
    assert_eq!(buffered_bytes(&proxy).await?, 0);

    // What it did get has no gap, and it can resume for the rest.
    let (events, _) = stalled.finish().await?;
    let changes = events.iter().filter(|event| event.kind != "BOOKMARK");
    let received = changes.map(|event| revision(&event.object)).collect::<Result<Vec<_>>>()?;
    assert!(received.len() < all.len() && all.starts_with(&received), "{received:?} of {all:?}");
    let mut resumed = resume(&slow.client(&proxy), &bulk.everywhere(), all[received.len().max(1) - 1]).await?;
    for expected in &all[received.len().max(1)..] {
        assert_eq!(revision(&resumed.change().await?.object)?, *expected);
    }
    Ok(())
}

#[tokio::test]
async fn watcher_that_stops_reading_is_closed_at_its_backlog_limit() -> Result<()> {
    stalled_watcher_is_closed(|_| json!({"cache": {"watchBacklogBytes": "1Mi"}})).await
}

#[tokio::test]
async fn watcher_that_stops_reading_is_closed_at_its_tenants_limit() -> Result<()> {
    stalled_watcher_is_closed(|slow| json!({"tenants": [slow.entry(json!({"limits": {"bufferedBytes": "1Mi"}}))]}))
        .await
}

#[tokio::test]
async fn twenty_slow_readers_of_a_large_list_share_one_copy() -> Result<()> {
    const OBJECTS: usize = 50;
    const BYTES: usize = OBJECTS * 1_000_000;
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let bulk = Bulk::define(cluster, &[&team]).await?;
    // On a busy machine, a debug build can spend longer on this list than the default bound allows.
    let proxy = crate::proxy().config("authorization: {stalenessBound: 5m}\n").start(cluster).await?;
    bulk.fill(cluster, &team, OBJECTS, BYTES / OBJECTS).await?;
    let target = format!("{}?resourceVersion=0", bulk.everywhere());
    eventually("the type to be loaded", || async {
        let response = team.client(&proxy).get(&target).stream().await?;
        ensure!(response.status() == 200 && response.headers()["x-tenantmux-source"] == "memory");
        Ok(())
    })
    .await?;

    let before = resident_bytes(&proxy)?;
    let mut unread = try_join_all((0..20).map(|_| team.client(&proxy).get(&target).stream())).await?;
    assert!(unread.iter().all(|response| response.status() == 200));
    assert!(Reply::read(unread.remove(0)).await?.body.len() > BYTES);
    let growth = resident_bytes(&proxy)?.saturating_sub(before);
    assert!(growth < 5 * BYTES, "memory grew by {growth} bytes");
    Ok(())
}

#[tokio::test]
async fn revocation_ends_a_watch_whose_client_is_not_reading() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let bulk = Bulk::define(cluster, &[]).await?;
    let grant = cluster.grant(&team.account, Some(&team.namespace), &[Rule::read(&[&bulk.resource])]).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let stalled = follow(&team.client(&proxy), &bulk.everywhere()).await?;
    bulk.fill(cluster, &team, 8, 500_000).await?;
    await_metric(&proxy, "deliveries_total", &[], 8..).await?;
    assert!(buffered_bytes(&proxy).await? > 0);

    cluster.revoke(&grant).await?;
    await_endings(&proxy, "scope_changed", 1).await?;
    assert_eq!(buffered_bytes(&proxy).await?, 0);
    assert!(stalled.finish().await?.0.len() < 8, "what was queued was still sent");
    Ok(())
}
