//! Requests that could be read in more than one way.

use anyhow::Result;
use serde_json::json;

use crate::scene::{
    CONFIG_MAPS, Interceptor, Scene, TABLE, Verdict, escape, expect_status, list_and_watch, names, stream_list,
};

#[tokio::test]
async fn an_odd_path_gets_the_servers_answer_and_never_anothers_data() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { a, b, .. } = &scene;
    let proxy = scene.proxy().await?;
    list_and_watch(&proxy.client(&scene.bob.token), CONFIG_MAPS).await?;

    for path in [
        format!("/api/v1/namespaces/{a}/../{b}/configmaps"),
        format!("/api/v1/namespaces/{a}/%2e%2e/{b}/configmaps"),
        format!("/api/v1/namespaces/{a}/configmaps/../../{b}/configmaps"),
        format!("/api/v1/namespaces/{a}/configmaps/..%2F..%2F{b}%2Fconfigmaps"),
        format!("/api/v1/namespaces/{a}/configmaps/.."),
        format!("/api/v1/namespaces/{a}/configmaps/."),
        format!("/api/v1/namespaces/{a}/./configmaps"),
        format!("/api/v1/namespaces/{a}%2F..%2F{b}/configmaps"),
        format!("/api/v1/namespaces/{a}%2Fconfigmaps"),
        format!("/api/v1/namespaces/{b}%2Fconfigmaps"),
        format!("/api/v1/namespaces/{b}%252Fconfigmaps"),
        format!("/api/v1/namespaces/{a}/configmaps/"),
        format!("/api/v1/namespaces/{a}/configmaps//"),
        format!("/api/v1/namespaces/{a}//configmaps"),
        format!("/api/v1/namespaces/{a}/%63onfigmaps"),
        format!("/api/v1/namespaces/{a}/ConfigMaps"),
        format!("/api/v1/namespaces/{a}%00/configmaps"),
        format!("//api/v1/namespaces/{a}/configmaps"),
        format!("/apis//v1/namespaces/{a}/configmaps"),
        format!("/api/v2/namespaces/{a}/configmaps"),
        "/api/v1/namespaces//configmaps".to_owned(),
        "/api/v1/namespaces/%2A/configmaps".to_owned(),
        "/api/v1/namespaces/../configmaps".to_owned(),
        "/api/v1//configmaps".to_owned(),
    ] {
        let target = format!("{path}?resourceVersion=0");
        let direct = scene.cluster.client(&scene.alice.token).get(&target).send().await?;
        for client in [proxy.client(&scene.alice.token), proxy.client(&scene.alice.token).http1()] {
            let reply = client.get(&target).send().await?;
            assert_eq!(reply.status, direct.status, "{target}: {reply}");
            assert_eq!(reply.text().contains("of-a"), direct.text().contains("of-a"), "{target}: {reply}");
            assert!(!reply.text().contains("of-b"), "{target}: {reply}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_name_selector_opens_no_other_namespace_or_name() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, .. } = &scene;
    cluster.grant(&scene.alice, Some(b), &[testbed::Rule::read(&["configmaps"]).names(&["shared"])]).await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);

    for target in [
        format!("/api/v1/namespaces/{b}/configmaps?watch=1&fieldSelector=metadata.name%3Dof-b"),
        format!("/api/v1/namespaces/{b}/configmaps?watch=1&fieldSelector=metadata.name!%3Dshared"),
        format!("/api/v1/namespaces/{b}/configmaps?watch=1&fieldSelector=metadata.name%3Dshared;x"),
        format!("/api/v1/namespaces/{b}/configmaps?fieldSelector=&fieldSelector=metadata.name%3Dshared"),
        format!("/api/v1/watch/namespaces/{b}/configmaps/of-b"),
        format!("/api/v1/watch/namespaces/{b}/configmaps?fieldSelector=metadata.name%3Dshared"),
    ] {
        assert_eq!(alice.get(&target).stream().await?.status(), 403, "{target}");
    }
    let other_namespace = escape(&format!("metadata.namespace={b}"));
    for collection in [
        format!("{CONFIG_MAPS}?fieldSelector=metadata.name%3Dof-b"),
        format!("{CONFIG_MAPS}?fieldSelector={other_namespace}"),
        format!("/api/v1/namespaces/{a}/configmaps?fieldSelector={other_namespace}"),
        format!("/api/v1/namespaces/{b}/configmaps?fieldSelector=metadata.name%3Dshared"),
    ] {
        assert_eq!(stream_list(&alice, &collection).await?.0, [""; 0], "{collection}");
    }

    let (_, mut watch) = stream_list(&alice, &format!("{CONFIG_MAPS}?fieldSelector=metadata.name%3Dtwin")).await?;
    cluster.config_map(b, "twin").await?;
    cluster.config_map(a, "twin").await?;
    assert_eq!(watch.change().await?.namespace(), a);
    Ok(())
}

#[tokio::test]
async fn the_tenant_prefix_changes_the_url_and_nothing_else() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, .. } = &scene;
    cluster.grant(&scene.alice, Some(a), &[testbed::Rule::new(&["create"], &["configmaps"])]).await?;
    let proxy = scene.proxy().await?;
    let (listed, mut watch) =
        list_and_watch(&proxy.client(&scene.alice.token), &format!("/t/{b}{CONFIG_MAPS}")).await?;
    assert_eq!(listed, ["of-a"]);

    let kubeconfig = cluster.kubeconfig(&proxy.endpoint(), &scene.alice.token, Some(a))?;
    let server = format!("--server={}/t/{b}", proxy.endpoint().url());
    cluster.kubectl(&kubeconfig).args([&server, "create", "configmap", "new"]).run().await?;
    assert_eq!(watch.change().await?.name(), "new");
    assert_eq!(proxy.endpoint().anonymous().get(&format!("/t/{a}{CONFIG_MAPS}")).send().await?.status, 401);
    Ok(())
}

#[tokio::test]
async fn a_question_about_a_type_cannot_choose_the_path_that_the_proxy_reads() -> Result<()> {
    let scene = Scene::new().await?;
    let upstream = Interceptor::start(scene.cluster, |_, _| Verdict::Pass).await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let alice = proxy.client(&scene.alice.token);

    let overlong = format!("replicasets{}", "x".repeat(600));
    for group in ["apps/v1/replicasets", "apps%2Fv1%2Freplicasets", "..", ".", &overlong] {
        let explain = format!("/tenantmux/v1/explain?resource=x&group={}", escape(group));
        expect_status(&alice.get(&explain).send().await?, 404)?;
        let review = json!({"spec": {"resourceAttributes": {"verb": "list", "group": group, "resource": "x"}}});
        let review = alice.post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review).json().await?;
        assert_eq!(review["status"]["allowed"], false);
    }
    for text in ["replicasets", "/apis/."] {
        assert_eq!(upstream.seen(text).first().map(|request| &request.uri), None);
    }
    Ok(())
}

#[tokio::test]
async fn a_huge_discovery_document_is_not_read() -> Result<()> {
    let scene = Scene::new().await?;
    let upstream = Interceptor::start(scene.cluster, |target, _| match target {
        "/apis/apps" => Verdict::Reply(200, json!({"versions": [{"version": "v1"}], "more": "x".repeat(9 << 20)})),
        _ => Verdict::Pass,
    })
    .await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let reply =
        proxy.client(&scene.alice.token).get("/tenantmux/v1/explain?resource=deployments&group=apps").send().await?;
    assert!(expect_status(&reply, 503)?.contains("larger than"), "{reply}");
    Ok(())
}

#[tokio::test]
async fn a_selected_namespace_cannot_choose_the_path_that_the_proxy_reads() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, b, .. } = &scene;
    cluster.grant(&scene.alice, None, &[testbed::Rule::read(&["configmaps"]).names(&["shared"])]).await?;
    let upstream = Interceptor::start(cluster, |_, _| Verdict::Pass).await?;
    let proxy = upstream.proxy().start(cluster).await?;
    let alice = proxy.client(&scene.alice.token);
    list_and_watch(&alice, CONFIG_MAPS).await?;

    let selector = escape(&format!("metadata.namespace={b}/services/theirs/proxy"));
    for accept in ["application/json", TABLE] {
        let reply = alice.get(&format!("{CONFIG_MAPS}?fieldSelector={selector}")).accept(accept).send().await?;
        let seen = upstream.seen("theirs");
        assert!(seen.iter().all(|request| !request.uri.path().contains("theirs")), "{seen:?}");
        assert_eq!(names(&reply.ok()?.json()?), [""; 0]);
    }
    Ok(())
}
