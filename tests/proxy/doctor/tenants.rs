//! The config's entries, and the rights of those whom they match.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Account, ControlPlane, Rule, Subject, unique};

use super::{PROXY, Report, config_flag, cure, run};
use crate::tenants::support::{Team, text};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

#[tokio::test]
async fn entries_that_match_nobody_are_named() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, empty) = (Team::onboard(cluster).await?, cluster.namespace("empty").await?);
    let (home, person) = (&team.namespace, unique("person"));
    cluster.grant(Subject::User(person.clone()), Some(home), &[Team::rule()]).await?;
    let entries = [
        ("fine", json!({"users": [team.account.user_name(), person]})),
        ("fine-pattern", json!({"users": ["system:serviceaccount:*:robot"]})),
        ("typo", json!({"users": [format!("system:serviceaccount:{home}:robbot")]})),
        ("plural", json!({"users": [format!("system:serviceaccounts:{empty}:robot")]})),
        ("singular", json!({"groups": [format!("system:serviceaccount:{home}")]})),
        ("empty", json!({"groups": [format!("system:serviceaccounts:{empty}")]})),
        ("pattern", json!({"users": ["system:serviceaccount:*:nobody-has-this"]})),
        ("late", json!({"users": [team.account.user_name()]})),
        ("fine-group", json!({"groups": [format!("system:serviceaccounts:{home}")]})),
        ("people", json!({"groups": [unique("unbound")]})),
    ];
    let entries: Vec<_> = entries.iter().map(|(name, members)| json!({"name": name, "match": members})).collect();
    let report = Report::with_config(cluster, &json!({"tenants": entries}), &[PROXY]).await?;
    for entry in ["typo", "plural", "singular", "empty", "pattern"] {
        report.problem("unmatched-entries", &format!("the entry {entry} matches no ServiceAccount"))?;
    }
    report.problem("unmatched-entries", "In tenant late: ")?;
    assert_eq!(report.problems("unmatched-entries", "").len(), 6, "{:#}", report.0);
    let notes = report.find("notes", "unmatched-entries", "");
    assert!(matches!(*notes, [only] if text(&only["message"]).contains("entry people")), "{notes:?}");
    Ok(())
}

#[tokio::test]
async fn a_namespace_whose_rbac_is_past_its_limit_is_a_note() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (large, small) = Team::pair(cluster).await?;
    let names: Vec<_> = (0..50).map(|number| number.to_string()).collect();
    let rule = Rule::read(&["pods"]).names(&names.iter().map(String::as_str).collect::<Vec<_>>());
    cluster.grant(&large.account, Some(&large.namespace), &[rule]).await?;
    let config = json!({"authorization": {"maxEntriesPerNamespace": 50}});
    let report = Report::with_config(cluster, &config, &[PROXY]).await?;
    let notes = |team: &Team| report.find("notes", "large-rbac", &format!("namespace {} have", team.namespace)).len();
    assert_eq!([notes(&large), notes(&small)], [1, 0], "{:#}", report.0);
    Ok(())
}

/// An entry for all accounts of this name, each narrowed to its own namespaces.
fn narrowed(account: &Account) -> Value {
    let members = json!({"users": [format!("system:serviceaccount:*:{}", account.name)]});
    json!({"tenants": [{"name": "teams", "match": members, "namespaces": ["{namespace}", "{namespace}-*"]}]})
}

#[tokio::test]
async fn a_binding_outside_a_tenants_namespaces_is_found_and_harms_no_other_check() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (home, other) = (cluster.namespace("shop").await?, cluster.namespace("shop").await?);
    let name = unique("deployer");
    let (account, neighbour) =
        (cluster.service_account(&home, &name).await?, cluster.service_account(&other, &name).await?);
    let staging = format!("{home}-staging");
    cluster.create("/api/v1/namespaces", &json!({"metadata": {"name": staging}})).await?;
    for (holder, namespace) in [(&account, &home), (&account, &staging), (&neighbour, &other)] {
        cluster.grant(holder, Some(namespace), &[Team::rule()]).await?;
    }
    let one_object = Rule::read(&["configmaps"]).names(&["trust"]);
    cluster.grant(&neighbour, Some(&home), &[one_object]).await?;
    let stray = cluster.grant(&account, Some(&other), &[Rule::new(&["list"], &["pods"])]).await?;

    let report = Report::with_config(cluster, &narrowed(&account), &[PROXY]).await?;
    let message = text(&report.problem("outside-namespaces", "entry teams")?["message"]);
    assert!(message.contains(&format!("narrows {home}/{name} to {home}, {home}-*,")), "{message}");
    assert!(message.ends_with(&format!("grant: {other}/{}.", stray.name)), "{message}");
    report.expect_none("list-without-watch", &name)
}

#[tokio::test]
async fn the_cure_adds_watch_to_a_role_whatever_its_name() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let home = cluster.namespace("shop").await?;
    let account = cluster.service_account(&home, &unique("lister")).await?;
    let names = ["--all", "it's \"$(echo >pwned)\" `echo >pwned`; echo >pwned !! *", "two\nlines \u{1b}[2J\u{202e}"];
    for (name, resource) in names.into_iter().zip(["pods", "services", "secrets"]) {
        let rules = json!([
            {"apiGroups": [""], "resources": [resource], "verbs": ["list"], "resourceNames": ["a'b"]},
            // Neither can be watched by anybody.
            {"apiGroups": [""], "resources": ["bindings", "no-such-type"], "verbs": ["list"]},
        ]);
        let metadata = json!({"name": name});
        cluster
            .create(&format!("{RBAC}/namespaces/{home}/roles"), &json!({"metadata": metadata, "rules": rules}))
            .await?;
        let subjects = [Subject::from(&account).to_json()];
        let binding = json!({"metadata": metadata, "roleRef": {"kind": "Role", "name": name}, "subjects": subjects});
        cluster.create(&format!("{RBAC}/namespaces/{home}/rolebindings"), &binding).await?;
    }
    // Two roles that make a whole.
    for verb in ["list", "watch"] {
        cluster.grant(&account, Some(&home), &[Rule::new(&[verb], &["configmaps"])]).await?;
    }

    let config = narrowed(&account);
    let report = Report::with_config(cluster, &config, &[PROXY]).await?;
    assert_eq!(report.problems("list-without-watch", &home).len(), 3, "{:#}", report.0);
    for resource in ["pods", "services"] {
        let words = format!("{home}/{} list but not watch {resource}.", account.name);
        cure(cluster, report.problem("list-without-watch", &words)?).await?;
    }
    assert!(!cluster.dir().join("pwned").exists());
    let role = cluster.admin().get(&format!("{RBAC}/namespaces/{home}/roles/--all")).json().await?;
    let added = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["watch"], "resourceNames": ["a'b"]});
    assert_eq!(role["rules"][2], added);

    let printed = run(&cluster.admin_kubeconfig(), &[&config_flag(cluster, &config)?, PROXY]).await?.stdout;
    let left: Vec<_> = printed.split("\n\n").filter(|it| it.contains(&format!("The Role {home}/"))).collect();
    let expected = format!("Problem (list-without-watch): The Role {home}/two\\nlines \\u{{1b}}[2J\\u{{202e}} lets ");
    assert!(matches!(*left, [only] if only.starts_with(&expected) && !only.contains("kubectl")), "{printed}");
    Ok(())
}
