//! Credentials that cannot be passed on.

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::{Client, Credential};

use super::{servers_event, unprivileged_proxy};
use crate::{
    identity::who_am_i,
    scene::{CONFIG_MAPS, Scene, expect_status, list_and_watch},
    tenants::support::{expect_added, metric, reconfigure},
};

const SERVERS_AUDIENCE: &str = "https://kubernetes.default.svc";

/// Whether the request would be forwarded or served from memory.
async fn expect_refusal(client: &Client, cause: &str) -> Result<()> {
    for request in [who_am_i(client), client.get(&format!("{CONFIG_MAPS}?resourceVersion=0"))] {
        let message = expect_status(&request.send().await?, 403)?;
        ensure!(message.contains("forwarding: token") && message.contains(cause), "{message}");
    }
    Ok(())
}

#[tokio::test]
async fn a_certificate_or_a_token_for_the_proxy_only_is_refused_with_its_cause() -> Result<()> {
    let Scene { cluster, a, alice, .. } = &Scene::new().await?;
    let proxy = unprivileged_proxy(cluster).await?.flags([format!("--client-ca={}", cluster.ca_file().display())]);
    let proxy = proxy.start(cluster).await?;

    let certificate = cluster.ca().client(&alice.user_name(), &[])?;
    for client in [proxy.endpoint().anonymous(), proxy.client(&alice.token)] {
        expect_refusal(&client.with_certificate(&certificate), "client certificate").await?;
    }
    let proxy_only = cluster.token_with(a, "alice", &json!({"audiences": ["tenantmux"]})).await?;
    expect_refusal(&proxy.client(&proxy_only), "--proxy-only").await?;
    assert_eq!(metric(&proxy, "refusals_total", &[("reason", "unforwardable")]).await?, 6);
    assert_eq!(metric(&proxy, "forwarded_total", &[]).await?, 0);
    assert_eq!(metric(&proxy, "token_reviews_total", &[]).await?, 2, "the server's verdict is kept");

    let for_both = cluster.token_with(a, "alice", &json!({"audiences": ["tenantmux", SERVERS_AUDIENCE]})).await?;
    let event = servers_event(cluster, &who_am_i(&proxy.client(&for_both)).send().await?.ok()?).await?;
    assert_eq!(event["user"]["username"], alice.user_name());

    // kubectl starts with discovery, and prints no message of an error there.
    let kubeconfig = proxy.dir().join("tenant.kubeconfig");
    proxy.endpoint().write_kubeconfig(&kubeconfig, Credential::Certificate(&certificate), None)?;
    let output = cluster.kubectl(&kubeconfig).args(["get", "configmaps"]).output().await?;
    assert!(output.stderr.contains("a client certificate cannot be passed on"), "{}", output.stderr);
    Ok(())
}

/// The cluster's own keys stand in for an issuer that the proxy and the server both know, each in its own way.
#[tokio::test]
async fn a_jwt_is_refused_unless_the_server_takes_it_for_the_same_user() -> Result<()> {
    let Scene { cluster, a, alice, .. } = &Scene::new().await?;
    let issuer = json!({
        "issuer": {"url": SERVERS_AUDIENCE, "audiences": [SERVERS_AUDIENCE, "proxy"], "jwksFile": "keys.json"},
        "claimMappings": {"username": {"claim": "sub", "prefix": "oidc:"}},
    });
    let keys = cluster.admin().get("/openid/v1/jwks").send().await?.ok()?.text();
    let config = json!({"forwarding": "token", "authentication": {"jwt": [issuer]}});
    let proxy = unprivileged_proxy(cluster).await?.config(&config.to_string()).file("keys.json", &keys);
    let proxy = proxy.start(cluster).await?;

    let unknown_to_server = cluster.token_with(a, "alice", &json!({"audiences": ["proxy"]})).await?;
    expect_refusal(&proxy.client(&unknown_to_server), "only the proxy accepts").await?;
    expect_refusal(&proxy.client(&alice.token), "another user or other groups").await
}

#[tokio::test]
async fn a_reload_changes_the_way_for_new_requests_and_ends_no_watch() -> Result<()> {
    let Scene { cluster, a, alice, .. } = &Scene::new().await?;
    let proxy = crate::proxy().config("{}").flags([format!("--client-ca={}", cluster.ca_file().display())]);
    let proxy = proxy.start(cluster).await?;
    let client = proxy.client(&alice.token);
    let certified = proxy.endpoint().anonymous().with_certificate(&cluster.ca().client(&alice.user_name(), &[])?);
    let (_, mut watch) = list_and_watch(&client, CONFIG_MAPS).await?;

    for (forwarding, user) in
        [("token", alice.user_name()), ("impersonate", "system:serviceaccount:tenantmux:tenantmux".to_owned())]
    {
        reconfigure(&proxy, &json!({"forwarding": forwarding})).await?;
        let event = servers_event(cluster, &who_am_i(&client).send().await?.ok()?).await?;
        assert_eq!(event["user"]["username"], user);
        assert_eq!(who_am_i(&certified).send().await?.status, if forwarding == "token" { 403 } else { 201 });
        cluster.config_map(a, forwarding).await?;
        expect_added(&mut watch, forwarding).await?;
    }
    Ok(())
}
