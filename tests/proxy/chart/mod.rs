//! The Helm chart, installed on the real API server, with the proxy run as its pod would run it.

mod pod;
mod rbac;
pub mod release;
mod schema;
mod unprivileged;
mod values;

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::{Account, ControlPlane, Rule, Signal, eventually};

use self::{
    pod::Pod,
    release::{Release, items, text},
};

/// An account that may do anything with ConfigMaps, Secrets and Deployments in a namespace of its own.
async fn tenant(cluster: &ControlPlane) -> Result<Account> {
    let namespace = cluster.namespace("chart").await?;
    let account = cluster.service_account(&namespace, "app").await?;
    cluster
        .grant(&account, Some(&namespace), &[Rule::new(&["*"], &["configmaps", "secrets", "deployments.apps"])])
        .await?;
    Ok(account)
}

/// Every type that the API server itself can list, as RESOURCE or RESOURCE.GROUP.
async fn built_in_types(cluster: &ControlPlane) -> Result<Vec<String>> {
    let own =
        "/apis/apiregistration.k8s.io/v1/apiservices?labelSelector=kube-aggregator.kubernetes.io/automanaged=onstart";
    let mut types = Vec::new();
    for service in items(&cluster.admin().get(own).json().await?["items"]) {
        let (group, version) = (text(&service["spec"]["group"]), text(&service["spec"]["version"]));
        let path = if group.is_empty() { format!("/api/{version}") } else { format!("/apis/{group}/{version}") };
        let discovery = cluster.admin().get(&path).json().await?;
        let listed = items(&discovery["resources"]).filter(|it| items(&it["verbs"]).any(|verb| verb == "list"));
        types.extend(listed.map(|it| format!("{}.{group}", text(&it["name"])).trim_end_matches('.').to_owned()));
    }
    ensure!(types.iter().any(|kind| kind == "secrets"), "{types:?}");
    Ok(types)
}

#[tokio::test]
async fn default_install_serves_a_tenant_and_drains() -> Result<()> {
    let release = Release::install(&json!({})).await?;
    let account = tenant(release.cluster).await?;
    let pod = Pod::start(&release).await?;

    let mut watch = pod.client(&account.token).watch("/api/v1/configmaps?watch=1&resourceVersion=0").await?;
    assert_eq!(watch.header("x-tenantmux-scope"), Some("merged"));
    let kubeconfig = release.cluster.kubeconfig(&pod.endpoint, &account.token, Some(&account.namespace))?;
    release.cluster.kubectl(&kubeconfig).args(["create", "configmap", "hello"]).run().await?;
    assert_eq!(watch.change().await?.name(), "hello");

    let deployment = release.deployment().await?;
    assert_eq!(deployment["spec"]["replicas"], 2);
    assert_eq!(deployment["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"], 0);
    let spec = &deployment["spec"]["template"]["spec"];
    assert_eq!(spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
    let drain = items(&spec["containers"][0]["args"]).filter_map(|flag| text(flag).strip_prefix("--drain-"));
    let drain: u64 =
        drain.filter_map(|flag| flag.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().ok()).sum();
    assert!(drain > 0 && spec["terminationGracePeriodSeconds"].as_u64() > Some(drain + 5));

    drop(watch);
    pod.process.signal(Signal::Term)?;
    assert!(pod.process.wait(testbed::PATIENCE).await?.success());
    Ok(())
}

#[tokio::test]
async fn upgrade_reaches_running_pods_and_keeps_the_ca() -> Result<()> {
    let release = Release::install(&json!({})).await?;
    let account = tenant(release.cluster).await?;
    let pod = Pod::start(&release).await?;
    let (before, certificate) = (release.deployment().await?, release.tls_file("tls.crt").await?);
    let pods = async || pod.client(&account.token).get("/api/v1/pods").send().await;
    assert_eq!(pods().await?.status, 403);

    let tenants = json!([{"name": "shop", "match": {"users": [account.user_name()]}, "unreadable": "empty"}]);
    let config = json!({"tenants": tenants, "cache": {"maxBytes": 3_000_000_000_u64}});
    release.upgrade(&json!({"config": config, "tls": {"hosts": ["proxy.example.com", "192.0.2.1"]}})).await?;
    assert_eq!(release.deployment().await?["spec"], before["spec"], "the pods would be replaced");
    assert_ne!(release.tls_file("tls.crt").await?, certificate);

    pod.refresh_volumes(&release).await?;
    // The client trusts only the CA from before the upgrade.
    eventually("the new config and certificate", || async {
        let reloads = pod.metrics().await?.count("tenantmux_reloads_total", &[("what", "tls"), ("result", "ok")]);
        ensure!(reloads > 0, "the certificate has not been reloaded");
        pods().await?.ok()
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn own_requests_have_their_priority_level_and_forwarded_ones_do_not() -> Result<()> {
    let release = Release::install(&json!({})).await?;
    let Release { cluster, name, .. } = &release;
    let account = tenant(cluster).await?;
    let client = cluster.client(&cluster.token(name, name).await?);
    let schema_of = async |request: testbed::Request| {
        anyhow::Ok(json!(request.send().await?.ok()?.header("x-kubernetes-pf-flowschema-uid")))
    };
    let uid = async |schema: &str| {
        let path = format!("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/{schema}");
        anyhow::Ok(cluster.admin().get(&path).json().await?["metadata"]["uid"].take())
    };
    let config_maps = format!("/api/v1/namespaces/{}/configmaps", account.namespace);
    let roles = "/apis/rbac.authorization.k8s.io/v1/roles?limit=1";
    for (target, schema) in [(config_maps.as_str(), name.clone()), (roles, format!("{name}-rbac"))] {
        eventually(&schema, || async {
            ensure!(schema_of(client.get(target)).await? == uid(&schema).await?, "{target} is in another schema");
            Ok(())
        })
        .await?;
    }
    let forwarded = client.get(&config_maps).header("impersonate-user", account.user_name());
    assert_eq!(schema_of(forwarded).await?, uid("service-accounts").await?);
    Ok(())
}
