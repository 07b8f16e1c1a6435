//! A custom type whose conversion webhook is dead. Bob's namespace holds an object that needs it, and Alice's none.
//!
//! The API server's cache of the other version cannot fill. It answers a list with 429 at once, unless that has a
//! limit: then it reads etcd, and needs the webhook only for the objects that it finds.

use std::net::{SocketAddr, TcpListener};

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::{Port, eventually};
use tokio::sync::watch;

use super::support::retry_delay;
use crate::scene::{CONFIG_MAPS, Flow, Interceptor, Scene, Verdict, Widgets, list_and_watch, names};
use crate::tenants::support::expect_added;

#[tokio::test]
async fn a_dead_conversion_webhook_delays_no_list() -> Result<()> {
    let (refusing, silent) = (Port::reserve()?, Port::reserve()?);
    let _never_accepting = TcpListener::bind(silent.address())?;
    tokio::try_join!(lists_go_on(refusing.address(), Flow::Open), lists_go_on(silent.address(), Flow::Held)).map(drop)
}

/// The server gives up on a silent webhook after 10 s. If the feed's `first_load` is held, it never ends, and nor does
/// a list that waits for it.
async fn lists_go_on(webhook: SocketAddr, first_load: Flow) -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    widgets.create(&scene.b, "foreign").await?;
    let v2 = add_version(&scene, &widgets, webhook).await?;
    let (whole_type, (flow, gate)) = (format!("{v2}/widgets?"), watch::channel(first_load));
    let loads = whole_type.clone();
    let judge = move |target: &str, _: &[u8]| {
        if target.starts_with(&loads) { Verdict::Delay(gate.clone()) } else { Verdict::Pass }
    };
    let upstream = Interceptor::start(scene.cluster, judge).await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let (alice, directly) = (proxy.client(&scene.alice.token), scene.cluster.client(&scene.alice.token));

    let own = format!("{v2}/namespaces/{}/widgets", scene.a);
    for (query, code) in [("resourceVersion=0&limit=500", 200), ("resourceVersion=0", 429)] {
        let servers = directly.get(&format!("{own}?{query}")).send().await?;
        ensure!(servers.status == code, "directly, {query} got {servers}");
        for collection in [&format!("{v2}/widgets"), &own] {
            let reply = alice.get(&format!("{collection}?{query}")).send().await?;
            let is_right = match reply.status {
                200 => names(&reply.json()?).is_empty(),
                status => status == code && retry_delay(&reply).is_some(),
            };
            ensure!(is_right, "{collection}?{query} got {reply}");
        }
    }
    let loads = eventually("the feed's load", || async {
        let loads = upstream.seen(&whole_type).len();
        ensure!(loads > 0);
        Ok(loads)
    })
    .await?;
    ensure!(first_load == Flow::Open || loads == 1, "the lists outlasted the first of {loads} loads");
    flow.send_replace(Flow::Open);

    // The stored version needs no webhook, and neither does any other type.
    let (_, mut stored) = list_and_watch(&alice, &widgets.all()).await?;
    widgets.create(&scene.a, "own").await?;
    expect_added(&mut stored, "own").await?;
    ensure!(list_and_watch(&alice, CONFIG_MAPS).await?.0 == ["of-a"]);

    let mended = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}});
    scene.cluster.admin().patch(&widgets.definition(), &mended).json().await?;
    eventually("the other version to be served", || async {
        let (listed, _) = list_and_watch(&alice, &format!("{v2}/widgets")).await?;
        ensure!(listed == ["own"], "{listed:?}");
        Ok(())
    })
    .await
}

/// Serves the type as v2 too, and returns that version's path.
async fn add_version(scene: &Scene, widgets: &Widgets, webhook: SocketAddr) -> Result<String> {
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let versions = ["v1", "v2"].map(|it| json!({"name": it, "served": true, "storage": it == "v1", "schema": schema}));
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": format!("https://{webhook}")}});
    let spec = json!({"versions": versions, "conversion": {"strategy": "Webhook", "webhook": webhook}});
    let (admin, v2) = (scene.cluster.admin(), format!("/apis/{}/v2", widgets.group));
    admin.patch(&widgets.definition(), &json!({"spec": spec})).json().await?;
    eventually("v2 to be discoverable", || admin.get(&v2).json()).await.map(|_| v2)
}
