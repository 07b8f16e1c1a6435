//! A cluster of its own, with Kubernetes' stock accounts and roles, the chart and the onboarding example.

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use testbed::{ControlPlane, Rule, Subject, repository};

use super::{Report, argocd, run};
use crate::{
    chart::release::{CHART, helm},
    scene::elements,
    tenants::support::text,
};

async fn apply(cluster: &ControlPlane, example: &str, team: &str) -> Result<()> {
    let manifest = std::fs::read_to_string(repository().join("deploy/examples").join(example))?;
    let kubectl = cluster.kubectl(&cluster.admin_kubeconfig()).args(["apply", "--validate=false", "--filename=-"]);
    kubectl.stdin(&manifest.replace("team-a", team)).run().await.map(drop)
}

async fn install(cluster: &ControlPlane, values: &Value, flags: &[&str]) -> Result<()> {
    let common = ["--install", "--disable-openapi-validation", "--namespace=proxy", "--create-namespace"];
    helm(cluster, "upgrade", "gate", values).args(common).args(flags).run().await.map(drop)
}

#[tokio::test]
async fn the_chart_and_the_examples_are_healthy_once_default_is_locked() -> Result<()> {
    let cluster = &ControlPlane::builder().controller_manager().audit_log().start().await?;
    let admin = cluster.admin_kubeconfig();
    let lost = run(&admin, &[]).await?;
    assert!(
        lost.status.code() == Some(2) && lost.stderr.contains("pass its --config, or a file that holds {}"),
        "{lost:?}"
    );
    let outside = Report::with_config(cluster, &json!({}), &[]).await?.0;
    assert_eq!(outside["proxyUser"], "system:serviceaccount:tenantmux:tenantmux");
    assert_eq!(outside["problems"], json!([]));

    let teams = json!({
        "name": "teams", "match": {"users": ["system:serviceaccount:*:argocd"]},
        "namespaces": ["{namespace}", "{namespace}-*"], "unreadable": "empty",
    });
    let values = json!({"config": {"tenants": [teams]}});
    install(cluster, &values, &[]).await?;
    argocd::define_projects(cluster).await?;
    cluster.create("/api/v1/namespaces", &json!({"metadata": {"name": "argocd"}})).await?;
    cluster.service_account("argocd", "argocd-application-controller").await?;
    argocd::project(cluster, "argocd", "default", &argocd::as_installed()).await?;
    // They push the teams' accounts onto a second page.
    let (client, filler) = (cluster.admin(), json!({"metadata": {"generateName": "filler-"}}));
    let fill = |_| client.post("/api/v1/namespaces/default/serviceaccounts", &filler).json();
    stream::iter(0..500).map(fill).buffer_unordered(16).try_collect::<Vec<_>>().await?;
    for team in ["team-a", "team-b"] {
        apply(cluster, "argocd-team.yaml", team).await?;
    }
    let unlocked = Report::of(cluster, &[]).await?;
    unlocked.problem("argocd-projects", "argocd/default can deploy as another team: team-a/argocd, team-b/argocd")?;
    assert!(elements(&unlocked.0["problems"]).iter().all(|it| text(&it["message"]).contains("argocd/default")));

    apply(cluster, "argocd-setup.yaml", "").await?;
    let earlier = cluster.audit_events(r#""username":"admin""#)?.len();
    let healthy = run(&admin, &[]).await?;
    let expected = "Proxy:    system:serviceaccount:proxy:gate-tenantmux\nConfig:   ConfigMap proxy/gate-tenantmux\n\
                    Callers:  2\n\nNo problems.\n";
    assert_eq!((healthy.status.code(), &*healthy.stdout), (Some(0), expected), "{healthy:?}");
    let events = cluster.audit_events(r#""username":"admin""#)?;
    // The controller manager is this user too.
    let own: Vec<_> = events[earlier..].iter().filter(|event| event["userAgent"] == "tenantmux").collect();
    assert!(own.len() > 10, "{own:?}");
    for event in own {
        let is_review = event["objectRef"]["apiGroup"] == "authorization.k8s.io";
        assert!(is_review || ["get", "list"].contains(&text(&event["verb"])), "{event}");
    }

    let everybody = json!({"name": "all", "match": {"groups": ["system:serviceaccounts"]}});
    let report = Report::with_config(cluster, &json!({"tenants": [everybody]}), &[]).await?.0;
    assert_eq!(report["problems"], json!([]), "{report:#}");

    let profile = format!("--values={}", repository().join(CHART).join("values-unprivileged.yaml").display());
    install(cluster, &values, &[&profile]).await?;
    let unprivileged = Report::of(cluster, &[]).await?;
    assert_eq!(unprivileged.0["problems"], json!([]));
    assert_eq!(unprivileged.find("notes", "unreadable-types", "may not read secrets,").len(), 1);
    cluster.create("/api/v1/namespaces", &json!({"metadata": {"name": "team-a-dev"}})).await?;
    let account = Subject::User("system:serviceaccount:team-a:argocd".to_owned());
    cluster.grant(account, Some("team-a-dev"), &[Rule::read(&["secrets"])]).await?;
    let refused = Report::of(cluster, &[]).await?;
    let secrets = refused.problem("unreadable-types", "several places: team-a/argocd.")?;
    assert!(text(&secrets["cure"]).contains("every Secret") && secrets["command"].is_string(), "{secrets}");
    Ok(())
}
