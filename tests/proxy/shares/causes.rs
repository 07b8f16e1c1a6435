//! Each way in which a share can change.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{ControlPlane, Rule, Subject};

use super::support::{describe, expect_bookmark, expect_changes};
use crate::scene::{CONFIG_MAPS, Scene, list_and_watch};
use crate::tenants::support::{Team, await_metric, follow, metric, reconfigure};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

fn rules(rule: &Rule) -> Value {
    json!({"rules": rule.to_json().collect::<Vec<_>>()})
}

#[tokio::test]
async fn one_watch_lives_through_every_edit_of_bindings_and_roles() -> Result<()> {
    let scene = Scene::new().await?;
    let (Scene { cluster, a, b, .. }, admin) = (&scene, scene.cluster.admin());
    let widgets = scene.widgets().await?;
    for (namespace, name) in [(a, "own"), (b, "one"), (b, "two")] {
        widgets.create(namespace, name).await?;
    }
    let read = Rule::read(&[&format!("widgets.{}", widgets.group)]);
    let proxy = scene.proxy().await?;
    let (_, mut watch) = list_and_watch(&proxy.client(&scene.alice.token), &widgets.all()).await?;

    // The second grant is cluster-wide, so the watch goes from merged to exact and back.
    let group = Subject::Group(format!("system:serviceaccounts:{a}"));
    for (subject, place) in [(Subject::from(&scene.alice), Some(b.as_str())), (group, None)] {
        let subjects = json!({"subjects": [subject.to_json()]});
        let grant = cluster.grant(subject, place, std::slice::from_ref(&read)).await?;
        expect_changes(&mut watch, &["ADDED one", "ADDED two"]).await?;
        for (edit, expected) in [
            (admin.patch(&grant.role_path, &rules(&read.clone().names(&["one"]))), &["LOST two"][..]),
            (admin.patch(&grant.role_path, &rules(&read.clone().names(&["two"]))), &["LOST one", "ADDED two"]),
            (admin.patch(&grant.binding_path, &json!({"subjects": []})), &["LOST two"]),
            (admin.patch(&grant.binding_path, &subjects), &["ADDED two"]),
            (admin.patch(&grant.role_path, &rules(&read)), &["ADDED one"]),
            (admin.delete(&grant.role_path), &["LOST one", "LOST two"]),
        ] {
            edit.json().await?;
            expect_changes(&mut watch, expected).await?;
        }
    }
    widgets.create(b, "hidden").await?;
    widgets.create(a, "last").await?;
    expect_changes(&mut watch, &["ADDED last"]).await.map(drop)
}

#[tokio::test]
async fn aggregation_brings_a_namespace_and_its_deletion_takes_it_away() -> Result<()> {
    let cluster = &ControlPlane::builder().controller_manager().start().await?;
    let (team, lender) = Team::pair(cluster).await?;
    let aggregate = json!({
        "metadata": {"name": "aggregate"},
        "aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"part": "yes"}}]},
    });
    let binding = json!({
        "metadata": {"name": "aggregate"},
        "roleRef": {"kind": "ClusterRole", "name": "aggregate"},
        "subjects": [Subject::from(&team.account).to_json()],
    });
    cluster.create(&format!("{RBAC}/clusterroles"), &aggregate).await?;
    cluster.create(&format!("{RBAC}/namespaces/{}/rolebindings", lender.namespace), &binding).await?;
    cluster.create(&lender.secrets(), &json!({"metadata": {"name": "lent"}})).await?;
    let proxy = crate::proxy().start(cluster).await?;
    // The controllers add a ConfigMap to each namespace, but no Secret.
    let (_, mut watch) = list_and_watch(&team.client(&proxy), "/api/v1/secrets").await?;

    let mut part = rules(&Rule::read(&["secrets"]));
    part["metadata"] = json!({"name": "part", "labels": {"part": "yes"}});
    cluster.create(&format!("{RBAC}/clusterroles"), &part).await?;
    expect_changes(&mut watch, &["ADDED lent"]).await?;

    // The controller deletes the Secret and the binding in no fixed order. Either way the Secret goes once.
    cluster.admin().delete(&format!("/api/v1/namespaces/{}", lender.namespace)).json().await?;
    let event = watch.change().await?;
    assert!(["DELETED lent", "LOST lent"].contains(&&*describe(&event.kind, &event.object)), "{event:?}");
    await_metric(&proxy, "share_changes_total", &[], 2..).await?;
    cluster.create(&team.secrets(), &json!({"metadata": {"name": "last"}})).await?;
    expect_changes(&mut watch, &["ADDED last"]).await.map(drop)
}

#[tokio::test]
async fn a_config_change_narrows_moves_and_widens_an_open_watch() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, .. } = &scene;
    scene.let_alice_read(b, &["configmaps"]).await?;
    let proxy = crate::proxy().config("{}").start(cluster).await?;
    let (_, mut watch) = list_and_watch(&proxy.client(&scene.alice.token), CONFIG_MAPS).await?;

    for (namespaces, expected) in
        [(json!([a]), &["LOST of-b"][..]), (json!([b]), &["LOST of-a", "ADDED of-b"]), (json!([a, b]), &["ADDED of-a"])]
    {
        let tenant = json!({"name": "a", "match": {"users": [scene.alice.user_name()]}, "namespaces": namespaces});
        reconfigure(&proxy, &json!({"tenants": [tenant]})).await?;
        expect_changes(&mut watch, expected).await?;
        expect_bookmark(&mut watch).await?;
    }
    cluster.config_map(a, "last").await?;
    expect_changes(&mut watch, &["ADDED last"]).await.map(drop)
}

#[tokio::test]
async fn an_empty_watch_fills_and_empties_again() -> Result<()> {
    let scene = Scene::new().await?;
    let Scene { cluster, a, b, .. } = &scene;
    let carol = cluster.service_account(a, "carol").await?;
    let proxy = crate::proxy().config("defaults: {unreadable: empty}\n").start(cluster).await?;
    // Nothing has started the feed yet.
    let mut watch = follow(&proxy.client(&carol.token), CONFIG_MAPS).await?;

    for (namespace, name) in [(a, "of-a"), (b, "of-b")] {
        let grant = cluster.grant(&carol, Some(namespace), &[Rule::read(&["configmaps"])]).await?;
        expect_changes(&mut watch, &[&format!("ADDED {name}")]).await?;
        cluster.revoke(&grant).await?;
        expect_changes(&mut watch, &[&format!("LOST {name}")]).await?;
        cluster.config_map(namespace, "hidden").await?;
    }
    assert_eq!(metric(&proxy, "watch_ends_total", &[]).await?, 0);
    Ok(())
}
