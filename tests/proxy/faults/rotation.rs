//! Files that are replaced by rename while the proxy runs. The client CA is in the tests of certificates.

use anyhow::Result;
use serde_json::json;
use testbed::{Authority, ControlPlane, Endpoint, Relay};

use crate::tenants::support::{CONFIG_MAPS, Team, await_metric, await_status, expect_retry, follow, metric, reloading};

#[tokio::test]
async fn serving_pair_is_replaced_once_both_halves_match() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let mut watch = follow(&team.client(&proxy), CONFIG_MAPS).await?;
    let next_ca = Authority::new("next")?;
    let (next, trusting_next) = (next_ca.server()?, Endpoint { ca: next_ca.pem(), ..proxy.endpoint() });

    reloading(&proxy, "tls", "failed", || proxy.write("tls.crt", &next.cert)).await?;
    team.client(&proxy).get("/version").json().await?;

    reloading(&proxy, "tls", "ok", || proxy.write("tls.key", &next.key)).await?;
    trusting_next.client(&team.account.token).get("/version").json().await?;
    assert!(team.client(&proxy).get("/version").send().await.is_err());
    assert!(metric(&proxy, "certificate_expiry_timestamp_seconds", &[]).await? > jiff::Timestamp::now().as_second());
    team.expect_delivery(cluster, &mut watch).await
}

#[tokio::test]
async fn own_token_is_replaced_and_a_bad_one_is_an_outage_not_a_refusal() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let client = team.client(&proxy);
    let mut watch = follow(&client, CONFIG_MAPS).await?;

    reloading(&proxy, "upstream", "failed", || proxy.write("token", "")).await?;
    client.get("/version").json().await?;

    reloading(&proxy, "upstream", "ok", || proxy.write("token", "lapsed\n")).await?;
    expect_retry(&client.get("/version").send().await?, 503, "the proxy's own credential")?;

    let next = cluster.token("tenantmux", "tenantmux").await? + "\n";
    reloading(&proxy, "upstream", "ok", || proxy.write("token", &next)).await?;
    client.post(&team.secrets(), &json!({"metadata": {"name": "key"}})).json().await?;
    team.expect_delivery(cluster, &mut watch).await
}

#[tokio::test]
async fn upstream_ca_is_replaced_for_new_connections() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let relay = Relay::start(cluster.address()).await?;
    let proxy = crate::proxy().upstream(relay.address()).start(cluster).await?;
    let client = team.client(&proxy);
    let mut watch = follow(&client, CONFIG_MAPS).await?;
    let another = Authority::new("another")?.pem();

    reloading(&proxy, "upstream", "ok", || proxy.write("upstream.ca.crt", &another)).await?;
    relay.cut();
    await_metric(&proxy, "rbac_holding", &[], 1..).await?;
    expect_retry(&client.get("/version").send().await?, 503, "certificate")?;

    proxy.write("upstream.ca.crt", &(another + &cluster.ca().pem()))?;
    await_status(&client, "/version", 200).await?;
    team.expect_delivery(cluster, &mut watch).await
}
