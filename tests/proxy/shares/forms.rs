//! What the made-up events look like, in each form and through selectors.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testbed::eventually;

use super::support::{ACCESS_LOST, describe, expect_bookmark, expect_changes};
use crate::content::websocket;
use crate::scene::{CONFIG_MAPS, Scene, TABLE, config_maps, list_and_watch, revision, stream_list};
use crate::tenants::support::metric;

const METADATA: &str = "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io";

#[tokio::test]
async fn objects_come_and_go_as_they_are_stored_and_only_a_made_up_deletion_is_marked() -> Result<()> {
    let scene = Scene::new().await?;
    let (Scene { cluster, a, b, .. }, admin) = (&scene, scene.cluster.admin());
    let of_b = format!("{}/of-b", config_maps(b));
    let stored = admin.get(&of_b).json().await?;
    let proxy = scene.proxy().await?;
    let (_, mut watch) = list_and_watch(&proxy.client(&scene.alice.token), CONFIG_MAPS).await?;
    let (_, mut bobs) = list_and_watch(&proxy.client(&scene.bob.token), CONFIG_MAPS).await?;

    let grant = scene.let_alice_read(b, &["configmaps"]).await?;
    assert_eq!(expect_changes(&mut watch, &["ADDED of-b"]).await?[0].object, stored);
    assert!(expect_bookmark(&mut watch).await? >= revision(&stored)?);

    // The object's own annotations stay, but cannot hide the mark.
    let annotations = json!({"metadata": {"annotations": {"note": "kept", ACCESS_LOST: "false"}}});
    let mut edited = admin.patch(&of_b, &annotations).json().await?;
    cluster.config_map(b, "brief").await?;
    admin.delete(&format!("{}/brief", config_maps(b))).json().await?;
    let ordinary = ["MODIFIED of-b", "ADDED brief", "DELETED brief"];
    expect_changes(&mut watch, &ordinary).await?;

    cluster.revoke(&grant).await?;
    edited["metadata"]["annotations"][ACCESS_LOST] = json!("true");
    assert_eq!(expect_changes(&mut watch, &["LOST of-b"]).await?[0].object, edited);
    assert!(expect_bookmark(&mut watch).await? >= revision(&edited)?);
    cluster.config_map(b, "hidden").await?;
    cluster.config_map(a, "visible").await?;
    expect_changes(&mut watch, &["ADDED visible"]).await?;

    expect_changes(&mut bobs, &[&ordinary[..], &["ADDED hidden"]].concat()).await?;
    assert_eq!(metric(&proxy, "share_changes_total", &[]).await?, 2);
    assert_eq!(metric(&proxy, "watch_ends_total", &[]).await?, 0);
    Ok(())
}

fn age_in_seconds(table: &Value) -> Result<u64> {
    let cell = table["rows"][0]["cells"][2].as_str().with_context(|| format!("no Age in {table}"))?;
    Ok(humantime::parse_duration(cell)?.as_secs())
}

#[tokio::test]
async fn tables_metadata_and_sockets_get_the_change_in_their_own_form() -> Result<()> {
    let scene = Scene::new().await?;
    let (Scene { cluster, .. }, admin) = (&scene, scene.cluster.admin());
    let lent = cluster.namespace("lent").await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    let target = format!("{CONFIG_MAPS}?watch=1&resourceVersion=0");
    let mut table = alice.get(&target).accept(TABLE).watch().await?;
    let mut wide_table = alice.get(&format!("{target}&includeObject=Object")).accept(TABLE).watch().await?;
    let mut metadata = alice.get(&target).accept(METADATA).watch().await?;
    let headers = [websocket::ORIGIN, ("authorization", &format!("Bearer {}", scene.alice.token))];
    let (mut socket, _) = websocket::open(&proxy.endpoint(), &target, &headers).await?.expect("an upgrade");
    // Each starts with `of-a`.
    tokio::try_join!(table.change(), wide_table.change(), metadata.change(), websocket::next(&mut socket))?;

    // The feed caches the row at the age of 0s.
    let stored = cluster.config_map(&lent, "aged").await?;
    eventually("the ConfigMap to age", || async {
        ensure!(age_in_seconds(&admin.get(&config_maps(&lent)).accept(TABLE).json().await?)? >= 3);
        Ok(())
    })
    .await?;

    let grant = scene.let_alice_read(&lent, &["configmaps"]).await?;
    for expected in ["ADDED aged", "LOST aged"] {
        for (watch, kind) in [(&mut table, "PartialObjectMetadata"), (&mut wide_table, "ConfigMap")] {
            let event = watch.event().await?;
            let row = &event.object["rows"][0];
            assert_eq!(describe(&event.kind, &row["object"]), expected);
            assert_eq!([&event.object["kind"], &row["cells"][0], &row["object"]["kind"]], ["Table", "aged", kind]);
            assert_eq!(revision(&event.object)?, revision(&stored)?);
            assert!(age_in_seconds(&event.object)? >= 3, "{event:?}");
        }
        let event = metadata.event().await?;
        assert_eq!(describe(&event.kind, &event.object), expected);
        assert_eq!(event.object["kind"], "PartialObjectMetadata");
        let message = websocket::next(&mut socket).await?;
        assert_eq!(describe(message["type"].as_str().unwrap_or_default(), &message["object"]), expected);
        assert_eq!(message["object"]["kind"], "ConfigMap");
        if expected == "ADDED aged" {
            cluster.revoke(&grant).await?;
        }
    }
    // None of them asked for bookmarks.
    cluster.config_map(&scene.a, "last").await?;
    assert_eq!(metadata.event().await?.name(), "last");
    Ok(())
}

#[tokio::test]
async fn a_change_passes_through_the_watchs_selectors() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, .. } = &scene;
    let labelled = |name: &str| json!({"metadata": {"name": name, "labels": {"app": "web"}}});
    cluster.create(&config_maps(b), &labelled("web")).await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    let mut watches = Vec::new();
    for (selector, name) in [("labelSelector=app%3Dweb", "web"), ("fieldSelector=metadata.name!%3Dweb", "of-b")] {
        watches.push((stream_list(&alice, &format!("{CONFIG_MAPS}?{selector}")).await?.1, name));
    }

    let grant = scene.let_alice_read(b, &["configmaps"]).await?;
    for (watch, name) in &mut watches {
        expect_changes(watch, &[&format!("ADDED {name}")]).await?;
    }
    cluster.revoke(&grant).await?;
    for (watch, name) in &mut watches {
        expect_changes(watch, &[&format!("LOST {name}")]).await?;
    }
    cluster.create(&config_maps(a), &labelled("last")).await?;
    for (watch, _) in &mut watches {
        expect_changes(watch, &["ADDED last"]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_type_without_upstream_bookmarks_changes_in_place_too() -> Result<()> {
    const EVENTS: &str = "/api/v1/events";
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, .. } = &scene;
    let report = async |namespace: &str, name: &str| {
        let event = json!({"metadata": {"name": name}, "involvedObject": {"namespace": namespace}});
        cluster.create(&format!("/api/v1/namespaces/{namespace}/events"), &event).await
    };
    scene.let_alice_read(a, &["events"]).await?;
    report(b, "lent").await?;
    let proxy = scene.proxy().await?;
    let (_, mut watch) = list_and_watch(&proxy.client(&scene.alice.token), EVENTS).await?;

    let grant = scene.let_alice_read(b, &["events"]).await?;
    expect_changes(&mut watch, &["ADDED lent"]).await?;
    cluster.revoke(&grant).await?;
    expect_changes(&mut watch, &["LOST lent"]).await?;
    report(b, "hidden").await?;
    report(a, "last").await?;
    expect_changes(&mut watch, &["ADDED last"]).await.map(drop)
}
