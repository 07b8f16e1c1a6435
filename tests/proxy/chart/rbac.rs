//! The proxy works with no more rights than the chart's values leave it.

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;
use testbed::{ControlPlane, Rule, Subject, eventually, unique};

use super::{Pod, Release, tenant};

#[tokio::test]
async fn types_that_are_left_out_are_forwarded() -> Result<()> {
    let (cluster, group) = (ControlPlane::shared().await?, format!("{}.example.com", unique("chart")));
    let account = tenant(cluster).await?;
    let home = format!("/api/v1/namespaces/{}", account.namespace);
    cluster.simple_crd(&group, "Widget", true).await?;
    cluster.grant(&account, Some(&account.namespace), &[Rule::read(&[&format!("widgets.{group}")])]).await?;
    cluster.create(&format!("{home}/secrets"), &json!({"metadata": {"name": "key"}})).await?;
    let readers = json!([Subject::from(&account).to_json()]);
    let release = Release::install(&json!({"rbac": {
        "cachedTypes": ["configmaps", "deployments.apps", format!("*.{group}")],
        "clusterReader": {"create": true, "subjects": readers},
    }}))
    .await?;
    let pod = Pod::start(&release).await?;
    let client = pod.client(&account.token);

    let own = cluster.client(&cluster.token(&release.name, &release.name).await?);
    assert_eq!(own.get(&format!("{home}/secrets")).send().await?.status, 403);
    for cached in ["/api/v1/configmaps", "/apis/apps/v1/deployments", &format!("/apis/{group}/v1/widgets")] {
        let watch = client.watch(&format!("{cached}?watch=1&resourceVersion=0")).await?;
        assert_eq!(watch.header("x-tenantmux-source"), Some("memory"), "{cached}");
    }

    let mut watch = client.watch(&format!("{home}/secrets?watch=1&resourceVersion=0")).await?;
    assert_eq!(watch.header("x-tenantmux-source"), None);
    assert_eq!(watch.change().await?.name(), "key");
    let list = client.get("/api/v1/secrets").send().await?.ok()?;
    assert_eq!(list.header("x-tenantmux-source"), Some("upstream"));
    assert_eq!(list.json()?["items"][0]["metadata"]["name"], "key");
    assert_eq!(client.watch("/api/v1/secrets?watch=1").await?.change().await?.name(), "key");
    assert_eq!(pod.metrics().await?.count("tenantmux_feed_objects", &[("resource", "secrets")]), 0);

    for (target, status) in [
        ("/apis/apiextensions.k8s.io/v1/customresourcedefinitions?limit=1", 200),
        ("/apis/apiregistration.k8s.io/v1/apiservices", 200),
        ("/apis/storage.k8s.io/v1/storageclasses", 200),
        ("/api/v1/nodes", 403),
    ] {
        assert_eq!(client.get(target).send().await?.status, status, "{target}");
    }
    Ok(())
}

#[tokio::test]
async fn only_the_named_callers_are_impersonated() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (named, stranger, user) = (tenant(cluster).await?, tenant(cluster).await?, unique("oidc:user"));
    cluster.grant(Subject::User(user.clone()), Some(&named.namespace), &[Rule::new(&["*"], &["configmaps"])]).await?;
    let ca = json!({"metadata": {"name": "clients"}, "data": {"ca.crt": STANDARD.encode(cluster.ca().pem())}});
    let release = Release::install(&json!({
        "tls": {"clientCASecretName": "clients"},
        "rbac": {"impersonate": {
            "anyone": false, "users": [user], "groups": ["shop"], "serviceAccountNamespaces": [named.namespace],
        }},
    }))
    .await?;
    cluster.create(&format!("/api/v1/namespaces/{}/secrets", release.name), &ca).await?;
    let pod = Pod::start(&release).await?;

    // A pod's token carries the most extras.
    let spec = json!({"serviceAccountName": named.name, "nodeName": "a", "containers": [{"name": "a", "image": "a"}]});
    let pods = format!("/api/v1/namespaces/{}/pods", named.namespace);
    cluster.create(&pods, &json!({"metadata": {"name": "app"}, "spec": spec})).await?;
    let bound = json!({"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "app"}});
    let pod_token = cluster.token_with(&named.namespace, &named.name, &bound).await?;
    let person = |groups| anyhow::Ok(pod.endpoint.anonymous().with_certificate(&cluster.ca().client(&user, groups)?));
    let object = json!({"metadata": {"generateName": "made-"}});
    let collection = |namespace: &str| format!("/api/v1/namespaces/{namespace}/configmaps");

    for client in [pod.client(&named.token), pod.client(&pod_token), person(&["shop"])?] {
        eventually("a write", || client.post(&collection(&named.namespace), &object).json()).await?;
    }
    for (client, namespace) in
        [(pod.client(&stranger.token), &stranger.namespace), (person(&["system:masters"])?, &named.namespace)]
    {
        let refused = client.post(&collection(namespace), &object).send().await?;
        assert!(refused.status == 403 && refused.text().contains("cannot impersonate"), "{refused}");
    }
    // A read from memory impersonates nobody, so RBAC alone decides it.
    let watch = pod.client(&stranger.token).watch("/api/v1/configmaps?watch=1&resourceVersion=0").await?;
    assert_eq!(watch.header("x-tenantmux-source"), Some("memory"));
    Ok(())
}
