//! A change of scope touches exactly the watches that it concerns. Those that cannot adopt it get a 410.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::{Rule, Subject, eventually};

use crate::scene::{CONFIG_MAPS, Scene, config_maps, expect_expiry, expect_status, list_and_watch, stream_list};
use crate::shares::support::{RELIST, expect_changes};

/// The promise is 1 s. The rest is for a loaded machine, and still well short of any periodic check.
const PROMPTLY: Duration = Duration::from_secs(5);

#[tokio::test]
async fn an_informer_that_must_list_again_follows_a_grant_and_a_revocation() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = crate::proxy().config(RELIST).start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);
    let (_, watch) = list_and_watch(&alice, CONFIG_MAPS).await?;

    let grant = scene.let_alice_read(&scene.b, &["configmaps"]).await?;
    let granted = Instant::now();
    expect_expiry(watch).await?;
    assert!(granted.elapsed() < PROMPTLY);
    let (listed, mut watch) = list_and_watch(&alice, CONFIG_MAPS).await?;
    assert_eq!(listed, ["of-a", "of-b"]);
    scene.cluster.config_map(&scene.b, "while-granted").await?;
    assert_eq!(watch.change().await?.name(), "while-granted");

    scene.cluster.revoke(&grant).await?;
    let revoked = Instant::now();
    expect_expiry(watch).await?;
    assert!(revoked.elapsed() < PROMPTLY);
    let (listed, mut watch) = list_and_watch(&alice, CONFIG_MAPS).await?;
    assert_eq!(listed, ["of-a"]);
    scene.cluster.config_map(&scene.b, "hidden").await?;
    scene.cluster.config_map(&scene.a, "visible").await?;
    assert_eq!(watch.change().await?.name(), "visible");
    Ok(())
}

#[tokio::test]
async fn every_way_to_lose_a_right_ends_its_watches_even_if_no_object_differs() -> Result<()> {
    let scene = Scene::new().await?;
    let (cluster, admin) = (scene.cluster, scene.cluster.admin());
    let empty = cluster.namespace("empty").await?;
    let proxy = crate::proxy().config(RELIST).start(cluster).await?;
    let alice = proxy.client(&scene.alice.token);
    let group = Subject::Group(format!("system:serviceaccounts:{}", scene.a));
    let named = json!({"rules": Rule::read(&["configmaps"]).names(&["one"]).to_json().collect::<Vec<_>>()});

    for (subject, place) in [(Subject::from(&scene.alice), Some(empty.as_str())), (group, None)] {
        for way in ["delete the binding", "delete the role", "drop the subject", "narrow the role"] {
            let grant = cluster.grant(subject.clone(), place, &[Rule::read(&["configmaps"])]).await?;
            scene.rbac_reaches(&proxy).await?;
            let (_, namespaced) = stream_list(&alice, &config_maps(&empty)).await?;
            let (_, cluster_wide) = stream_list(&alice, &format!("{CONFIG_MAPS}?labelSelector=nothing")).await?;
            let change = match way {
                "delete the binding" => admin.delete(&grant.binding_path),
                "delete the role" => admin.delete(&grant.role_path),
                "drop the subject" => admin.patch(&grant.binding_path, &json!({"subjects": []})),
                _ => admin.patch(&grant.role_path, &named),
            };
            change.json().await?;
            expect_expiry(namespaced).await?;
            expect_expiry(cluster_wide).await?;
            let again = format!("{}?watch=1&timeoutSeconds=1", config_maps(&empty));
            eventually(way, || async { expect_status(&alice.get(&again).send().await?, 403) }).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn other_rbac_changes_leave_a_watch_alone() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, .. } = &scene;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    let (_, mut merged) = list_and_watch(&alice, CONFIG_MAPS).await?;
    let (_, namespaced) = list_and_watch(&alice, &config_maps(a)).await?;
    let (_, selected) = stream_list(&alice, &format!("{CONFIG_MAPS}?fieldSelector=metadata.namespace%3D{a}")).await?;

    scene.let_alice_read(b, &["secrets"]).await?;
    cluster.grant(&scene.alice, Some(b), &[Rule::new(&["get", "create"], &["configmaps"])]).await?;
    cluster.grant(&scene.bob, Some(a), &[Rule::read(&["configmaps"])]).await?;
    scene.let_alice_read(a, &["configmaps"]).await?;
    scene.rbac_reaches(&proxy).await?;
    cluster.revoke(&scene.alices_grant).await?;
    scene.rbac_reaches(&proxy).await?;
    cluster.config_map(a, "first").await?;
    assert_eq!(merged.change().await?.name(), "first");

    // The other two do not cover `b`.
    scene.let_alice_read(b, &["configmaps"]).await?;
    expect_changes(&mut merged, &["ADDED of-b"]).await?;
    cluster.config_map(a, "second").await?;
    for mut watch in [namespaced, selected] {
        assert_eq!([watch.change().await?.name(), watch.change().await?.name()], ["first", "second"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_revocation_closes_a_watch_that_nobody_reads() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    let grant = scene.let_alice_read(&scene.b, &[&format!("widgets.{}", widgets.group)]).await?;
    widgets.create(&scene.b, "large").await?;
    let proxy = scene.proxy().await?;
    let (_, stalled) = stream_list(&proxy.client(&scene.alice.token), &widgets.all()).await?;
    let (admin, object) = (scene.cluster.admin(), format!("{}/large", widgets.within(&scene.b)));
    // More than the client's window, and less than the backlog of a slow reader.
    for count in 0..10 {
        admin.patch(&object, &json!({"padding": count.to_string().repeat(500_000)})).send().await?.ok()?;
    }

    scene.cluster.revoke(&grant).await?;
    eventually("the watch to be closed unread", || async {
        ensure!(proxy.metrics().await?.count("tenantmux_watch_ends_total", &[("reason", "scope_changed")]) == 1);
        Ok(())
    })
    .await?;
    assert!(stalled.finish().await?.0.len() < 10, "the backlog was sent after the revocation");
    Ok(())
}
