//! What a client gets in protobuf.

use std::io::Read;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use serde_json::json;
use testbed::{Endpoint, PATIENCE, PROTOBUF};
use tokio_tungstenite::tungstenite::Message;

use super::{list, next, watch};
use crate::content::websocket::{ORIGIN, open};
use crate::scene::{CONFIG_MAPS, SOURCE, Scene, config_maps, escape, expect_expiry, names, revision};

#[tokio::test]
async fn nothing_of_another_tenant_is_in_an_answer_from_any_source() -> Result<()> {
    let scene = Scene::new().await?;
    let other = scene.cluster.namespace("c").await?;
    scene.let_alice_read(&other, &["configmaps"]).await?;
    scene.cluster.config_map(&other, "of-c").await?;

    for (config, source) in [("{}", "memory"), ("resources: {configmaps: {cache: forward}}", "upstream")] {
        let proxy = crate::proxy().config(config).start(scene.cluster).await?;
        let alice = proxy.client(&scene.alice.token);
        let reply = alice.get(&format!("{CONFIG_MAPS}?resourceVersion=0")).accept(PROTOBUF).send().await?.ok()?;
        assert_eq!(reply.header(SOURCE), Some(source));
        assert_eq!(names(&reply.decoded()?), ["of-a", "of-c"]);
        assert!(!reply.text().contains(&scene.b) && !reply.text().contains("of-b"));

        let first = list(&alice, PROTOBUF, "limit=1").await?;
        let token = escape(first["metadata"]["continue"].as_str().context("no token")?);
        let second = list(&alice, PROTOBUF, &format!("limit=1&continue={token}")).await?;
        assert_eq!([names(&first), names(&second)], [["of-a"], ["of-c"]]);

        let mut events = watch(&alice, PROTOBUF, "resourceVersion=0").await?;
        assert_eq!(events.header(SOURCE), Some(source));
        for (namespace, name) in [(&scene.b, "of-b"), (&other, "of-c")] {
            let object = format!("{}/{name}", config_maps(namespace));
            scene.cluster.admin().patch(&object, &json!({"data": {"from": source}})).json().await?;
        }
        for expected in ["ADDED of-a", "ADDED of-c", "MODIFIED of-c"] {
            assert_eq!(next(&mut events).await?, expected);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_watch_adopts_a_grant_and_a_revocation() -> Result<()> {
    let scene = Scene::new().await?;
    let annotations = json!({"metadata": {"annotations": {"tenantmux/access-lost": "false", "z": "kept"}}});
    let object = format!("{}/of-b", config_maps(&scene.b));
    let stored = scene.cluster.admin().patch(&object, &annotations).json().await?;
    let proxy = scene.proxy().await?;
    let mut events = watch(&proxy.client(&scene.alice.token), PROTOBUF, "allowWatchBookmarks=true").await?;
    assert_eq!(next(&mut events).await?, "ADDED of-a");

    let grant = scene.let_alice_read(&scene.b, &["configmaps"]).await?;
    assert_eq!(next(&mut events).await?, "ADDED of-b");
    scene.cluster.revoke(&grant).await?;
    let lost = events.change().await?;
    assert_eq!((&*lost.kind, lost.name(), revision(&lost.object)?), ("DELETED", "of-b", revision(&stored)?));
    assert_eq!(lost.object["metadata"]["annotations"], json!({"tenantmux/access-lost": "true", "z": "kept"}));
    let bookmark = events.event().await?;
    assert_eq!((&*bookmark.kind, bookmark.object["kind"].as_str()), ("BOOKMARK", Some("ConfigMap")));
    Ok(())
}

#[tokio::test]
async fn errors_within_a_watch_are_frames() -> Result<()> {
    let scene = Scene::new().await?;
    let future = "resourceVersion=999999999999&sendInitialEvents=true&resourceVersionMatch=NotOlderThan";
    for config in ["{}", "resources: {configmaps: {cache: forward}}"] {
        let proxy = crate::proxy().config(config).start(scene.cluster).await?;
        let alice = proxy.client(&scene.alice.token);
        expect_expiry(watch(&alice, PROTOBUF, "resourceVersion=1").await?).await?;
        let error = watch(&alice, PROTOBUF, future).await?.event().await?;
        assert_eq!(error.error_code(), Some(504));
        assert!(error.object["protobuf"].as_str().is_some_and(|bytes| bytes.contains("ResourceVersionTooLarge")));

        // The server tells the proxy this in protobuf.
        let refusal = alice.get(&format!("{CONFIG_MAPS}?fieldSelector=data.key%3Dx")).accept(PROTOBUF).send().await?;
        assert!(crate::scene::expect_status(&refusal, 400)?.contains("data.key"));
    }
    Ok(())
}

#[tokio::test]
async fn websocket_messages_are_the_servers() -> Result<()> {
    let scene = Scene::new().await?;
    scene.cluster.config_map(&scene.a, "second").await?;
    let proxy = scene.proxy().await?;
    let (bearer, target) =
        (format!("Bearer {}", scene.alice.token), config_maps(&scene.a) + "?watch=1&resourceVersion=0");
    let messages = async |endpoint: Endpoint| {
        let opened = open(&endpoint, &target, &[ORIGIN, ("authorization", &bearer), ("accept", PROTOBUF)]).await?;
        let (socket, _) = opened.ok().context("refused")?;
        let messages: Vec<_> = tokio::time::timeout(PATIENCE, socket.take(2).collect()).await?;
        anyhow::Ok(messages.into_iter().collect::<Result<Vec<_>, _>>()?)
    };
    let (direct, proxied) = tokio::try_join!(messages(scene.cluster.endpoint()), messages(proxy.endpoint()))?;
    assert!(matches!(&*proxied, [Message::Binary(_), Message::Binary(_)]));
    assert_eq!(proxied, direct);
    assert_eq!(proxy.metrics().await?.count("tenantmux_requests_total", &[("route", "memory")]), 1);
    Ok(())
}

#[tokio::test]
async fn a_list_of_many_chunks_is_the_servers_plain_and_with_gzip() -> Result<()> {
    let scene = Scene::new().await?;
    for name in ["large", "larger"] {
        let large = json!({"metadata": {"name": name}, "data": {"text": "x".repeat(300_000)}});
        scene.cluster.create(&config_maps(&scene.a), &large).await?;
    }
    let proxy = scene.proxy().await?;
    let (alice, own) = (proxy.client(&scene.alice.token), config_maps(&scene.a));
    let exactly = revision(&list(&alice, PROTOBUF, "resourceVersion=0").await?)?;
    let target = format!("{own}?resourceVersionMatch=Exact&resourceVersion={exactly}");
    let direct = scene.cluster.admin().get(&target).accept(PROTOBUF).send().await?.ok()?;

    let plain = alice.get(&target).accept(PROTOBUF).send().await?;
    let packed = alice.get(&target).accept(PROTOBUF).header("accept-encoding", "gzip").send().await?;
    assert_eq!([plain.header(SOURCE), packed.header(SOURCE)], [Some("memory"); 2]);
    let mut unpacked = Vec::new();
    flate2::read::GzDecoder::new(&*packed.body).read_to_end(&mut unpacked)?;
    assert!(plain.body == direct.body && unpacked == direct.body);
    Ok(())
}
