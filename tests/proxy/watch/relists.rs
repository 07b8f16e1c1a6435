//! A feed that has to list, and lists that fail.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use testbed::Rule;

use crate::scene::{
    CONFIG_MAPS, Flow, Interceptor, Scene, Verdict, expect_expiry, expect_status, list_and_watch, names, resume,
    revision,
};
use crate::shares::support::{LONG_WINDOW, expect_changes};

#[tokio::test]
async fn after_a_relist_only_watches_whose_objects_differ_are_ended() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    scene.cluster.grant(&scene.bob, Some(&scene.b), &[Rule::read(&[&format!("widgets.{}", widgets.group)])]).await?;
    widgets.create(&scene.a, "same").await?;
    let (upstream, flow) = Interceptor::gating(scene.cluster, &widgets.all()).await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let (_, mut alices) = list_and_watch(&proxy.client(&scene.alice.token), &widgets.all()).await?;
    let (_, bobs) = list_and_watch(&proxy.client(&scene.bob.token), &widgets.all()).await?;

    flow.send_replace(Flow::Held);
    let missed = revision(&widgets.create(&scene.b, "missed").await?)?;
    flow.send_replace(Flow::Expired);
    expect_expiry(bobs).await?;
    let bookmark = alices.event().await?;
    assert!(bookmark.kind == "BOOKMARK" && revision(&bookmark.object)? >= missed, "{bookmark:?}");
    widgets.create(&scene.a, "next").await?;
    assert_eq!(alices.change().await?.name(), "next");
    assert_eq!(list_and_watch(&proxy.client(&scene.bob.token), &widgets.all()).await?.0, ["missed"]);
    Ok(())
}

#[tokio::test]
async fn a_revocation_that_only_a_relist_shows_counts_like_any_other() -> Result<()> {
    let scene = Scene::new().await?;
    let grant = scene.let_alice_read(&scene.b, &["configmaps"]).await?;
    let (upstream, flow) =
        Interceptor::gating(scene.cluster, "/apis/rbac.authorization.k8s.io/v1/rolebindings").await?;
    let proxy = upstream.proxy().config(LONG_WINDOW).start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);
    let (_, mut alices) = list_and_watch(&alice, CONFIG_MAPS).await?;
    let (_, mut bobs) = list_and_watch(&proxy.client(&scene.bob.token), CONFIG_MAPS).await?;

    flow.send_replace(Flow::Held);
    scene.cluster.revoke(&grant).await?;
    let before_relist = scene.tick().await?;
    scene.tick().await?;
    flow.send_replace(Flow::Expired);
    expect_changes(&mut alices, &["LOST of-b"]).await?;
    scene.cluster.config_map(&scene.b, "new").await?;
    assert_eq!(bobs.change().await?.name(), "new");
    expect_expiry(resume(&alice, CONFIG_MAPS, before_relist).await?).await?;
    assert_eq!(list_and_watch(&alice, CONFIG_MAPS).await?.0, ["of-a"]);
    Ok(())
}

#[tokio::test]
async fn a_list_that_expires_on_page_two_is_never_served_in_part() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    let all: Vec<_> = (0..510).map(|number| format!("w{number:03}")).collect();
    stream::iter(&all).map(|name| widgets.create(&scene.a, name)).buffer_unordered(8).try_collect::<Vec<_>>().await?;
    let (feed, struck) = (widgets.all(), AtomicBool::new(false));
    let upstream = Interceptor::start(scene.cluster, move |target, _| {
        let strikes = target.starts_with(&feed) && target.contains("continue=") && !struck.swap(true, SeqCst);
        if strikes { Verdict::failure(410, "Expired") } else { Verdict::Pass }
    })
    .await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;

    assert_eq!(list_and_watch(&proxy.client(&scene.alice.token), &widgets.all()).await?.0, all);
    assert_eq!(upstream.seen(&format!("{}?includeObject=Object&limit=500&continue=", widgets.all())).len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_type_whose_list_always_fails_gives_an_error_and_spares_the_others() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    let upstream = Interceptor::start(scene.cluster, |target, _| {
        if target.contains("/widgets?") { Verdict::failure(500, "InternalError") } else { Verdict::Pass }
    })
    .await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);

    for collection in [widgets.all(), widgets.within(&scene.a)] {
        for (query, code) in [("resourceVersion=0", 500), ("limit=500", 500), ("watch=1", 503)] {
            expect_status(&alice.get(&format!("{collection}?{query}")).send().await?, code)?;
        }
    }
    let other = alice.get("/api/v1/configmaps?resourceVersion=0").json().await?;
    assert_eq!(names(&other), ["of-a"]);
    Ok(())
}
