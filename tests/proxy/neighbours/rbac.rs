//! A tenant that writes roles and bindings. These would disturb other tests, so they have a control plane of their own.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testbed::{ControlPlane, Proxy, Rule, Subject, eventually};
use tokio::sync::OnceCell;

use crate::{
    scene::rbac_reaches,
    tenants::support::{
        CONFIG_MAPS, Team, await_metric, expect_added, expect_end, follow, listed, metric, namespaces_seen,
        reconfigure, resume, revision,
    },
};

async fn cluster() -> Result<&'static ControlPlane> {
    static CLUSTER: OnceCell<ControlPlane> = OnceCell::const_new();
    CLUSTER.get_or_try_init(|| ControlPlane::builder().start()).await
}

fn collection(team: &Team, resource: &str) -> String {
    format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/{resource}", team.namespace)
}

async fn bind(cluster: &ControlPlane, team: &Team, name: &str, role: &str, subjects: &[Subject]) -> Result<Value> {
    let subjects: Vec<_> = subjects.iter().map(Subject::to_json).collect();
    let binding = json!({"metadata": {"name": name}, "roleRef": {"kind": "Role", "name": role}, "subjects": subjects});
    cluster.create(&collection(team, "rolebindings"), &binding).await
}

fn role(name: &str, rules: &[Rule]) -> Value {
    json!({"metadata": {"name": name}, "rules": rules.iter().flat_map(Rule::to_json).collect::<Vec<_>>()})
}

fn everybody() -> Subject {
    Subject::Group("system:authenticated".into())
}

/// How many views were built, and how many updated.
async fn work(proxy: &Proxy) -> Result<[i64; 2]> {
    let count = async |how| metric(proxy, "views_computed_total", &[("how", how)]).await;
    Ok([count("built").await?, count("updated").await?])
}

#[tokio::test]
async fn binding_everybody_to_roles_that_alter_no_view_computes_none() -> Result<()> {
    let cluster = cluster().await?;
    let (greedy, quiet) = Team::pair(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let client = quiet.client(&proxy);
    let before = revision(&client.get(CONFIG_MAPS).json().await?)?;
    let mut watch = follow(&client, CONFIG_MAPS).await?;
    for number in 0..20 {
        follow(&client, CONFIG_MAPS).await?;
        client.get(&format!("{CONFIG_MAPS}?resourceVersion=0&fieldSelector=metadata.name%3Dn{number}")).json().await?;
    }
    assert_eq!(work(&proxy).await?, [1, 0], "one view serves every watch and every name");

    let crowd: Vec<_> = (0..2000).map(|number| Subject::User(format!("u{number}"))).chain([everybody()]).collect();
    let roles =
        [("empty", vec![]), ("pods", vec![Rule::read(&["pods"])]), ("get", vec![Rule::new(&["get"], &["configmaps"])])];
    for (name, rules) in roles {
        cluster.create(&collection(&greedy, "roles"), &role(name, &rules)).await?;
        bind(cluster, &greedy, name, name, &crowd).await?;
    }
    rbac_reaches(cluster, &proxy).await?;
    assert_eq!(work(&proxy).await?, [1, 0]);
    let mut resumed = resume(&client.on_new_connection(), CONFIG_MAPS, before).await?;
    cluster.config_map(&quiet.namespace, "later").await?;
    expect_added(&mut watch, "later").await?;
    expect_added(&mut resumed, "later").await
}

#[tokio::test]
async fn grants_update_a_view_once_each_and_lists_compute_nothing() -> Result<()> {
    const GRANTS: usize = 8;
    let cluster = cluster().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let client = team.client(&proxy);
    client.get(CONFIG_MAPS).json().await?;
    for _ in 0..GRANTS {
        let namespace = cluster.namespace("gained").await?;
        cluster.grant(&team.account, Some(&namespace), &[Team::rule()]).await?;
        cluster.config_map(&namespace, "first").await?;
    }
    eventually("every grant to show", || async {
        let list = client.get(&format!("{CONFIG_MAPS}?resourceVersion=0")).json().await?;
        ensure!(listed(&list, "namespace").len() == GRANTS + 1);
        Ok(())
    })
    .await?;
    assert_eq!(work(&proxy).await?, [1, i64::try_from(GRANTS)?]);
    Ok(())
}

#[tokio::test]
async fn rewriting_a_large_bound_role_leaves_a_few_bytes_each_time() -> Result<()> {
    const REWRITES: i64 = 8;
    let cluster = cluster().await?;
    let (greedy, quiet) = Team::pair(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let before = revision(&quiet.client(&proxy).get(CONFIG_MAPS).json().await?)?;
    let roles = collection(&greedy, "roles");
    cluster.create(&roles, &role("large", &[])).await?;
    bind(cluster, &greedy, "large", "large", &[everybody()]).await?;
    for round in 0..REWRITES {
        let names: Vec<_> = (0..1000).map(|number| format!("{round}-{number:0200}")).collect();
        let rule = Rule::read(&["secrets"]).names(&names.iter().map(String::as_str).collect::<Vec<_>>());
        cluster.admin().put(&format!("{roles}/large"), &role("large", &[rule])).send().await?.ok()?;
    }
    rbac_reaches(cluster, &proxy).await?;

    // The other tests' changes are in it too, and one version of the role has 200 KB.
    let bytes = metric(&proxy, "rbac_log_bytes", &[]).await?;
    assert!((REWRITES * 100..100_000).contains(&bytes), "{bytes}");
    let mut resumed = resume(&quiet.client(&proxy), CONFIG_MAPS, before).await?;
    quiet.expect_delivery(cluster, &mut resumed).await?;
    cluster.admin().delete(&format!("{roles}/large")).json().await.map(drop)
}

#[tokio::test]
async fn past_its_allowance_a_namespace_loses_its_largest_role_until_there_is_room() -> Result<()> {
    let cluster = cluster().await?;
    let (greedy, guest) = Team::pair(cluster).await?;
    let config = |entries: usize| json!({"authorization": {"maxEntriesPerNamespace": entries}});
    let proxy = crate::proxy().config(&config(50).to_string()).start(cluster).await?;
    let (client, roles) = (guest.client(&proxy), collection(&greedy, "roles"));
    let padded = |name: &str, names: usize| {
        let names: Vec<_> = (0..names).map(|number| number.to_string()).collect();
        let padding = Rule::read(&["pods"]).names(&names.iter().map(String::as_str).collect::<Vec<_>>());
        role(name, &[Rule::read(&["configmaps"]), padding])
    };
    let mut watch = follow(&client, CONFIG_MAPS).await?;
    let mut expect = async |kind: &str| {
        let event = watch.change().await?;
        ensure!((&*event.kind, event.namespace()) == (kind, &*greedy.namespace), "expected {kind}, got {event:?}");
        Ok(())
    };
    cluster.create(&roles, &padded("large", 30)).await?;
    bind(cluster, &greedy, "large", "large", &[(&guest.account).into()]).await?;
    expect("ADDED").await?;

    cluster.create(&roles, &padded("smaller", 20)).await?;
    expect("DELETED").await?;
    await_metric(&proxy, "rbac_objects_left_out", &[], 1..).await?;
    let names_it = |line: &str| line.contains("is left out") && line.contains(&greedy.namespace);
    eventually("the log to name it", || async { proxy.logs().lines().find(|it| names_it(it)).map(drop).context("no") })
        .await?;
    assert_eq!(namespaces_seen(&greedy.client(&proxy)).await?, [&*greedy.namespace], "its small binding stays");
    let by_namespace = client.get(&format!("{}?resourceVersion=0", greedy.config_maps())).json().await?;
    assert_eq!(listed(&by_namespace, "name"), ["first"], "the API server still allows it");

    reconfigure(&proxy, &config(100)).await?;
    expect("ADDED").await?;
    reconfigure(&proxy, &config(50)).await?;
    expect("DELETED").await?;
    cluster.admin().delete(&format!("{roles}/smaller")).json().await?;
    expect("ADDED").await
}

#[tokio::test]
async fn streams_that_a_change_would_take_too_long_to_check_are_ended_in_its_namespace_alone() -> Result<()> {
    const WATCHES: usize = 80;
    let cluster = cluster().await?;
    let (greedy, quiet) = Team::pair(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let roles = collection(&greedy, "roles");
    cluster.create(&roles, &role("intricate", &[])).await?;
    bind(cluster, &greedy, "intricate", "intricate", &[(&greedy.account).into(), (&quiet.account).into()]).await?;
    let client = greedy.client(&proxy);
    let one =
        |number| format!("{}?watch=1&resourceVersion=0&fieldSelector=metadata.name%3Dn{number}", greedy.secrets());
    let mut watches = Vec::new();
    for number in 0..WATCHES {
        watches.push(client.watch(&one(number)).await?);
    }
    let mut beside = follow(&quiet.client(&proxy), &quiet.config_maps()).await?;

    let rules: Vec<_> = (0..2000).map(|number| Rule::new(&[&format!("verb-{number}")], &["secrets"])).collect();
    cluster.admin().put(&format!("{roles}/intricate"), &role("intricate", &rules)).send().await?.ok()?;
    await_metric(&proxy, "rbac_cutoffs_total", &[], 1..i64::try_from(WATCHES)?).await?;
    expect_end(watches.pop().context("no watch")?, Some(410)).await?;
    client.watch(&one(WATCHES - 1)).await?;
    quiet.expect_delivery(cluster, &mut beside).await?;
    cluster.admin().delete(&format!("{roles}/intricate")).json().await.map(drop)
}
