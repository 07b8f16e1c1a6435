//! Cluster-wide resumes that the API server would allow, and that no feed serves.

use anyhow::Result;
use testbed::Rule;

use crate::scene::{CONFIG_MAPS, SOURCE, Scene, expect_expiry, resume, revision};

const FORWARDING: &str = "resources: {configmaps: {cache: forward}}";

#[tokio::test]
async fn a_client_whose_view_became_whole_while_it_was_away_must_list_again() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = crate::proxy().config(FORWARDING).start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);
    let before = revision(&alice.get(CONFIG_MAPS).json().await?)?;
    scene.cluster.grant(&scene.alice, None, &[Rule::read(&["configmaps"])]).await?;
    scene.rbac_reaches(&proxy).await?;

    for unknown in ["", "&newParameter=1"] {
        let target = format!("{CONFIG_MAPS}?watch=1&timeoutSeconds=2&resourceVersion={before}{unknown}");
        expect_expiry(alice.watch(&target).await?).await?;
    }
    let own = format!("{CONFIG_MAPS}?fieldSelector=metadata.name%3Dafter-{}", scene.b);
    let listed = revision(&alice.get(&format!("{own}&resourceVersion={before}")).json().await?)?;
    let mut watch = alice.watch(&format!("{own}&watch=1&resourceVersion={listed}")).await?;
    let created = scene.cluster.config_map(&scene.b, &format!("after-{}", scene.b)).await?;
    assert_eq!(watch.change().await?.object, created);
    Ok(())
}

#[tokio::test]
async fn an_administrators_watch_is_forwarded_after_any_list() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    widgets.create(&scene.a, "old").await?;
    widgets.create(&scene.b, "old").await?;
    // The server's cache of this quiet type stays at a revision from before the proxy's start.
    scene.cluster.admin().get(&format!("{}?resourceVersion=0", widgets.all())).json().await?;
    scene.tick().await?;
    let config = format!("resources: {{widgets.{}: {{cache: forward}}}}", widgets.group);
    let proxy = crate::proxy().config(&config).start(scene.cluster).await?;
    let admin = proxy.client(scene.cluster.admin_token());

    for (number, query) in ["resourceVersion=0&limit=1", "resourceVersion=1", ""].iter().enumerate() {
        let list = admin.get(&format!("{}?{query}", widgets.all())).json().await?;
        assert_eq!(list["items"].as_array().map(Vec::len), Some(2 + number), "{query}");
        let mut watch = resume(&admin.on_new_connection(), &widgets.all(), revision(&list)?).await?;
        let created = widgets.create(&scene.a, &format!("new-{number}")).await?;
        assert_eq!((watch.change().await?.object, watch.header(SOURCE)), (created, None), "{query}");
    }
    Ok(())
}
