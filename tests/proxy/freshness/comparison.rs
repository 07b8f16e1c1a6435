//! Fresh reads that are proven by counting the server's metadata, and wide Tables.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use testbed::eventually;

use crate::scene::{
    CONFIG_MAPS, Flow, Interceptor, SOURCE, Scene, TABLE, Verdict, config_maps, elements, escape, list_and_watch,
    names, resume, revision,
};

/// Lets Alice read 20 more namespaces, each with a ConfigMap.
async fn widen(scene: &Scene) -> Result<Vec<String>> {
    let lend = async |number: usize| {
        let namespace = scene.cluster.namespace("lent").await?;
        scene.let_alice_read(&namespace, &["configmaps"]).await?;
        scene.cluster.config_map(&namespace, &format!("lent-{number}")).await.map(|_| namespace)
    };
    try_join_all((0..20).map(lend)).await
}

#[tokio::test]
async fn every_list_shows_the_writes_before_it_under_constant_churn() -> Result<()> {
    let scene = Scene::new().await?;
    let (namespaces, admin, proxy) = (widen(&scene).await?, scene.cluster.admin(), scene.proxy().await?);
    let alice = proxy.client(&scene.alice.token);
    list_and_watch(&alice, CONFIG_MAPS).await?;

    let write_and_read = async |namespace: &String| {
        let object = format!("{}/{namespace}", config_maps(namespace));
        for round in 0..15 {
            let written = match round % 3 {
                0 => Some(scene.cluster.config_map(namespace, namespace).await?),
                1 => Some(admin.patch(&object, &json!({"data": {"round": round.to_string()}})).json().await?),
                _ => admin.delete(&object).json().await.map(|_| None)?,
            };
            // Otherwise the feed would simply have reached the cluster's revision.
            let now = scene.tick().await?;
            let list = alice.get(CONFIG_MAPS).json().await?;
            let listed = elements(&list["items"]).iter().find(|item| item["metadata"]["name"] == **namespace);
            ensure!(listed.map(revision).transpose()? == written.as_ref().map(revision).transpose()?, "{list}");
            ensure!(revision(&list)? >= now, "{list}");
        }
        Ok(())
    };
    try_join_all(namespaces[..4].iter().map(write_and_read)).await?;
    assert!(proxy.metrics().await?.count("tenantmux_comparisons_total", &[("result", "proven")]) > 30);
    Ok(())
}

#[tokio::test]
async fn a_feed_that_is_behind_is_trusted_only_while_its_share_is_the_same() -> Result<()> {
    let scene = Scene::new().await?;
    let (widgets, admin) = (scene.widgets().await?, scene.cluster.admin());
    let path = |name: &str| format!("{}/{name}", widgets.within(&scene.a));
    try_join_all(["one", "two", "three"].map(|name| widgets.create(&scene.a, name))).await?;
    let (upstream, flow) = Interceptor::gating(scene.cluster, &widgets.all()).await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);
    let (_, mut watch) = list_and_watch(&alice, &widgets.all()).await?;

    flow.send_replace(Flow::Held);
    widgets.create(&scene.b, "foreign").await?;
    widgets.create(&scene.a, "brief").await?;
    admin.delete(&path("brief")).json().await?;
    let (now, mut next, mut listed) = (scene.tick().await?, String::new(), Vec::new());
    let mut revisions = BTreeSet::new();
    while listed.len() < 3 {
        let reply = alice.get(&format!("{}?limit=2&continue={next}", widgets.all())).send().await?.ok()?;
        let page = reply.json()?;
        assert_eq!(reply.header(SOURCE), Some("memory"));
        next = escape(page["metadata"]["continue"].as_str().unwrap_or_default());
        listed.extend(names(&page));
        revisions.insert(revision(&page)?);
    }
    let revisions = Vec::from_iter(revisions);
    assert_eq!(listed, ["one", "three", "two"]);
    assert!(revisions.len() == 1 && revisions[0] >= now, "{revisions:?}");
    let mut following = resume(&alice, &widgets.all(), revisions[0]).await?;

    // Neither of these changes the number of objects.
    let change = json!({"metadata": {"labels": {"changed": "yes"}}});
    let changed = revision(&admin.patch(&path("one"), &change).json().await?)?;
    assert_eq!(revision(&alice.get(&widgets.all()).json().await?["items"][0])?, changed);
    flow.send_replace(Flow::Open);
    assert_eq!(following.change().await?.name(), "one");
    while watch.change().await?.name() != "one" {}

    flow.send_replace(Flow::Held);
    admin.delete(&path("two")).json().await?;
    assert_eq!(names(&alice.get(&widgets.all()).json().await?), ["one", "three"]);
    Ok(())
}

#[tokio::test]
async fn a_wide_table_takes_a_few_requests_and_shows_only_the_share() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    let resource = format!("widgets.{}", widgets.group);
    let lend = async |number: usize| {
        let namespace = scene.cluster.namespace("lent").await?;
        scene.let_alice_read(&namespace, &[&resource]).await?;
        widgets.create(&namespace, &format!("lent-{number}")).await
    };
    try_join_all((0..20).map(lend)).await?;
    widgets.create(&scene.b, "foreign").await?;
    let (is_broken, whole_page) = (Arc::new(AtomicBool::new(false)), format!("{}?limit=501", widgets.all()));
    let breaks = is_broken.clone();
    let judge = move |target: &str, _: &[u8]| {
        if breaks.load(Relaxed) && target.starts_with(&whole_page) {
            Verdict::failure(500, "InternalError")
        } else {
            Verdict::Pass
        }
    };
    let upstream = Interceptor::start(scene.cluster, judge).await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);

    let page = async |query: &str| -> Result<Value> {
        let reply = alice.get(&format!("{}?{query}", widgets.all())).accept(TABLE).send().await?.ok()?;
        ensure!(!reply.text().contains("foreign") && !reply.text().contains(&scene.b), "{reply}");
        reply.json()
    };
    let first = eventually("a first page", || page("limit=15")).await?;
    let token = escape(first["metadata"]["continue"].as_str().unwrap_or_default());
    let rest = page(&format!("limit=15&continue={token}")).await?;
    let listed: BTreeSet<_> = [names(&first), names(&rest)].concat().into_iter().collect();
    assert_eq!((names(&first).len(), listed), (15, (0..20).map(|number| format!("lent-{number}")).collect()));
    assert!(upstream.seen("/widgets?").len() < 10, "{} requests", upstream.seen("/widgets?").len());

    // The proxy tests no caller's selector on other tenants' objects.
    assert_eq!(names(&page("labelSelector=none").await?), [""; 0]);
    assert!(upstream.seen("labelSelector").iter().all(|request| request.headers.contains_key("impersonate-user")));
    // Whatever makes the whole type fail leaves the caller's own namespaces.
    is_broken.store(true, Relaxed);
    assert_eq!(names(&page("limit=500").await?).len(), 20);
    Ok(())
}
