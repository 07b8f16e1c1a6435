//! A read without a resourceVersion includes every write that finished before it.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;
use testbed::{Rule, eventually};

use crate::scene::{Flow, Interceptor, SOURCE, Scene, list_and_watch, names, stream_list};

/// Gives Alice a share of so many parts that listing each upstream is not cheap.
async fn widen(scene: &Scene, resource: &str, parts: usize) -> Result<()> {
    let names: Vec<_> = (0..parts).map(|number| format!("named-{number}")).collect();
    let rule = Rule::read(&[resource]).names(&names.iter().map(String::as_str).collect::<Vec<_>>());
    scene.cluster.grant(&scene.alice, Some(&scene.b), &[rule]).await.map(drop)
}

#[tokio::test]
async fn a_stalled_feed_never_makes_a_consistent_read_stale() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    let resource = format!("widgets.{}", widgets.group);
    widen(&scene, &resource, 20).await?;
    scene.cluster.grant(&scene.bob, Some(&scene.a), &[Rule::read(&[&resource])]).await?;
    widgets.create(&scene.a, "deleted").await?;
    let (upstream, flow) = Interceptor::gating(scene.cluster, &widgets.all()).await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let (wide, narrow) = (proxy.client(&scene.alice.token), proxy.client(&scene.bob.token));
    list_and_watch(&narrow, &widgets.all()).await?;

    flow.send_replace(Flow::Held);
    scene.cluster.admin().delete(&format!("{}/deleted", widgets.within(&scene.a))).json().await?;
    widgets.create(&scene.a, "created").await?;
    assert_eq!(names(&narrow.get(&format!("{}?resourceVersion=0", widgets.all())).json().await?), ["deleted"]);

    let mut watches = Vec::new();
    for (client, collection) in [(&narrow, widgets.all()), (&narrow, widgets.within(&scene.a)), (&wide, widgets.all())]
    {
        let (list, (streamed, watch)) =
            tokio::try_join!(client.get(&collection).json(), stream_list(client, &collection))?;
        assert_eq!([names(&list), streamed], [["created"], ["created"]]);
        watches.push(watch);
    }
    assert!(proxy.metrics().await?.count("tenantmux_barriers_total", &[("result", "failed")]) > 0);

    // Each watch began ahead of the feed, and must not get what its initial state already held.
    flow.send_replace(Flow::Open);
    widgets.create(&scene.a, "next").await?;
    for mut watch in watches {
        assert_eq!(watch.change().await?.name(), "next");
    }
    Ok(())
}

#[tokio::test]
async fn a_wide_share_waits_behind_a_shared_barrier_for_an_event_in_flight() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    widen(&scene, &format!("widgets.{}", widgets.group), 20).await?;
    let (upstream, flow) = Interceptor::gating(scene.cluster, &widgets.all()).await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);
    list_and_watch(&alice, &widgets.all()).await?;

    flow.send_replace(Flow::Held);
    widgets.create(&scene.a, "in-flight").await?;
    // The cluster is now past the type's last event, so only a bookmark can prove that nothing else is missing.
    scene.tick().await?;
    let short_watches =
        || upstream.seen(&widgets.all()).iter().filter(|it| it.uri.to_string().ends_with("Seconds=3")).count();
    let before = short_watches();
    let release = async {
        eventually("a barrier", || async {
            ensure!(short_watches() > before);
            Ok(())
        })
        .await?;
        Ok(flow.send_replace(Flow::Open))
    };
    let (replies, _) = tokio::try_join!(try_join_all((0..30).map(|_| alice.get(&widgets.all()).send())), release)?;

    for reply in replies {
        assert_eq!((names(&reply.json()?), reply.header(SOURCE)), (vec!["in-flight".to_owned()], Some("memory")));
    }
    assert!(short_watches() - before < 5);
    assert!(upstream.seen(&widgets.all()).len() < 30);
    Ok(())
}

#[tokio::test]
async fn a_storm_of_consistent_lists_does_not_all_reach_the_server() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    widen(&scene, &format!("widgets.{}", widgets.group), 9).await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    assert_eq!(alice.get(&widgets.all()).send().await?.header(SOURCE), Some("upstream"));

    widgets.create(&scene.a, "new").await?;
    let replies = try_join_all((0..200).map(|_| alice.get(&widgets.all()).send())).await?;
    for reply in &replies {
        assert_eq!(names(&reply.json()?), ["new"]);
    }
    assert!(replies.iter().filter(|reply| reply.header(SOURCE) == Some("memory")).count() > 150);
    Ok(())
}

#[tokio::test]
async fn events_have_no_barrier_but_can_be_compared() -> Result<()> {
    let scene = Scene::new().await?;
    scene.let_alice_read(&scene.a, &["events"]).await?;
    widen(&scene, "events", 20).await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    let (_, mut watch) = list_and_watch(&alice, "/api/v1/events").await?;

    let event = json!({"metadata": {"name": "new"}, "involvedObject": {"namespace": scene.a}});
    scene.cluster.create(&format!("/api/v1/namespaces/{}/events", scene.a), &event).await?;
    scene.tick().await?;
    let reply = alice.get("/api/v1/events").send().await?;
    assert_eq!((names(&reply.json()?), reply.header(SOURCE)), (vec!["new".to_owned()], Some("memory")));
    assert_eq!(watch.change().await?.name(), "new");
    Ok(())
}

#[tokio::test]
async fn a_caller_who_may_only_watch_gets_a_current_state_from_memory() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    let rule = Rule::new(&["watch"], &[&format!("widgets.{}", widgets.group)]);
    scene.cluster.grant(&scene.bob, Some(&scene.b), &[rule]).await?;
    widgets.create(&scene.a, "hidden").await?;
    let proxy = scene.proxy().await?;
    let bob = proxy.client(&scene.bob.token);

    let mut written = Vec::new();
    for (name, collection) in [("one", widgets.all()), ("two", widgets.within(&scene.b))] {
        written.push(name);
        widgets.create(&scene.b, name).await?;
        let (streamed, watch) = stream_list(&bob, &collection).await?;
        assert_eq!(streamed, written);
        assert_eq!(watch.header(SOURCE), Some("memory"));
        assert_eq!(bob.get(&collection).send().await?.status, 403);
    }
    Ok(())
}
