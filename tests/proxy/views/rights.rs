//! What grants a view, and what `can-i` and `explain` say of it.

use anyhow::Result;
use serde_json::json;
use testbed::{ControlPlane, Rule, Subject, eventually, unique};

use super::{Racks, VIEW, can_i, listed};
use crate::scene::{expect_expiry, expect_status, list_and_watch, rbac_reaches};
use crate::tenants::{
    support::{await_status, tenantmux},
    webhook,
};

#[tokio::test]
async fn only_a_valid_view_through_a_cluster_role_binding_counts_and_explain_says_why() -> Result<()> {
    let racks = Racks::new(ControlPlane::shared().await?).await?;
    let Racks { cluster, viewer: account, resource, .. } = &racks;
    let viewing = |verb, names: &[&str]| [Rule::new(&[verb], &[resource]).names(names)];
    cluster.grant(account, None, &viewing("*", &["labels:pool=blue"])).await?;
    cluster.grant(account, None, &viewing(VIEW, &[])).await?;
    cluster.grant(account, Some(&account.namespace), &viewing(VIEW, &["labels:pool=green"])).await?;
    racks.show(&["labels:pool>=4", "labels:", "claimed", "blue-1"]).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let viewer = proxy.client(&account.token);
    // The wildcard's name is that of an object, which does not exist.
    assert_eq!(listed(&viewer, &racks.all).await?, [""; 0]);
    assert!(!can_i(&viewer, "get", resource, "").await?);
    for name in ["blue-1", "green-1"] {
        expect_status(&viewer.get(&racks.one(name)).send().await?, 403)?;
    }

    racks.show(&["labels:pool=red"]).await?;
    rbac_reaches(cluster, &proxy).await?;
    assert_eq!(listed(&viewer, &racks.all).await?, ["red-1", "red-2"]);
    for (verb, name, expected) in [
        ("list", "", true),
        ("watch", "", true),
        ("get", "", true),
        ("get", "red-1", true),
        ("get", "blue-1", false),
        ("get", "red-3", false),
        ("delete", "red-1", false),
    ] {
        assert_eq!(can_i(&viewer, verb, resource, name).await?, expected, "{verb} {name}");
    }
    let kubeconfig = cluster.kubeconfig(&proxy.endpoint(), &account.token, None)?.display().to_string();
    let table = tenantmux(&["explain", "--kubeconfig", &kubeconfig, resource]).await?.stdout;
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        r#"those with the labels "pool=red""#,
        "labels:pool=red yes",
        "labels:pool>=4 no, because its selector does not parse",
        "labels: no, because its selector is empty",
        "labels:pool=green no, because only a ClusterRoleBinding",
        "claimed no, because it is only for persistentvolumes",
        "blue-1 no, because it is neither",
        "(none) no, because its rule has no resourceNames",
    ] {
        assert!(words.contains(expected), "no {expected:?} in\n{table}");
    }
    Ok(())
}

#[tokio::test]
async fn the_server_lets_a_viewer_pass_on_only_the_views_that_it_has() -> Result<()> {
    const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    let cluster = ControlPlane::shared().await?;
    let user = unique("delegate");
    let viewing = |name| Rule::new(&[VIEW], &["nodes"]).names(&[name]);
    let rules = [Rule::new(&["create"], &["clusterroles.rbac.authorization.k8s.io"]), viewing("labels:pool=red")];
    cluster.grant(Subject::User(user.clone()), None, &rules).await?;
    let admin = cluster.admin();
    let create = |rule: Rule| {
        let role = json!({"metadata": {"name": unique("passed-on")}, "rules": rule.to_json().collect::<Vec<_>>()});
        admin.post(&format!("{ROLES}?dryRun=All"), &role).header("impersonate-user", &user)
    };
    eventually("the same view to be passed on", || create(viewing("labels:pool=red")).json()).await?;
    for wider in [viewing("labels:pool"), Rule::new(&[VIEW], &["nodes"])] {
        assert!(expect_status(&create(wider).send().await?, 403)?.contains("not currently held"));
    }
    Ok(())
}

#[tokio::test]
async fn under_confirm_a_denial_of_the_plain_request_takes_the_view_away() -> Result<()> {
    let racks = Racks::new(webhook::cluster().await?).await?;
    racks.show(&["labels:pool=red"]).await?;
    webhook::deny(&racks.viewer, "get", "red-2");
    let config = "{authorization: {confirm: true}, authentication: {reviewInterval: 2s}}";
    let proxy = crate::proxy().config(config).start(racks.cluster).await?;
    let viewer = proxy.client(&racks.viewer.token);
    let (initial, watch) = list_and_watch(&viewer, &racks.all).await?;
    assert_eq!(initial, ["red-1", "red-2"]);
    for (name, code) in [("red-1", 200), ("red-2", 403)] {
        assert_eq!(viewer.get(&racks.one(name)).send().await?.status, code);
        assert_eq!(can_i(&viewer, "get", &racks.resource, name).await?, code == 200);
    }

    webhook::deny(&racks.viewer, "watch", "");
    expect_expiry(watch).await?;
    expect_status(&viewer.get(&format!("{}?watch=1", racks.all)).send().await?, 403)?;
    assert_eq!(listed(&viewer, &racks.all).await?, initial);
    webhook::deny(&racks.viewer, "list", "");
    await_status(&viewer, &racks.all, 403).await.map(drop)
}
