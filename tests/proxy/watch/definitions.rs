//! CRDs that come, change and go while the proxy runs.

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::{Next, Rule, Watch, eventually, unique};

use crate::scene::{SOURCE, Scene, TABLE, expect_status, list_and_watch, names};

/// Reads to the end, which must tell the client to list again. Returns the names of the deleted objects.
async fn deletions_then_expiry(watch: Watch) -> Result<Vec<String>> {
    let (events, ending) = watch.finish().await?;
    ensure!(events.last().is_some_and(|last| last.error_code() == Some(410)) && ending == Next::Eof, "{events:?}");
    Ok(events.iter().filter(|event| event.kind == "DELETED").map(|event| event.name().to_owned()).collect())
}

#[tokio::test]
async fn a_new_crd_is_served_as_soon_as_the_server_serves_it() -> Result<()> {
    let scene = Scene::new().await?;
    let group = format!("{}.example.com", unique("group"));
    scene.let_alice_read(&scene.a, &[&format!("widgets.{group}")]).await?;
    let proxy = scene.proxy().await?;
    let (alice, collection) = (proxy.client(&scene.alice.token), format!("/apis/{group}/v1/widgets"));
    expect_status(&alice.get(&collection).send().await?, 404)?;

    scene.cluster.simple_crd(&group, "Widget", true).await?;
    let (listed, watch) = list_and_watch(&alice, &collection).await?;
    assert_eq!((listed.len(), watch.header(SOURCE)), (0, Some("memory")));
    Ok(())
}

#[tokio::test]
async fn an_edited_crd_ends_its_watches_and_brings_new_defaults_columns_and_fields() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    widgets.create(&scene.a, "old").await?;
    let proxy = scene.proxy().await?;
    let (alice, admin) = (proxy.client(&scene.alice.token), scene.cluster.admin());
    let (_, mut watch) = list_and_watch(&alice, &widgets.all()).await?;

    admin.patch(&widgets.definition(), &json!({"metadata": {"labels": {"harmless": "yes"}}})).json().await?;
    widgets.create(&scene.a, "new").await?;
    assert_eq!(watch.change().await?.name(), "new");

    let schema = json!({"type": "object", "properties": {"color": {"type": "string", "default": "red"}}});
    let version = json!({
        "name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema},
        "selectableFields": [{"jsonPath": ".color"}],
        "additionalPrinterColumns": [{"name": "Color", "type": "string", "jsonPath": ".color"}],
    });
    admin.patch(&widgets.definition(), &json!({"spec": {"versions": [version]}})).json().await?;
    assert!(deletions_then_expiry(watch).await?.is_empty());

    let reply = alice.get(&format!("{}?resourceVersion=0&fieldSelector=color%3Dred", widgets.all())).send().await?;
    assert_eq!(names(&reply.json()?), ["new", "old"]);
    assert_eq!(reply.json()?["items"][0]["color"], "red");
    let mut rows =
        alice.get(&format!("{}?watch=1&fieldSelector=color%3Dred", widgets.all())).accept(TABLE).watch().await?;
    assert_eq!(rows.change().await?.object["columnDefinitions"][1]["name"], "Color");
    Ok(())
}

#[tokio::test]
async fn a_crd_that_is_deleted_and_made_again_keeps_nothing_of_its_first_life() -> Result<()> {
    let scene = Scene::new().await?;
    let widgets = scene.widgets().await?;
    widgets.create(&scene.a, "first-life").await?;
    let proxy = scene.proxy().await?;
    let (alice, admin) = (proxy.client(&scene.alice.token), scene.cluster.admin());
    let delete = async || {
        admin.delete(&widgets.definition()).json().await?;
        eventually("the CRD to go", || async { expect_status(&admin.get(&widgets.definition()).send().await?, 404) })
            .await
    };
    let (_, watch) = list_and_watch(&alice, &widgets.all()).await?;

    delete().await?;
    assert_eq!(deletions_then_expiry(watch).await?, ["first-life"]);
    for collection in [widgets.all(), widgets.within(&scene.a)] {
        assert_eq!(alice.get(&format!("{collection}?resourceVersion=0")).send().await?.status, 404);
    }

    scene.cluster.simple_crd(&widgets.group, "Widget", true).await?;
    widgets.create(&scene.a, "second-life").await?;
    let (listed, watch) = list_and_watch(&alice, &widgets.all()).await?;
    assert_eq!(listed, ["second-life"]);

    // Made again at once, and cluster-scoped, so that Alice's Role no longer counts.
    delete().await?;
    scene.cluster.simple_crd(&widgets.group, "Widget", false).await?;
    deletions_then_expiry(watch).await?;
    expect_status(&alice.get(&format!("{}?resourceVersion=0", widgets.all())).send().await?, 403)?;
    scene.cluster.grant(&scene.alice, None, &[Rule::read(&[&format!("widgets.{}", widgets.group)])]).await?;
    scene.rbac_reaches(&proxy).await?;
    assert!(list_and_watch(&alice, &widgets.all()).await?.0.is_empty());
    Ok(())
}
