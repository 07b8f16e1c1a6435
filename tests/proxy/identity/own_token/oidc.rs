//! A person's token, of an issuer that the API server knows.

use anyhow::Result;
use serde_json::json;
use testbed::ControlPlane;

use super::{servers_event, unprivileged_proxy};
use crate::tenants::{
    issuer::{OnlineIssuer, team_with_group},
    support::{CONFIG_MAPS, await_status, follow, namespaces_seen},
};

#[tokio::test]
async fn an_oidc_token_that_the_server_accepts_is_served_and_passed_on() -> Result<()> {
    let online = OnlineIssuer::start().await?;
    let issuers = json!({
        "apiVersion": "apiserver.config.k8s.io/v1beta1",
        "kind": "AuthenticationConfiguration",
        "jwt": [online.entry()],
    });
    let builder = ControlPlane::builder().audit_log().file("issuers.json", &issuers.to_string());
    let cluster = &builder.flag("--authentication-config={dir}/issuers.json").start().await?;
    let team = team_with_group(cluster).await?;
    let token = online.issuer.token(&team.namespace, &json!({}));
    // The server finds the issuer's keys in the background.
    await_status(&cluster.client(&token), &team.config_maps(), 200).await?;

    for (name, known_to_proxy) in [("both", json!([online.entry()])), ("server-only", json!([]))] {
        let config = json!({"forwarding": "token", "authentication": {"jwt": known_to_proxy}});
        let proxy = unprivileged_proxy(cluster).await?.config(&config.to_string()).start(cluster).await?;
        let ann = proxy.client(&token);
        assert_eq!(namespaces_seen(&ann).await?, [&*team.namespace], "{name}");
        team.expect_delivery(cluster, &mut follow(&ann, CONFIG_MAPS).await?).await?;

        let written = ann.post(&team.config_maps(), &json!({"metadata": {"name": name}})).send().await?.ok()?;
        let event = servers_event(cluster, &written).await?;
        assert_eq!(event["user"]["username"], "oidc:ann", "{name}");
        assert!(event["impersonatedUser"].is_null(), "{event}");
    }
    Ok(())
}
