//! The proxy's own credential, from an exec plugin. The schedule of runs is tested beside the code.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use testbed::{Certificate, ControlPlane, Proxy, eventually, unique};

use super::{PROXY_USER, expect_exit, plugin_output, plugin_user, proxy_as};
use crate::tenants::support::{CONFIG_MAPS, Team, await_metric, await_status, expect_retry, follow, metric, who_am_i};

const REFUSALS: &str = "upstream_credential_refusals_total";

fn runs(proxy: &Proxy) -> Result<usize> {
    Ok(std::fs::read(proxy.dir().join("runs"))?.len())
}

fn timestamp(time: SystemTime) -> Result<String> {
    Ok(format!("{:.0}", jiff::Timestamp::try_from(time)?))
}

#[tokio::test]
async fn a_certificate_is_renewed_and_no_request_fails() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let status = |Certificate { cert, key }| json!({"clientCertificateData": cert, "clientKeyData": key});
    let life = Duration::from_secs(8);
    let (mut brief, expiry) = (status(cluster.ca().client_valid_for(PROXY_USER, &[], life)?), SystemTime::now() + life);
    brief["expirationTimestamp"] = timestamp(expiry)?.into();
    let proxy = proxy_as(cluster, &plugin_user()).file("1.json", &plugin_output(&brief));
    let proxy = proxy.file("last.json", &plugin_output(&status(cluster.ca().client(PROXY_USER, &[])?)));
    let proxy = proxy.start(cluster).await?;
    let client = team.client(&proxy);
    let mut watch = follow(&client, CONFIG_MAPS).await?;

    let mut pace = tokio::time::interval(Duration::from_millis(50));
    while SystemTime::now() < expiry + Duration::from_secs(2) {
        pace.tick().await;
        who_am_i(&client).await?;
    }
    team.expect_delivery(cluster, &mut watch).await?;
    assert_eq!((runs(&proxy)?, metric(&proxy, REFUSALS, &[]).await?), (2, 0));
    Ok(())
}

#[tokio::test]
async fn a_token_with_under_a_minute_left_is_not_fetched_for_each_request() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let expiry = timestamp(SystemTime::now() + Duration::from_secs(58))?;
    let status = json!({"token": cluster.token("tenantmux", "tenantmux").await?, "expirationTimestamp": expiry});
    let proxy = proxy_as(cluster, &plugin_user()).file("last.json", &plugin_output(&status)).start(cluster).await?;
    let client = proxy.client(cluster.admin_token());
    try_join_all((0..30).map(|_| who_am_i(&client))).await?;
    assert_eq!(runs(&proxy)?, 1);
    Ok(())
}

#[tokio::test]
async fn a_refused_token_is_counted_and_replaced_once_the_plugin_works_again() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let anchor = unique("anchor");
    let anchors = "/api/v1/namespaces/tenantmux/secrets";
    cluster.create(anchors, &json!({"metadata": {"name": anchor}})).await?;
    let request = json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": anchor}}});
    let issued = cluster.create("/api/v1/namespaces/tenantmux/serviceaccounts/tenantmux/token", &request).await?;
    let first = plugin_output(&json!({"token": issued["status"]["token"]}));
    let proxy = proxy_as(cluster, &plugin_user()).file("1.json", &first).start(cluster).await?;
    let client = proxy.client(cluster.admin_token());
    client.get("/version").json().await?;
    assert_eq!(metric(&proxy, REFUSALS, &[]).await?, 0);

    cluster.admin().delete(&format!("{anchors}/{anchor}")).json().await?;
    await_metric(&proxy, REFUSALS, &[], 1..).await?;
    eventually("the plugin's failure to be logged", || async {
        expect_retry(&client.get("/version").send().await?, 503, "")?;
        ensure!(proxy.logs().contains("the exec plugin sh failed: it ended with exit status: 1"));
        Ok(())
    })
    .await?;

    proxy.write("last.json", &plugin_output(&json!({"token": cluster.token("tenantmux", "tenantmux").await?})))?;
    await_status(&client, "/version", 200).await.map(drop)
}

#[tokio::test]
async fn a_plugin_gets_its_variables_and_the_clusters_details() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let mut user = plugin_user();
    user["exec"]["provideClusterInfo"] = true.into();
    user["exec"]["args"][1] = r#"echo "$KUBERNETES_EXEC_INFO" > info; echo "$OUTPUT""#.into();
    let output = plugin_output(&json!({"token": cluster.token("tenantmux", "tenantmux").await?}));
    user["exec"]["env"] = json!([{"name": "OUTPUT", "value": output}]);
    let proxy = proxy_as(cluster, &user).start(cluster).await?;
    let info: Value = serde_json::from_slice(&std::fs::read(proxy.dir().join("info"))?)?;
    let authority = STANDARD.encode(cluster.ca().pem());
    assert_eq!(
        info["spec"]["cluster"],
        json!({"server": cluster.endpoint().url(), "certificate-authority-data": authority})
    );

    user["exec"]["command"] = "./absent".into();
    user["exec"]["installHint"] = "ask the platform team".into();
    expect_exit(proxy_as(cluster, &user), cluster, "cannot be started (ask the platform team)").await
}
