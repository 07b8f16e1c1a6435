//! Resuming during a change of share and after it, and from before the feed's history.

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use testbed::{Next, PATIENCE};

use super::support::{
    LONG_WINDOW, Lagging, SHORT_WINDOW, expect_bookmark, expect_changes, expect_expiry_in_the_end, expect_unordered,
};
use crate::scene::{CONFIG_MAPS, SOURCE, Scene, list_and_watch, resume, revision};
use crate::tenants::support::{in_busy_cluster, metric};

#[tokio::test]
async fn a_client_that_is_cut_off_half_way_must_list_again_on_any_replica() -> Result<()> {
    let mut lagging = Lagging::start(SHORT_WINDOW).await?;
    let (b, all) = (lagging.scene.b.clone(), lagging.widgets.all());
    let other = crate::proxy().config(SHORT_WINDOW).start(lagging.scene.cluster).await?;
    let clients = [lagging.alice.clone(), lagging.alice.on_new_connection(), other.client(&lagging.scene.alice.token)];
    list_and_watch(&clients[2], &all).await?;
    lagging.widgets.create(&b, "old").await?;
    lagging.hold().await?;
    let (mut watch, _) = lagging.watch_ahead().await?;

    lagging.grant().await?;
    // These revisions are from after the grant, so that their age alone does not refuse them.
    lagging.widgets.create(&b, "young").await?;
    lagging.widgets.create(&lagging.scene.a, "own").await?;
    lagging.release();
    let events = expect_unordered(&mut watch, &["ADDED old", "ADDED young", "ADDED own"]).await?;
    drop(watch);
    let resumes = clients.iter().flat_map(|client| events.iter().map(move |event| (client, event)));
    try_join_all(resumes.map(async |(client, event)| {
        expect_expiry_in_the_end(resume(client, &all, revision(&event.object)?).await?).await
    }))
    .await
    .map(drop)
}

#[tokio::test]
async fn bookmarks_follow_a_change_until_a_resume_elsewhere_needs_no_list() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    let start = || crate::proxy().config(SHORT_WINDOW).start(scene.cluster);
    let (proxy, other) = tokio::try_join!(start(), start())?;
    let elsewhere = other.client(&scene.alice.token);
    list_and_watch(&elsewhere, &widgets.all()).await?;
    let (_, mut watch) = list_and_watch(&proxy.client(&scene.alice.token), &widgets.all()).await?;

    // The namespace has no Widget and the type is quiet, so only the change can bring these bookmarks.
    scene.let_alice_read(&scene.b, &[&format!("widgets.{}", widgets.group)]).await?;
    let accepted = async {
        loop {
            let bookmark = expect_bookmark(&mut watch).await?;
            // It outlasts the window, at whose end a doubted resume gets its 410.
            let target = format!("{}?watch=1&timeoutSeconds=8&resourceVersion={bookmark}", widgets.all());
            if elsewhere.on_new_connection().watch(&target).await?.finish().await? == (vec![], Next::Eof) {
                return Ok(());
            }
        }
    };
    let settled = tokio::time::timeout(PATIENCE, in_busy_cluster(scene.cluster, accepted));
    settled.await.context("no bookmark was good for a resume")?
}

#[tokio::test]
async fn a_watch_that_ends_in_order_vouches_for_the_next_on_its_connection() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = crate::proxy().config(LONG_WINDOW).start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);
    let brief = format!("{CONFIG_MAPS}?watch=1&allowWatchBookmarks=true&timeoutSeconds=1&resourceVersion=0");
    let (events, _) = alice.watch(&brief).await?.finish().await?;
    let mut watch = resume(&alice, CONFIG_MAPS, revision(&events.last().context("no event")?.object)?).await?;

    scene.let_alice_read(&scene.b, &["configmaps"]).await?;
    expect_changes(&mut watch, &["ADDED of-b"]).await.map(drop)
}

#[tokio::test]
async fn after_a_restart_the_server_serves_a_namespace_from_before_the_feeds_history() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    let mut proxy = scene.proxy().await?;
    let last_seen = revision(&widgets.create(&scene.a, "seen").await?)?;
    widgets.create(&scene.a, "missed").await?;
    proxy.restart().await?;
    let (alice, own) = (proxy.client(&scene.alice.token), widgets.within(&scene.a));
    // Another client starts the feed, whose history begins now.
    let (_, _feed) = list_and_watch(&alice, &own).await?;

    let mut watch = resume(&alice, &own, last_seen).await?;
    widgets.create(&scene.a, "next").await?;
    expect_changes(&mut watch, &["ADDED missed", "ADDED next"]).await?;
    assert_eq!(watch.header(SOURCE), None);
    assert_eq!(metric(&proxy, "forwarded_total", &[("reason", "old_revision")]).await?, 1);
    Ok(())
}
