//! Many watchers on one feed.

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;
use testbed::{ControlPlane, Rule, eventually};

use crate::scene::{CONFIG_MAPS, Scene, TABLE, config_maps, list_and_watch, resume, revision, stream_list};

#[tokio::test]
async fn fifty_tenants_ride_on_one_upstream_watch() -> Result<()> {
    let cluster = ControlPlane::builder().start().await?;
    let tenants = try_join_all((0..50).map(async |_| {
        let account = cluster.service_account(&cluster.namespace("tenant").await?, "reader").await?;
        cluster.grant(&account, Some(&account.namespace), &[Rule::read(&["configmaps"])]).await?;
        anyhow::Ok(account)
    }))
    .await?;
    let proxy = crate::proxy().start(&cluster).await?;
    let (admin, before) = (cluster.admin(), cluster.open_watches("configmaps").await?);

    let watches = try_join_all(tenants.iter().enumerate().map(async |(number, tenant)| {
        let client = proxy.client(&tenant.token);
        let (listed, mut watch) = if number % 2 == 0 {
            list_and_watch(&client, CONFIG_MAPS).await?
        } else {
            stream_list(&client, CONFIG_MAPS).await?
        };
        ensure!(listed.is_empty(), "{listed:?}");
        let collection = config_maps(&tenant.namespace);
        let mut written = Vec::new();
        for round in 0..4 {
            let name = format!("round-{round}");
            let (new, path) = (json!({"metadata": {"name": name}}), format!("{collection}/{name}"));
            written.push(("ADDED", admin.post(&collection, &new).json().await?));
            written.push(("MODIFIED", admin.patch(&path, &json!({"data": {"k": "v"}})).json().await?));
            written.push(("DELETED", admin.delete(&path).json().await?));
        }
        written.push(("ADDED", admin.post(&collection, &json!({"metadata": {"name": "last"}})).json().await?));

        let mut position = 0;
        for (kind, object) in written {
            let event = watch.change().await?;
            assert_eq!((event.kind.as_str(), event.namespace()), (kind, tenant.namespace.as_str()));
            if kind == "DELETED" {
                assert_eq!(event.object["metadata"]["uid"], object["details"]["uid"]);
            } else {
                assert_eq!(event.object, object);
            }
            assert!(std::mem::replace(&mut position, revision(&event.object)?) < position);
        }
        Ok(watch)
    }))
    .await?;

    assert_eq!(proxy.metrics().await?.count("tenantmux_watches", &[]), 50);
    // A barrier replaces the feed's watch, and the server counts the old one for a moment longer.
    eventually("exactly one more upstream watch", || async {
        let added = cluster.open_watches("configmaps").await? - before;
        (added == 1).then_some(()).with_context(|| format!("{added} more"))
    })
    .await?;
    drop(watches);
    Ok(())
}

#[tokio::test]
async fn feeds_start_on_first_use_and_serve_every_form_selector_and_namespace() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, .. } = &scene;
    let widgets = scene.widgets().await?;
    let proxy = scene.proxy().await?;
    let (alice, admin) = (proxy.client(&scene.alice.token), proxy.client(cluster.admin_token()));
    let (name, metadata) = (format!("widgets.{}", widgets.group), TABLE.replace("Table", "PartialObjectMetadata"));
    assert!(!proxy.status().await?["feeds"].to_string().contains(&name));

    let mut watches = Vec::new();
    for (client, collection) in [(&alice, widgets.all()), (&alice, widgets.within(a)), (&admin, widgets.within(b))] {
        for (selector, accept) in
            [("", "*/*"), ("labelSelector=x", TABLE), ("fieldSelector=metadata.name%3Dx", &metadata)]
        {
            watches.push(client.get(&format!("{collection}?watch=1&{selector}")).accept(accept).watch().await?);
        }
    }
    assert_eq!(proxy.metrics().await?.count("tenantmux_feed_watchers", &[("resource", &name)]), 9);
    eventually("exactly one upstream watch", || async {
        let labels = [("verb", "WATCH"), ("group", widgets.group.as_str())];
        let open = cluster.metrics().await?.count("apiserver_longrunning_requests", &labels);
        (open == 1).then_some(()).with_context(|| format!("{open} are open"))
    })
    .await
}

#[tokio::test]
async fn watches_opened_during_constant_writes_have_no_gap_and_no_repeat() -> Result<()> {
    const WRITES: usize = 200;
    let scene = Scene::new().await?;
    let proxy = scene.proxy().await?;
    let (admin, alice) = (scene.cluster.admin(), proxy.client(&scene.alice.token));
    let object = format!("{}/of-a", config_maps(&scene.a));

    let (mut revisions, mut readers) = (Vec::new(), Vec::new());
    for count in 0..WRITES {
        revisions.push(revision(&admin.patch(&object, &json!({"data": {"count": count.to_string()}})).json().await?)?);
        if count % 5 == 4 {
            let start = count - count % 4;
            let collection = if count % 2 == 0 { CONFIG_MAPS.to_owned() } else { config_maps(&scene.a) };
            let (alice, from) = (alice.clone(), revisions[start]);
            readers.push((start, tokio::spawn(async move { resume(&alice, &collection, from).await })));
        }
        if count == 0 {
            // Otherwise whichever watch comes first decides how far back the feed reaches.
            resume(&alice, CONFIG_MAPS, revisions[0]).await?;
        }
    }
    for (start, reader) in readers {
        let mut watch = reader.await??;
        for expected in &revisions[start + 1..] {
            assert_eq!(revision(&watch.change().await?.object)?, *expected);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_watcher_that_stops_reading_is_closed_and_holds_nobody_up() -> Result<()> {
    const WRITES: usize = 100;
    let scene = Scene::new().await?;
    let Scene { cluster, a, .. } = &scene;
    // A type of its own keeps these megabytes out of other tests' feeds.
    let widgets = scene.widgets().await?;
    cluster.grant(&scene.bob, Some(a), &[Rule::read(&[&format!("widgets.{}", widgets.group)])]).await?;
    widgets.create(a, "large").await?;
    let proxy = crate::proxy().config("cache: {watchBacklogBytes: 2Mi}").start(cluster).await?;
    let (_, stalled) = stream_list(&proxy.client(&scene.alice.token), &widgets.all()).await?;
    let (_, mut reading) = stream_list(&proxy.client(&scene.bob.token), &widgets.all()).await?;

    let (admin, object) = (cluster.admin(), format!("{}/large", widgets.within(a)));
    admin.patch(&object, &json!({"padding": "x".repeat(100_000)})).json().await?;
    reading.change().await?;
    for count in 0..WRITES {
        admin.patch(&object, &json!({"count": count})).send().await?.ok()?;
        assert_eq!(reading.change().await?.object["count"], count);
    }
    eventually("the stalled watch to be closed unread", || async {
        let metrics = proxy.metrics().await?;
        ensure!(metrics.count("tenantmux_watch_ends_total", &[("reason", "slow_reader")]) == 1);
        ensure!(metrics.count("tenantmux_watches", &[]) == 1);
        Ok(())
    })
    .await?;

    // What it did get has no gap, so it can resume.
    let (events, _) = stalled.finish().await?;
    let counts: Vec<_> = events.iter().filter_map(|event| event.object["count"].as_u64()).collect();
    assert!(counts.len() < WRITES && counts.iter().copied().eq((0..).take(counts.len())), "{counts:?}");
    Ok(())
}
