//! Where the 410 remains.

use anyhow::Result;
use serde_json::json;
use testbed::Rule;

use super::support::{LONG_WINDOW, RELIST, SHORT_WINDOW, expect_changes};
use crate::scene::{
    CONFIG_MAPS, Flow, Interceptor, Scene, expect_expiry, expect_status, list_and_watch, resume, revision, stream_list,
};
use crate::tenants::support::await_metric;

#[tokio::test]
async fn a_tenant_that_asks_to_list_again_gets_no_made_up_event() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, .. } = &scene;
    let tenant = json!({"name": "bob", "match": {"users": [scene.bob.user_name()]}, "shareChanges": "live"});
    let proxy = crate::proxy().config(&format!("{RELIST}tenants: [{tenant}]\n")).start(cluster).await?;
    let (_, alices) = list_and_watch(&proxy.client(&scene.alice.token), CONFIG_MAPS).await?;
    let (_, mut bobs) = list_and_watch(&proxy.client(&scene.bob.token), CONFIG_MAPS).await?;

    scene.let_alice_read(b, &["configmaps"]).await?;
    cluster.grant(&scene.bob, Some(a), &[Rule::read(&["configmaps"])]).await?;
    expect_expiry(alices).await?;
    expect_changes(&mut bobs, &["ADDED of-a"]).await.map(drop)
}

#[tokio::test]
async fn a_recent_resume_with_nothing_to_vouch_for_it_must_list_again() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = crate::proxy().config(LONG_WINDOW).start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);
    let (_, mut vouched) = list_and_watch(&alice, CONFIG_MAPS).await?;
    let listed = revision(&alice.get(&format!("{CONFIG_MAPS}?resourceVersion=0")).json().await?)?;
    let on_another_connection = resume(&alice.on_new_connection(), CONFIG_MAPS, listed).await?;
    let selecting = alice.on_new_connection();
    let list = selecting.get(&format!("{CONFIG_MAPS}?resourceVersion=0&labelSelector=app")).json().await?;
    let with_other_selectors = resume(&selecting, CONFIG_MAPS, revision(&list)?).await?;

    scene.let_alice_read(&scene.b, &["configmaps"]).await?;
    expect_expiry(on_another_connection).await?;
    expect_expiry(with_other_selectors).await?;
    expect_changes(&mut vouched, &["ADDED of-b"]).await.map(drop)
}

#[tokio::test]
async fn a_part_that_cannot_be_watched_ends_the_watch_and_refuses_a_streaming_list() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    let (_, watch) = stream_list(&alice, CONFIG_MAPS).await?;

    scene.cluster.grant(&scene.alice, Some(&scene.b), &[Rule::new(&["list"], &["configmaps"])]).await?;
    expect_expiry(watch).await?;
    let streaming = "watch=1&allowWatchBookmarks=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan";
    let refusal = expect_status(&alice.get(&format!("{CONFIG_MAPS}?{streaming}")).send().await?, 403)?;
    assert!(refusal.contains(&scene.b), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn a_replica_that_learns_of_a_change_after_its_window_makes_up_no_event() -> Result<()> {
    let scene = Scene::new().await?;
    let (upstream, flow) =
        Interceptor::gating(scene.cluster, "/apis/rbac.authorization.k8s.io/v1/rolebindings").await?;
    let proxy = upstream.proxy().config(SHORT_WINDOW).start(scene.cluster).await?;
    let (_, watch) = list_and_watch(&proxy.client(&scene.alice.token), CONFIG_MAPS).await?;

    flow.send_replace(Flow::Held);
    scene.let_alice_read(&scene.b, &["configmaps"]).await?;
    await_metric(&proxy, "rbac_staleness_seconds", &[], 12..).await?;
    flow.send_replace(Flow::Open);
    expect_expiry(watch).await
}

#[tokio::test]
async fn a_watch_without_a_feed_must_list_again() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = crate::proxy().config("resources: {configmaps: {cache: forward}}\n").start(scene.cluster).await?;
    let (_, watch) = list_and_watch(&proxy.client(&scene.alice.token), CONFIG_MAPS).await?;

    scene.let_alice_read(&scene.b, &["configmaps"]).await?;
    expect_expiry(watch).await
}
