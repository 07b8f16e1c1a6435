//! Requests that go upstream go as their caller.

use anyhow::{Context, Result};
use serde_json::json;
use testbed::{Rule, eventually};

use super::{user_info, who_am_i};
use crate::scene::{Interceptor, SOURCE, Scene, Verdict, config_maps, expect_status};

#[tokio::test]
async fn every_write_is_audited_under_the_tenant() -> Result<()> {
    let scene = Scene::new().await?;
    scene.cluster.grant(&scene.alice, Some(&scene.a), &[Rule::new(&["*"], &["configmaps"])]).await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token);
    let (collection, object) = (config_maps(&scene.a), format!("{}/new", config_maps(&scene.a)));
    let writes = [
        ("create", alice.post(&collection, &json!({"metadata": {"name": "new"}}))),
        ("update", alice.http1().put(&object, &json!({"metadata": {"name": "new"}, "data": {"k": "1"}}))),
        ("patch", alice.patch(&object, &json!({"data": {"k": "2"}}))),
        ("get", alice.get(&object)),
        ("delete", alice.delete(&object)),
        ("deletecollection", alice.delete(&collection)),
    ];

    for (verb, request) in writes {
        let reply = request.send().await?.ok()?;
        assert_eq!(reply.header(SOURCE), None);
        let id = reply.header("audit-id").context("no Audit-ID")?;
        let event = eventually("the audit event", || async { scene.cluster.audit_events(id)?.pop().context("none") });
        let event = event.await?;
        assert_eq!(event["verb"], verb);
        assert_eq!(event["user"]["username"], "system:serviceaccount:tenantmux:tenantmux");
        assert_eq!(event["impersonatedUser"]["username"], scene.alice.user_name());
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_bound_token_keeps_its_uid_groups_and_extras() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, .. } = &scene;
    cluster.grant(&scene.alice, Some(a), &[Rule::new(&["create"], &["configmaps"])]).await?;
    let spec = json!({"serviceAccountName": "alice", "nodeName": "n", "containers": [{"name": "c", "image": "i"}]});
    let pod = json!({"metadata": {"name": "pod"}, "spec": spec});
    cluster.create(&format!("/api/v1/namespaces/{a}/pods"), &pod).await?;
    let binding = json!({"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "pod"}});
    let token = cluster.token_with(a, "alice", &binding).await?;
    let proxy = scene.proxy().await?;

    let direct = user_info(who_am_i(&cluster.client(&token))).await?;
    assert_eq!(direct["extra"]["authentication.kubernetes.io/pod-name"], json!(["pod"]));
    assert_eq!(user_info(who_am_i(&proxy.client(&token))).await?, direct);
    proxy.client(&token).post(&config_maps(a), &json!({"metadata": {"name": "new"}})).json().await?;
    Ok(())
}

#[tokio::test]
async fn no_header_of_the_callers_removes_or_replaces_its_identity() -> Result<()> {
    let scene = Scene::new().await?;
    let proxy = scene.proxy().await?;
    let alice = proxy.client(&scene.alice.token).http1();
    let expected = user_info(who_am_i(&scene.cluster.client(&scene.alice.token))).await?;

    for (name, value) in [
        ("connection", "Impersonate-User"),
        ("connection", "close, impersonate-user, Impersonate-Group, Impersonate-Uid"),
        ("connection", "Authorization"),
        ("impersonate-user", ""),
        ("x-remote-user", "admin"),
        ("x-remote-group", "system:masters"),
    ] {
        assert_eq!(user_info(who_am_i(&alice).header(name, value)).await?, expected, "{name}: {value}");
        let write = alice.post(&config_maps(&scene.b), &json!({"metadata": {"name": "new"}}));
        let message = expect_status(&write.header(name, value).send().await?, 403)?;
        assert!(message.contains(&scene.alice.user_name()), "{message}");
    }
    Ok(())
}

#[tokio::test]
async fn a_request_goes_up_once_byte_for_byte_and_without_the_callers_token() -> Result<()> {
    let scene = Scene::new().await?;
    let judge = |target: &str, _: &[u8]| {
        if target.contains("marker") { Verdict::failure(503, "ServiceUnavailable") } else { Verdict::Pass }
    };
    let upstream = Interceptor::start(scene.cluster, judge).await?;
    let proxy = upstream.proxy().start(scene.cluster).await?;
    let target = "/api/v1/namespaces//a%2Fb/../configmaps/?marker=%7e+%20&x;y&x=%zz";

    expect_status(&proxy.client(&scene.alice.token).post(target, &json!({})).send().await?, 503)?;
    let [seen] = &upstream.seen("marker")[..] else { panic!("not sent exactly once") };
    assert_eq!(seen.uri.path_and_query().context("no path")?, target);
    assert_eq!(seen.headers["impersonate-user"], scene.alice.user_name());
    for value in seen.headers.values() {
        assert!(!value.to_str()?.contains(&scene.alice.token));
    }
    Ok(())
}
