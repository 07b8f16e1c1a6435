//! Where a change stands among a watch's other events, and among one user's watches.

use anyhow::{Result, bail};
use serde_json::json;
use testbed::Watch;

use super::support::{LONG_WINDOW, Lagging, expect_bookmark, expect_changes, expect_unordered};
use crate::scene::{CONFIG_MAPS, Scene, list_and_watch, revision};

#[tokio::test]
async fn a_grant_waits_for_the_feed_to_reach_the_watchs_start() -> Result<()> {
    let mut lagging = Lagging::start(LONG_WINDOW).await?;
    let (a, b) = (lagging.scene.a.clone(), lagging.scene.b.clone());
    lagging.widgets.create(&b, "gone").await?;
    lagging.hold().await?;
    lagging.scene.cluster.admin().delete(&format!("{}/gone", lagging.widgets.within(&b))).json().await?;
    lagging.widgets.create(&b, "recent").await?;
    let (mut watch, start) = lagging.watch_ahead().await?;

    lagging.grant().await?;
    lagging.release();
    expect_changes(&mut watch, &["ADDED recent"]).await?;
    assert!(expect_bookmark(&mut watch).await? >= start);
    lagging.widgets.create(&a, "last").await?;
    expect_changes(&mut watch, &["ADDED last"]).await.map(drop)
}

#[tokio::test]
async fn a_revocation_cancels_a_grant_that_is_waiting() -> Result<()> {
    let mut lagging = Lagging::start(LONG_WINDOW).await?;
    lagging.widgets.create(&lagging.scene.b, "never-sent").await?;
    lagging.hold().await?;
    let (mut watch, _) = lagging.watch_ahead().await?;

    let grant = lagging.grant().await?;
    lagging.revoke(&grant).await?;
    lagging.widgets.create(&lagging.scene.a, "last").await?;
    lagging.release();
    expect_changes(&mut watch, &["ADDED last"]).await.map(drop)
}

#[tokio::test]
async fn a_revoked_part_is_silent_while_its_deletions_wait() -> Result<()> {
    let mut lagging = Lagging::start(LONG_WINDOW).await?;
    let (a, b) = (lagging.scene.a.clone(), lagging.scene.b.clone());
    let listed = lagging.widgets.create(&b, "lent").await?;
    let grant = lagging.grant().await?;
    lagging.hold().await?;
    let (mut watch, _) = lagging.watch_ahead().await?;

    lagging.revoke(&grant).await?;
    let (admin, lent) = (lagging.scene.cluster.admin(), format!("{}/lent", lagging.widgets.within(&b)));
    admin.patch(&lent, &json!({"secret": "new"})).json().await?;
    lagging.widgets.create(&b, "hidden").await?;
    lagging.widgets.create(&a, "last").await?;
    lagging.release();
    let events = expect_unordered(&mut watch, &["LOST lent", "ADDED last"]).await?;
    assert_eq!((revision(&events[0].object)?, events[0].object.get("secret")), (revision(&listed)?, None));
    Ok(())
}

#[tokio::test]
async fn a_slow_reader_loses_an_object_in_the_version_that_it_was_last_sent() -> Result<()> {
    let mut lagging = Lagging::start(LONG_WINDOW).await?;
    let (a, b) = (lagging.scene.a.clone(), lagging.scene.b.clone());
    let (admin, all) = (lagging.scene.cluster.admin(), lagging.widgets.all());
    let listed = lagging.widgets.create(&b, "lent").await?;
    lagging.widgets.create(&a, "large").await?;
    let grant = lagging.grant().await?;
    let (_, mut slow) = list_and_watch(&lagging.alice.with_window(16 << 10), &all).await?;
    let (_, mut prompt) = list_and_watch(&lagging.alice, &all).await?;

    // These fill every buffer on the way, so that what follows stays in the watch's queue.
    for count in 0..4 {
        let padding = json!({"padding": count.to_string().repeat(300_000)});
        admin.patch(&format!("{}/large", lagging.widgets.within(&a)), &padding).send().await?.ok()?;
        prompt.change().await?;
    }
    let edited = admin.patch(&format!("{}/lent", lagging.widgets.within(&b)), &json!({"new": true})).json().await?;
    lagging.widgets.create(&b, "queued").await?;
    expect_changes(&mut prompt, &["MODIFIED lent", "ADDED queued"]).await?;
    lagging.revoke(&grant).await?;
    let lost = expect_changes(&mut prompt, &["LOST lent", "LOST queued"]).await?;
    assert_eq!(revision(&lost[0].object)?, revision(&edited)?);

    expect_changes(&mut slow, &["MODIFIED large"; 4]).await?;
    let lost = expect_changes(&mut slow, &["LOST lent"]).await?;
    assert_eq!(revision(&lost[0].object)?, revision(&listed)?);
    expect_bookmark(&mut slow).await.map(drop)
}

/// The first watch must have brought all of its changes by the time that the second brings one.
async fn expect_in_turn(first: (&mut Watch, &[&str]), second: (&mut Watch, &[&str])) -> Result<()> {
    tokio::select! {
        biased;
        done = expect_changes(first.0, first.1) => done?,
        early = second.0.change() => bail!("{early:?} overtook {:?}", first.1),
    };
    expect_changes(second.0, second.1).await.map(drop)
}

#[tokio::test]
async fn dependents_come_before_their_owners_and_go_after_them() -> Result<()> {
    let scene = Scene::new().await?;
    let cluster = scene.cluster;
    scene.let_alice_read(&scene.a, &["secrets"]).await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    let mut owners = ("configmaps", "ConfigMap", list_and_watch(&alice, CONFIG_MAPS).await?.1);
    let mut dependents = ("secrets", "Secret", list_and_watch(&alice, "/api/v1/secrets").await?.1);

    // The types swap parts each round, so no fixed order of them passes.
    for _ in 0..4 {
        let lent = cluster.namespace("lent").await?;
        let within = |resource: &str| format!("/api/v1/namespaces/{lent}/{resource}");
        let owner = cluster.create(&within(owners.0), &json!({"metadata": {"name": "owner"}})).await?;
        let reference = json!({"apiVersion": "v1", "kind": owners.1, "name": "owner", "uid": owner["metadata"]["uid"]});
        let dependent = json!({"metadata": {"name": "dependent", "ownerReferences": [reference]}});
        cluster.create(&within(dependents.0), &dependent).await?;
        // Once these arrive, the feeds hold the two above.
        for (resource, _, watch) in [&mut owners, &mut dependents] {
            let own = format!("/api/v1/namespaces/{}/{resource}", scene.a);
            cluster.create(&own, &json!({"metadata": {"name": lent}})).await?;
            watch.change().await?;
        }

        let arrival = expect_in_turn((&mut dependents.2, &["ADDED dependent"]), (&mut owners.2, &["ADDED owner"]));
        let (grant, ()) = tokio::try_join!(scene.let_alice_read(&lent, &["configmaps", "secrets"]), arrival)?;
        let departure = expect_in_turn((&mut owners.2, &["LOST owner"]), (&mut dependents.2, &["LOST dependent"]));
        tokio::try_join!(cluster.revoke(&grant), departure)?;
        std::mem::swap(&mut owners, &mut dependents);
    }
    Ok(())
}
