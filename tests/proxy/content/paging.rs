//! `limit` and `continue`.

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::Value;
use testbed::Rule;

use crate::scene::{
    CONFIG_MAPS, Interceptor, SOURCE, Scene, Verdict, config_maps, expect_status, list_and_watch, names, revision,
};

fn token(page: &Value) -> Result<&str> {
    page["metadata"]["continue"].as_str().with_context(|| format!("no next page after {page}"))
}

fn next_page(page: &Value) -> Result<String> {
    Ok(format!("{CONFIG_MAPS}?limit=2&continue={}", token(page)?))
}

#[tokio::test]
async fn pages_show_one_revision_on_any_replica_from_memory_or_upstream() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, .. } = &scene;
    cluster.grant(&scene.alice, Some(b), &[Rule::read(&["configmaps"]).names(&["b1", "b3", "b4"])]).await?;
    for (namespace, name) in [(a, "a1"), (a, "a2"), (a, "a3"), (b, "b1"), (b, "b2"), (b, "b3"), (b, "b4")] {
        cluster.config_map(namespace, name).await?;
    }
    let (warm, cold) = tokio::try_join!(scene.proxy(), scene.proxy())?;
    let (warm, cold) = (warm.client(&scene.alice.token), cold.client(&scene.alice.token));
    let (all, mut watch) = list_and_watch(&warm, CONFIG_MAPS).await?;
    let mut page = cold.get(&format!("{CONFIG_MAPS}?limit=2")).json().await?;
    let (first_revision, mut listed) = (revision(&page)?, names(&page));
    cluster.admin().delete(&format!("{}/b3", config_maps(b))).json().await?;
    cluster.config_map(a, "later").await?;
    assert_eq!([watch.change().await?.name(), watch.change().await?.name()], ["b3", "later"]);

    while let Ok(target) = next_page(&page) {
        let (from_memory, from_upstream) = (warm.get(&target).send().await?, cold.get(&target).send().await?);
        assert_eq!([from_memory.header(SOURCE), from_upstream.header(SOURCE)], [Some("memory"), Some("upstream")]);
        page = from_memory.json()?;
        assert_eq!(page["items"], from_upstream.json()?["items"]);
        assert_eq!(page["metadata"]["continue"], from_upstream.json()?["metadata"]["continue"]);
        assert_eq!(revision(&page)?, first_revision);
        listed.extend(names(&page));
        assert_eq!(page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0), (all.len() - listed.len()) as u64);
    }
    assert_eq!(listed, ["a1", "a2", "a3", "of-a", "b1", "b3", "b4"]);
    Ok(())
}

#[tokio::test]
async fn a_token_reveals_nothing_and_grants_nothing() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, .. } = &scene;
    let grant = cluster.grant(&scene.alice, Some(b), &[Rule::read(&["configmaps"]).names(&["of-b"])]).await?;
    cluster.config_map(a, "first").await?;
    cluster.config_map(b, "hidden").await?;
    let proxy = scene.proxy().await?;
    let (alice, bob) = (proxy.client(&scene.alice.token), proxy.client(&scene.bob.token));
    let page = alice.get(&format!("{CONFIG_MAPS}?limit=2")).json().await?;
    let contents = String::from_utf8(URL_SAFE_NO_PAD.decode(token(&page)?.trim_start_matches("tm1."))?)?;
    assert!(contents.ends_with("/of-a") && !contents.contains(b), "{contents}");
    assert_eq!(names(&alice.get(&next_page(&page)?).json().await?), ["of-b"]);

    expect_status(&bob.get(&next_page(&page)?).send().await?, 410)?;
    let servers = cluster.admin().get(&format!("{CONFIG_MAPS}?limit=1")).json().await?;
    expect_status(&alice.get(&next_page(&servers)?).send().await?, 410)?;
    cluster.revoke(&grant).await?;
    scene.rbac_reaches(&proxy).await?;
    expect_status(&alice.get(&next_page(&page)?).send().await?, 410)?;
    Ok(())
}

#[tokio::test]
async fn a_compacted_token_is_410_and_offers_no_token_of_the_servers() -> Result<()> {
    let scene = Scene::new().await?;
    scene.cluster.config_map(&scene.a, "first").await?;
    let expired = serde_json::json!({
        "kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 410, "reason": "Expired",
        "message": "too old", "metadata": {"continue": "of-the-server"},
    });
    let own = config_maps(&scene.a);
    let upstream = Interceptor::start(scene.cluster, move |target, _| {
        let compacted = target.starts_with(&own) && target.contains("continue=");
        if compacted { Verdict::Reply(410, expired.clone()) } else { Verdict::Pass }
    })
    .await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);

    let reply = alice.get(&next_page(&alice.get(&format!("{CONFIG_MAPS}?limit=1")).json().await?)?).send().await?;
    expect_status(&reply, 410)?;
    assert!(token(&reply.json()?).is_err());
    Ok(())
}
