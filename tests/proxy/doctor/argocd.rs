//! Argo CD's projects and cluster Secrets.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{ControlPlane, Rule};
use tokio::sync::OnceCell;

use super::{PROXY, Report, cure};
use crate::tenants::support::{Team, text};

const CHECK: &str = "argocd-projects";

pub async fn define_projects(cluster: &ControlPlane) -> Result<()> {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": "argoproj.io", "names": {"kind": "AppProject", "plural": "appprojects"}, "scope": "Namespaced",
        "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
    });
    cluster.crd(&json!({"metadata": {"name": "appprojects.argoproj.io"}, "spec": spec})).await.map(drop)
}

/// The namespace of a new Argo CD on the shared control plane. Its one project can do nothing.
pub async fn install(cluster: &ControlPlane) -> Result<String> {
    static DEFINED: OnceCell<()> = OnceCell::const_new();
    DEFINED.get_or_try_init(|| define_projects(cluster)).await?;
    let namespace = cluster.namespace("argocd").await?;
    project(cluster, &namespace, "locked", &json!({})).await?;
    Ok(namespace)
}

pub fn as_installed() -> Value {
    json!({"spec": {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]}})
}

pub async fn project(cluster: &ControlPlane, argocd: &str, name: &str, fields: &Value) -> Result<()> {
    let mut project = fields.clone();
    (project["apiVersion"], project["kind"]) = (json!("argoproj.io/v1alpha1"), json!("AppProject"));
    project["metadata"]["name"] = json!(name);
    cluster.create(&format!("/apis/argoproj.io/v1alpha1/namespaces/{argocd}/appprojects"), &project).await.map(drop)
}

pub async fn register(cluster: &ControlPlane, argocd: &str, name: &str, data: &Value) -> Result<()> {
    let metadata = json!({"name": name, "labels": {"argocd.argoproj.io/secret-type": "cluster"}});
    let mut secret = json!({"metadata": metadata, "stringData": data});
    secret["stringData"]["name"] = json!(name);
    cluster.create(&format!("/api/v1/namespaces/{argocd}/secrets"), &secret).await.map(drop)
}

fn acting_as(namespace: &str, project: &str) -> Value {
    let plugin = json!({"command": "cat", "args": ["/var/run/secrets/kubernetes.io/serviceaccount/token"]});
    let config = json!({"execProviderConfig": plugin}).to_string();
    json!({"server": format!("https://proxy.example/as/{namespace}/robot"), "project": project, "config": config})
}

async fn configure(cluster: &ControlPlane, argocd: &str, name: &str, data: &Value) -> Result<()> {
    let map = json!({"metadata": {"name": name}, "data": data});
    cluster.create(&format!("/api/v1/namespaces/{argocd}/configmaps"), &map).await.map(drop)
}

fn to(destination: &Value) -> Value {
    json!({"spec": {"destinations": [destination]}})
}

#[tokio::test]
async fn a_project_that_can_use_another_teams_cluster_is_found() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let argocd = install(cluster).await?;
    for (name, team, project) in [("a", "a", "own"), ("b", "b", "b"), ("c", "c", ""), ("b-too", "b", "copied")] {
        let mut data = acting_as(team, project);
        data["server"] = json!(format!("{}/t/{name}", text(&data["server"])));
        register(cluster, &argocd, name, &data).await?;
    }
    register(cluster, &argocd, "remote", &json!({"server": "https://other.example"})).await?;
    let globals = "- projectName: donor\n  labelSelector:\n    matchLabels: {heir: 'yes'}\n";
    configure(cluster, &argocd, "argocd-cm", &json!({"globalProjects": globals, "cluster.inClusterEnabled": "false"}))
        .await?;
    let named = |name: &str| to(&json!({"name": name, "namespace": "*"}));
    let with = |mut project: Value, metadata: Value| {
        project["metadata"] = metadata;
        project
    };
    let for_teams = |teams: &str| json!({"annotations": {"tenantmux/teams": teams}});
    let mut confined = as_installed();
    confined["spec"]["permitOnlyProjectScopedClusters"] = json!(true);
    let cases = [
        ("default", as_installed(), "a/robot, b/robot, c/robot"),
        ("own", confined, ""),
        ("b", json!({}), ""),
        ("copied", json!({}), "b/robot"),
        ("of-c", named("c"), ""),
        ("of-remote", named("remote"), ""),
        ("borrower", named("a"), "a/robot"),
        (
            "by-url",
            to(&json!({"server": "https://proxy.example/as/[ac]/*", "namespace": "not-yet-*"})),
            "a/robot, c/robot",
        ),
        ("negated", named("![ab]*"), "c/robot"),
        ("donor", with(named("[ab]"), for_teams("a, b")), ""),
        ("heir", with(json!({}), json!({"labels": {"heir": "yes"}})), "a/robot, b/robot"),
        ("platform", with(as_installed(), for_teams("*")), ""),
    ];
    for (name, fields, _) in &cases {
        project(cluster, &argocd, name, fields).await?;
    }

    let report = Report::with_config(cluster, &json!({}), &[PROXY]).await?;
    for (name, _, teams) in cases {
        let found = report.problems(CHECK, &format!("{argocd}/{name} "));
        let messages: Vec<_> = found.iter().map(|it| text(&it["message"])).collect();
        let expected = format!("The Argo CD project {argocd}/{name} can deploy as another team: {teams}.");
        assert_eq!(messages, Vec::from_iter((!teams.is_empty()).then_some(expected)), "{name}");
    }
    let default = format!("{argocd}/default ");
    cure(cluster, report.problem(CHECK, &default)?).await?;
    Report::with_config(cluster, &json!({}), &[PROXY]).await?.expect_none(CHECK, &default)
}

#[tokio::test]
async fn a_project_that_can_register_a_cluster_is_found_and_so_is_a_missing_right_to_impersonate() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (argocd, (writer, plain)) = (install(cluster).await?, Team::pair(cluster).await?);
    let controller = cluster.service_account(&argocd, "release-application-controller").await?;
    cluster.grant(&controller, Some(&plain.namespace), &[Rule::new(&["impersonate"], &["serviceaccounts"])]).await?;
    cluster.grant(&writer.account, Some(&argocd), &[Rule::new(&["create"], &["secrets"])]).await?;
    register(cluster, &argocd, "writer", &acting_as(&writer.namespace, "writer")).await?;
    register(cluster, &argocd, "plain", &acting_as(&plain.namespace, "plain")).await?;
    let central = "p, role:org-admin, clusters, *, *, allow\np, role:dev, clusters, update, central/*, allow\n\
                   p, role:org-admin, projects, *, *, allow\np, role:dev, projects, get, plain, allow\n\
                   p, role:lead, projects, update, editable, allow";
    configure(cluster, &argocd, "argocd-rbac-cm", &json!({"policy.teams.csv": central})).await?;
    let role = |policy: &str| json!({"spec": {"roles": [{"name": "dev", "policies": [policy]}]}});
    let local = |namespace: &str| to(&json!({"server": "https://kubernetes.default.svc", "namespace": namespace}));
    let cases = [
        ("plain", role("p, proj:plain:dev, clusters, get, plain/*, allow"), ""),
        ("apps", role("p, proj:apps:dev, applications, *, apps/*, allow"), ""),
        ("self-service", role("p, proj:self-service:dev, clusters, *, self-service/*, allow"), "from its roles"),
        ("central", json!({}), "central/*, allow\\\" from argocd-rbac-cm"),
        ("editable", json!({}), "update the project"),
        ("own-editor", role("p, proj:own-editor:dev, projects, *, own-editor, allow"), "update the project"),
        ("elsewhere", local("shop"), ""),
        ("local", local("argo*"), "with Argo CD's own rights"),
        ("writer", json!({}), &format!("as {}/robot", writer.namespace)),
    ];
    for (name, fields, _) in &cases {
        project(cluster, &argocd, name, fields).await?;
    }

    let config = json!({"forwarding": "token"});
    let report = Report::with_config(cluster, &config, &[PROXY]).await?;
    for (name, _, words) in cases {
        let found = report.problems(CHECK, &format!("{argocd}/{name} "));
        assert_eq!(found.len(), usize::from(!words.is_empty()), "{name}: {found:#?}");
        assert!(found.iter().all(|it| it.to_string().contains(words)), "{name}: {found:#?}");
    }
    let right = report.problem("missing-rights", &argocd)?;
    assert!(text(&right["message"]).contains(&format!("acts as {}/robot", writer.namespace)), "{right}");
    assert_eq!(right["command"], Value::Null);
    let impersonation = Rule::new(&["impersonate"], &["serviceaccounts"]).names(&["robot"]);
    cluster.grant(&controller, Some(&writer.namespace), &[impersonation]).await?;
    Report::with_config(cluster, &config, &[PROXY]).await?.expect_none("missing-rights", &argocd)
}

#[tokio::test]
async fn with_callers_tokens_argo_cd_needs_its_own_right_to_the_account_of_a_sync() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (argocd, (team, other)) = (install(cluster).await?, Team::pair(cluster).await?);
    let controller = cluster.service_account(&argocd, "argocd-application-controller").await?;
    let impersonation = |name| [Rule::new(&["impersonate"], &["serviceaccounts"]).names(&[name])];
    cluster.grant(&controller, Some(&team.namespace), &impersonation("robot")).await?;
    for (namespace, name) in [(&team.namespace, "deployer"), (&team.namespace, "named"), (&other.namespace, "deployer")]
    {
        cluster.service_account(namespace, name).await?;
    }
    cluster.grant(&team.account, Some(&team.namespace), &[Rule::new(&["impersonate"], &["serviceaccounts"])]).await?;
    register(cluster, &argocd, "team", &acting_as(&team.namespace, "team")).await?;
    let accounts = ["deployer".to_owned(), format!("{}:named", team.namespace)]
        .map(|account| json!({"server": "*", "namespace": "*", "defaultServiceAccount": account}));
    project(cluster, &argocd, "team", &json!({"spec": {"destinationServiceAccounts": accounts}})).await?;

    let by_token = json!({"forwarding": "token"});
    Report::with_config(cluster, &by_token, &[PROXY]).await?.expect_none("missing-rights", &argocd)?;
    configure(cluster, &argocd, "argocd-cm", &json!({"application.sync.impersonation.enabled": "true"})).await?;
    Report::with_config(cluster, &json!({}), &[PROXY]).await?.expect_none("missing-rights", &argocd)?;
    let both = format!("{argocd}/team run as {0}/deployer, {0}/named.", team.namespace);
    Report::with_config(cluster, &by_token, &[PROXY]).await?.problem("missing-rights", &both)?;
    for name in ["deployer", "named"] {
        cluster.grant(&controller, Some(&team.namespace), &impersonation(name)).await?;
    }
    Report::with_config(cluster, &by_token, &[PROXY]).await?.expect_none("missing-rights", &argocd)
}

#[tokio::test]
async fn global_projects_that_cannot_be_read_are_not_passed_over() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let argocd = install(cluster).await?;
    register(cluster, &argocd, "a", &acting_as("a", "a")).await?;
    configure(cluster, &argocd, "argocd-cm", &json!({"globalProjects": "- [oops"})).await?;
    Report::with_config(cluster, &json!({}), &[PROXY]).await?.problem(CHECK, &format!("{argocd}/argocd-cm")).map(drop)
}
