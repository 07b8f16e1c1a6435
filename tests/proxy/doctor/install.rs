//! Finding the proxy, and failing clearly.

use anyhow::Result;
use serde_json::json;
use testbed::{ControlPlane, Port};

use super::{PROXY, Report, config_flag, run};
use crate::tenants::support::Team;

#[tokio::test]
async fn the_config_and_the_account_come_from_a_deployment_of_any_shape() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (namespace, admin) = (cluster.namespace("doctor").await?, cluster.admin_kubeconfig());
    let data =
        json!({"good": "tenants: [{name: lost, match: {groups: ['system:serviceaccounts:0']}}]", "bad": "tenant: []"});
    let map = json!({"metadata": {"name": "settings"}, "data": data});
    cluster.create(&format!("/api/v1/namespaces/{namespace}/configmaps"), &map).await?;
    for (name, arguments) in [
        ("good", &["--config", "/etc/good.yaml"][..]),
        ("bad", &["--config=/settings/bad"]),
        ("baked", &["--config=/in/the/image"]),
        ("foreign", &["--kubeconfig=/own"]),
    ] {
        let mounts = json!([
            {"name": "files", "mountPath": "/etc/good.yaml", "subPath": "good"},
            {"name": "files", "mountPath": "/settings"},
        ]);
        let container = json!({
            "name": "main", "image": "registry.example/tenantmux:1", "command": ["tenantmux", "serve"],
            "args": arguments, "volumeMounts": mounts,
        });
        let pod = json!({"containers": [container], "volumes": [{"name": "files", "configMap": {"name": "settings"}}]});
        let labels = json!({"app": name});
        let spec =
            json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
        let deployment = json!({"metadata": {"name": name}, "spec": spec});
        cluster.create(&format!("/apis/apps/v1/namespaces/{namespace}/deployments"), &deployment).await?;
    }

    let report = Report::of(cluster, &["-n", &namespace, "--deployment=good"]).await?;
    report.problem("unmatched-entries", "of the entry lost")?;
    report.problem("missing-rights", &format!("{namespace}/default does not exist"))?;
    let unproven = report.problem("missing-rights", "to log callers in")?;
    assert!(unproven["command"].is_null() && unproven["cure"].to_string().contains("is your proxy"), "{unproven}");
    for (flags, words) in [
        (&[][..], "choose one with --namespace or --deployment"),
        (&["--deployment=none"], "found no Deployment \"none\""),
        (&["--deployment=bad"], "line 1, column 1: unknown key"),
        (&["--deployment=baked"], "pass a copy as --config"),
        (&["--deployment=foreign"], "as --proxy-user"),
    ] {
        let output = run(&admin, &[&["-n", &*namespace], flags].concat()).await?;
        assert!(output.status.code() == Some(2) && output.stderr.contains(words), "{output:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_part_of_the_cluster_is_never_taken_for_the_whole() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, closed) = (Team::onboard(cluster).await?, Port::reserve()?);
    let proxy = crate::proxy().config("defaults: {unreadable: empty}\n").start(cluster).await?;
    let config = config_flag(cluster, &json!({}))?;
    for (server, words) in [
        (cluster.endpoint(), "is forbidden"),
        (
            cluster.endpoint(),
            "needs an administrator's kubeconfig: listing roles.rbac.authorization.k8s.io at https://",
        ),
        (proxy.endpoint(), "points at the proxy"),
        (cluster.endpoint().via(closed.address()), "refused"),
    ] {
        let output = run(&cluster.kubeconfig(&server, &team.account.token, None)?, &[&config, PROXY]).await?;
        assert_eq!((output.status.code(), &*output.stdout), (Some(2), ""), "{output:?}");
        assert!(output.stderr.starts_with("error: cannot check: ") && output.stderr.contains(words), "{output:?}");
    }
    Ok(())
}
