//! A type's feed in protobuf, alone and beside the one in JSON.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::{PROTOBUF, Proxy, eventually};

use super::{JSON, list, next, watch};
use crate::scene::{CONFIG_MAPS, Flow, Interceptor, SOURCE, Scene, Verdict, config_maps, elements};
use crate::scene::{expect_expiry, expect_status, names, revision};
use crate::tenants::support::{await_metric, metric};

async fn cached_encodings(proxy: &Proxy) -> Result<Vec<String>> {
    let status = proxy.status().await?;
    let feeds = elements(&status["feeds"]).iter().filter(|feed| feed["resource"] == "configmaps");
    Ok(feeds.filter_map(|feed| feed["encoding"].as_str().map(str::to_owned)).collect())
}

#[tokio::test]
async fn each_encoding_is_cached_on_demand_and_both_are_one_type() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = crate::proxy().config("cache: {maxTypes: 1}").start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);
    let _first = watch(&alice, PROTOBUF, "resourceVersion=0").await?;
    assert_eq!(cached_encodings(&proxy).await?, ["protobuf"]);
    let second = watch(&alice, JSON, "resourceVersion=0").await?;
    assert_eq!(second.header(SOURCE), Some("memory"));
    assert_eq!(cached_encodings(&proxy).await?, ["JSON", "protobuf"]);

    let metrics = proxy.metrics().await?;
    let series = metrics.samples("tenantmux_feed_watchers").filter(|it| it.labels["resource"] == "configmaps");
    assert_eq!(series.count(), 1);
    assert_eq!(metrics.count("tenantmux_feed_watchers", &[("resource", "configmaps")]), 2);
    Ok(())
}

#[tokio::test]
async fn a_warm_type_is_warm_in_both_encodings() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = crate::proxy().config("resources: {configmaps: {cache: warm}}").start(scene.cluster).await?;
    assert_eq!(cached_encodings(&proxy).await?, ["JSON", "protobuf"]);
    Ok(())
}

#[tokio::test]
async fn a_watch_follows_a_list_in_the_other_encoding_whoever_starts_its_feed() -> Result<()> {
    for (listed_in, watched_in) in [(JSON, PROTOBUF), (PROTOBUF, JSON)] {
        // From memory; from upstream beside a feed; and from upstream with none.
        for (has_feed, query) in [(true, "resourceVersion=0"), (true, ""), (false, "")] {
            let scene = Scene::new().await?;
            let proxy = scene.proxy().await?;
            let (alice, bob) = (proxy.client(&scene.alice.token), proxy.client(&scene.bob.token));
            let mut witness = if has_feed { Some(watch(&bob, listed_in, "resourceVersion=0").await?) } else { None };
            let listed = revision(&list(&alice, listed_in, query).await?)?;

            scene.cluster.config_map(&scene.a, "later").await?;
            scene.cluster.config_map(&scene.b, "last").await?;
            while let Some(witness) = &mut witness
                && next(witness).await? != "ADDED last"
            {}
            let _starter = watch(&bob, watched_in, "resourceVersion=0").await?;
            let mut events = watch(&alice, watched_in, &format!("resourceVersion={listed}")).await?;
            assert_eq!(next(&mut events).await?, "ADDED later", "after {listed_in} with {query:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_list_is_new_enough_for_the_other_encodings_feed_after_that_has_listed_again() -> Result<()> {
    let scene = Scene::new().await?;
    let (flow, is_first) = (tokio::sync::watch::Sender::new(Flow::Open), AtomicBool::new(true));
    let gate = flow.subscribe();
    let judge = move |target: &str, _: &[u8]| {
        let is_gated = target.starts_with("/api/v1/podtemplates?watch") && is_first.swap(false, Relaxed);
        if is_gated { Verdict::Gate(gate.clone()) } else { Verdict::Pass }
    };
    let upstream = Interceptor::start(scene.cluster, judge).await?;
    scene.let_alice_read(&scene.a, &["podtemplates"]).await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);
    let any_state = |accept| alice.get("/api/v1/podtemplates?resourceVersion=0").accept(accept);
    // The first feed is the one that expires.
    for accept in [JSON, PROTOBUF] {
        any_state(accept).send().await?.ok()?;
    }

    let (now, lists) = (scene.tick().await?, metric(&proxy, "feed_lists_total", &[]).await?);
    flow.send_replace(Flow::Expired);
    await_metric(&proxy, "feed_lists_total", &[], lists + 1..).await?;
    assert!(revision(&any_state(PROTOBUF).send().await?.ok()?.decoded()?)? >= now);
    Ok(())
}

/// The entry of `data` that `marked` writes, from its field's header on.
const MARK: &[u8] = b"\x12\x0c\x0a\x04mark\x12\x04here";

async fn marked(scene: &Scene, name: &str) -> Result<()> {
    let object = json!({"metadata": {"name": name}, "data": {"mark": "here"}});
    scene.cluster.create(&config_maps(&scene.a), &object).await.map(drop)
}

#[tokio::test]
async fn a_field_that_the_proxy_does_not_know_survives() -> Result<()> {
    const UNKNOWN: &[u8] = b"\x7a\x0c\x0a\x04mark\x12\x04here";
    let scene = Scene::new().await?;
    marked(&scene, "listed").await?;
    let upstream = Interceptor::start(scene.cluster, |target, _| {
        if target.contains("configmaps?") { Verdict::Patch(MARK, UNKNOWN) } else { Verdict::Pass }
    })
    .await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);

    let listed = list(&alice, PROTOBUF, "resourceVersion=0").await?;
    let mut events = watch(&alice, PROTOBUF, &format!("resourceVersion={}", revision(&listed)?)).await?;
    marked(&scene, "watched").await?;
    for object in [&listed["items"][0], &events.change().await?.object] {
        let has_field = |bytes: &str| bytes.contains(&UNKNOWN.escape_ascii().to_string());
        assert!(object["protobuf"].as_str().is_some_and(has_field), "{object}");
    }
    Ok(())
}

/// It claims to be longer than its object.
const BROKEN: &[u8] = b"\x12\x7f\x0a\x04mark\x12\x04here";

#[tokio::test]
async fn a_broken_frame_makes_the_feed_list_again_and_reaches_no_client() -> Result<()> {
    let scene = Scene::new().await?;
    let upstream = Interceptor::start(scene.cluster, |target, _| {
        if target.contains("configmaps?watch") { Verdict::Patch(MARK, BROKEN) } else { Verdict::Pass }
    })
    .await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);
    let mut events = watch(&alice, PROTOBUF, "resourceVersion=0").await?;
    assert_eq!(next(&mut events).await?, "ADDED of-a");

    marked(&scene, "broken").await?;
    expect_expiry(events).await?;
    eventually("the object", || async {
        ensure!(names(&list(&alice, PROTOBUF, "resourceVersion=0").await?) == ["broken", "of-a"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_broken_list_is_an_error_and_never_a_part() -> Result<()> {
    let scene = Scene::new().await?;
    marked(&scene, "zz").await?;
    let upstream = Interceptor::start(scene.cluster, |target, _| {
        if target.contains("configmaps?") { Verdict::Patch(MARK, BROKEN) } else { Verdict::Pass }
    })
    .await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);
    for query in ["", "resourceVersion=0"] {
        expect_status(&alice.get(&format!("{CONFIG_MAPS}?{query}")).accept(PROTOBUF).send().await?, 503)?;
        assert_eq!(names(&list(&alice, JSON, query).await?), ["of-a", "zz"]);
    }
    Ok(())
}
