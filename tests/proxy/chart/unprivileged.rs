//! The profile that leaves the proxy no right to impersonate and no read of Secrets.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{ControlPlane, Rule, eventually, repository};

use super::{
    Pod, Release, built_in_types,
    release::{CHART, helm, items},
    tenant,
};
use crate::{
    scene::{SCOPE, SOURCE, Scene, expect_status, names},
    tenants::support::{SECRETS, expect_added, follow, who_am_i},
};

fn profile() -> Result<Value> {
    Ok(serde_saphyr::from_str(&fs::read_to_string(repository().join(CHART).join("values-unprivileged.yaml"))?)?)
}

/// Asks the API server what the release's account may do, in every namespace.
async fn expect_few_rights(release: &Release) -> Result<()> {
    let Release { cluster, name, .. } = release;
    let own = cluster.client(&cluster.token(name, name).await?);
    let may = async |verb: &str, kind: &str| {
        let (resource, group) = kind.split_once('.').unwrap_or((kind, ""));
        let spec = json!({"resourceAttributes": {"verb": verb, "group": group, "resource": resource}});
        let review = own.post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &json!({"spec": spec}));
        anyhow::Ok(review.json().await?["status"]["allowed"] == true)
    };
    for kind in built_in_types(cluster).await? {
        let has_no_watch = kind == "componentstatuses";
        assert_eq!(may("watch", &kind).await?, kind != "secrets" && !has_no_watch, "{kind}");
    }
    assert!(!may("get", "secrets").await? && !may("list", "secrets").await?);

    let question = json!({"spec": {"namespace": name}});
    let review = own.post("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", &question).json().await?;
    for rule in items(&review["status"]["resourceRules"]) {
        let is_review = items(&rule["resources"]).all(|it| it.as_str().is_some_and(|it| it.ends_with("reviews")));
        let allowed: &[&str] = if is_review { &["create"] } else { &["get", "list", "watch"] };
        assert!(items(&rule["verbs"]).all(|verb| allowed.iter().any(|it| verb == it)), "{rule}");
    }
    Ok(())
}

#[tokio::test]
async fn tenants_are_served_by_a_proxy_that_may_only_read() -> Result<()> {
    let release = Release::install(&profile()?).await?;
    let cluster = release.cluster;
    let (account, other) = (tenant(cluster).await?, tenant(cluster).await?);
    cluster.grant(&account, Some(&other.namespace), &[Rule::read(&["configmaps"])]).await?;
    let operator = cluster.service_account(&other.namespace, "operator").await?;
    let be_account = Rule::new(&["impersonate"], &["serviceaccounts"]).names(&[&account.name]);
    cluster.grant(&operator, Some(&account.namespace), &[be_account]).await?;
    let pod = Pod::start(&release).await?;
    expect_few_rights(&release).await?;

    let client = pod.client(&account.token);
    assert_eq!(who_am_i(&client).await?["username"], account.user_name());
    let mut config_maps = follow(&client, "/api/v1/configmaps").await?;
    assert_eq!((config_maps.header(SOURCE), config_maps.header(SCOPE)), (Some("memory"), Some("merged")));
    let mut secrets = follow(&client, SECRETS).await?;

    let kubeconfig = cluster.kubeconfig(&pod.endpoint, &account.token, Some(&account.namespace))?;
    cluster.kubectl(&kubeconfig).args(["create", "secret", "generic", "key"]).run().await?;
    expect_added(&mut secrets, "key").await?;
    let object = json!({"metadata": {"name": "hello"}});
    let collection = |namespace: &str| format!("/api/v1/namespaces/{namespace}/configmaps");
    let refusal = expect_status(&client.post(&collection(&other.namespace), &object).send().await?, 403)?;
    assert!(refusal.contains(&account.user_name()), "{refusal}");

    // Impersonation is the caller's own right, so it needs none of the proxy's.
    let (operator, prefix) = (pod.client(&operator.token), format!("/as/{}/{}", account.namespace, account.name));
    operator.post(&format!("{prefix}{}", collection(&account.namespace)), &object).json().await?;
    expect_added(&mut config_maps, "hello").await?;
    assert_eq!(names(&operator.get(&format!("{prefix}{SECRETS}")).json().await?), ["key"]);
    assert_eq!(pod.metrics().await?.count("tenantmux_merged_watch_refusals_total", &[]), 0);
    Ok(())
}

#[tokio::test]
async fn what_the_proxy_may_not_read_is_refused_and_counted_across_namespaces() -> Result<()> {
    let scene = Scene::new().await?;
    let (left_out, named) = (scene.widgets().await?, scene.widgets().await?);
    let [left_out_type, named_type] = [&left_out, &named].map(|widgets| format!("widgets.{}", widgets.group));
    scene.let_alice_read(&scene.a, &["secrets"]).await?;
    scene.let_alice_read(&scene.b, &["secrets", &left_out_type, &named_type]).await?;
    let secrets_of_b = format!("/api/v1/namespaces/{}/secrets", scene.b);
    scene.cluster.create(&secrets_of_b, &json!({"metadata": {"name": "key"}})).await?;
    let mut values = profile()?;
    values["rbac"]["extraCachedTypes"] = json!([named_type]);
    let users = [format!("system:serviceaccount:*:{}", scene.alice.name)];
    values["config"]["tenants"] = json!([{"name": "teams", "match": {"users": users}}]);
    let release = Release::install(&values).await?;
    let pod = Pod::start(&release).await?;
    let alice = pod.client(&scene.alice.token);

    assert_eq!(follow(&alice, &named.all()).await?.header(SOURCE), Some("memory"));
    for (collection, resource) in [(SECRETS, "secrets"), (&left_out.all(), &left_out_type)] {
        let message = expect_status(&alice.get(&format!("{collection}?watch=1")).send().await?, 403)?;
        assert!(message.contains("the proxy's own account may not read it"), "{message}");
        let labels = [("tenant", "teams"), ("resource", resource), ("reason", "proxy_rights")];
        assert_eq!(pod.metrics().await?.count("tenantmux_merged_watch_refusals_total", &labels), 1);
    }
    assert_eq!(names(&eventually("a list", || alice.get(SECRETS).json()).await?), ["key"]);
    expect_added(&mut alice.watch(&format!("{secrets_of_b}?watch=1")).await?, "key").await
}

#[tokio::test]
async fn a_config_file_has_to_repeat_the_profiles_forwarding() -> Result<()> {
    let (cluster, mut values) = (ControlPlane::shared().await?, profile()?);
    for (file, renders) in [("forwarding: token\n...\n", true), ("tenants: []\n", false)] {
        values["configFile"] = json!(file);
        let output = helm(cluster, "template", "edge", &values).output().await?;
        assert_eq!(output.status.success(), renders, "{file}: {}", output.stderr);
        assert!(renders || output.stderr.contains("forwarding"), "{}", output.stderr);
    }
    Ok(())
}
