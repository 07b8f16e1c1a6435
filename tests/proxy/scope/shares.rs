//! Cluster-wide reads by callers who may read only a part.

use anyhow::Result;
use serde_json::json;
use testbed::{Rule, eventually, unique};

use crate::scene::{
    CONFIG_MAPS, SCOPE, SOURCE, Scene, config_maps, expect_status, list_and_watch, names, revision, stream_list,
};

#[tokio::test]
async fn a_share_holds_whole_namespaces_and_named_objects_over_both_http_versions() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, b, .. } = &scene;
    cluster.grant(&scene.alice, Some(b), &[Rule::read(&["configmaps"]).names(&["shared", "later"])]).await?;
    cluster.config_map(b, "shared").await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    expect_status(&cluster.client(&scene.alice.token).get(CONFIG_MAPS).send().await?, 403)?;

    let mut watches = Vec::new();
    for client in [alice.http1(), alice] {
        let reply = client.get(CONFIG_MAPS).send().await?;
        assert_eq!(names(&reply.json()?), ["of-a", "shared"]);
        assert_eq!(reply.header(SCOPE), Some("merged"));
        let (listed, watch) = list_and_watch(&client, CONFIG_MAPS).await?;
        assert_eq!(listed, ["of-a", "shared"]);
        watches.push(watch);
    }
    cluster.config_map(b, "private").await?;
    cluster.config_map(b, "later").await?;
    for mut watch in watches {
        assert_eq!(watch.change().await?.name(), "later");
    }
    Ok(())
}

#[tokio::test]
async fn an_empty_share_is_the_servers_own_403() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = scene.proxy().await?;
    for target in [
        "/api/v1/secrets",
        "/api/v1/secrets?watch=1",
        "/api/v1/nodes?resourceVersion=0",
        "/apis/absent.example.com/v1/widgets",
        &config_maps(&scene.b),
        &format!("{CONFIG_MAPS}?fieldSelector=metadata.namespace%3D{}", scene.b),
    ] {
        let reply = proxy.client(&scene.alice.token).get(target).send().await?;
        expect_status(&reply, 403)?;
        assert_eq!(reply.body, scene.cluster.client(&scene.alice.token).get(target).send().await?.body);
    }
    assert!(!proxy.status().await?["feeds"].to_string().contains("secrets"), "a refused caller started a feed");
    Ok(())
}

#[tokio::test]
async fn every_spelling_of_watch_needs_the_verb() -> Result<()> {
    let scene = Scene::new().await?;
    let carol = scene.cluster.service_account(&scene.a, "carol").await?;
    scene.cluster.grant(&carol, Some(&scene.a), &[Rule::new(&["get", "list"], &["configmaps"])]).await?;
    let proxy = scene.proxy().await?;
    let client = proxy.client(&carol.token);

    for collection in ["configmaps".to_owned(), format!("namespaces/{}/configmaps", scene.a)] {
        for query in ["watch=false", "watch=0", "watch=FALSE", "watch=0&watch=1", "Watch=1"] {
            assert_eq!(names(&client.get(&format!("/api/v1/{collection}?{query}")).json().await?), ["of-a"]);
        }
        let queries = ["watch", "watch=", "watch=1", "watch=true", "watch=no", "%77atch=1", "watch=1&watch=0"];
        let legacy = ["", "/", "?watch=false", "/of-a"].map(|rest| format!("/api/v1/watch/{collection}{rest}"));
        for target in queries.map(|query| format!("/api/v1/{collection}?{query}")).iter().chain(&legacy) {
            let message = expect_status(&client.get(target).send().await?, 403)?;
            assert!(message.contains("cannot watch"), "{target}: {message}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_watch_that_would_miss_part_of_the_list_is_refused_and_names_the_gap() -> Result<()> {
    let scene = Scene::new().await?;
    scene.cluster.grant(&scene.alice, Some(&scene.b), &[Rule::new(&["list"], &["configmaps"])]).await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);

    let list = alice.get(CONFIG_MAPS).json().await?;
    assert_eq!(names(&list), ["of-a", "of-b"]);
    let reply = alice.get(&format!("{CONFIG_MAPS}?watch=1&resourceVersion={}", revision(&list)?)).send().await?;
    assert!(expect_status(&reply, 403)?.contains(&scene.b));
    // This one claims no complete state.
    assert_eq!(alice.watch(&format!("{CONFIG_MAPS}?watch=1")).await?.change().await?.name(), "of-a");
    Ok(())
}

#[tokio::test]
async fn a_type_that_the_proxy_may_not_read_is_forwarded_and_never_empty() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, .. } = &scene;
    let widgets = scene.widgets().await?;
    widgets.create(a, "widget").await?;
    let account = cluster.service_account(a, "narrow-proxy").await?;
    let rules = [
        Rule::new(&["list", "watch"], &["configmaps", "namespaces", "*.rbac.authorization.k8s.io"]),
        Rule::new(&["get"], &["customresourcedefinitions.apiextensions.k8s.io", "apiservices.apiregistration.k8s.io"]),
        Rule::new(&["create"], &["tokenreviews.authentication.k8s.io", "subjectaccessreviews.authorization.k8s.io"]),
        Rule::new(&["impersonate"], &["users", "groups", "serviceaccounts", "*.authentication.k8s.io"]),
    ];
    cluster.grant(&account, None, &rules).await?;
    let proxy = crate::proxy().token(&account.token).start(cluster).await?;
    let alice = proxy.client(&scene.alice.token);

    for collection in [widgets.within(a), widgets.all()] {
        for query in ["resourceVersion=0", ""] {
            assert_eq!(names(&alice.get(&format!("{collection}?{query}")).json().await?), ["widget"]);
        }
    }
    let (listed, watch) = stream_list(&alice, &widgets.within(a)).await?;
    assert_eq!((listed, watch.header(SOURCE)), (vec!["widget".to_owned()], None));
    let mut merged = alice.watch(&format!("{}?watch=1", widgets.all())).await?;
    assert_eq!(merged.header(SOURCE), Some("upstream"));
    assert_eq!(merged.change().await?.name(), "widget");

    let other = alice.get(&format!("{CONFIG_MAPS}?resourceVersion=0")).send().await?;
    assert_eq!((names(&other.json()?), other.header(SOURCE)), (vec!["of-a".to_owned()], Some("memory")));
    Ok(())
}

#[tokio::test]
async fn a_role_grants_nothing_of_a_cluster_scoped_type() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, .. } = &scene;
    let group = format!("{}.example.com", unique("group"));
    cluster.simple_crd(&group, "Gadget", false).await?;
    let gadget = json!({"apiVersion": format!("{group}/v1"), "kind": "Gadget", "metadata": {"name": "hidden"}});
    cluster.create(&format!("/apis/{group}/v1/gadgets"), &gadget).await?;
    cluster.grant(&scene.alice, Some(a), &[Rule::new(&["*"], &["*.*"])]).await?;
    let proxy = scene.proxy().await?;
    let warm = format!("/apis/{group}/v1/gadgets?resourceVersion=0");
    eventually("a feed", || proxy.client(cluster.admin_token()).get(&warm).json()).await?;

    for (collection, code) in [
        (format!("/apis/{group}/v1/namespaces/{a}/gadgets"), 404),
        (format!("/api/v1/namespaces/{a}/nodes"), 404),
        (format!("/apis/{group}/v1/gadgets"), 403),
        ("/api/v1/nodes".to_owned(), 403),
    ] {
        for query in ["resourceVersion=0", "watch=1", &format!("fieldSelector=metadata.namespace%3D{a}")] {
            let target = format!("{collection}?{query}");
            let reply = proxy.client(&scene.alice.token).get(&target).send().await?;
            let direct = cluster.client(&scene.alice.token).get(&target).send().await?;
            assert_eq!((reply.status, reply.text()), (code, direct.text()), "{target}");
        }
    }
    Ok(())
}
