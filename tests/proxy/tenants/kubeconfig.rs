//! `tenantmux kubeconfig`, from the command to the revocation of what it printed.

use anyhow::{Context, Result, ensure};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};
use testbed::{ControlPlane, Endpoint, Output, Proxy};

use super::support::{
    CONFIG_MAPS, Team, await_endings, await_status, expect_end, follow, listed, namespaces_seen, tenantmux, text,
    who_am_i,
};

async fn issue(cluster: &ControlPlane, proxy: &Proxy, team: &Team, flags: &[&str]) -> Result<Output> {
    let arguments = [
        "kubeconfig",
        &format!("--kubeconfig={}", cluster.admin_kubeconfig().display()),
        &format!("--server={}", proxy.endpoint().url()),
        &format!("--ca={}", cluster.ca_file().display()),
        &format!("--namespace={}", team.namespace),
        &format!("--service-account={}", team.account.name),
    ];
    let output = tenantmux(&[&arguments, flags].concat()).await?;
    ensure!(output.status.success(), "{}", output.stderr);
    Ok(output)
}

fn token_in(kubeconfig: &str) -> Result<String> {
    Ok(text(&serde_saphyr::from_str::<Value>(kubeconfig)?["users"][0]["user"]["token"]).to_owned())
}

fn decoded(value: &Value) -> Result<String> {
    Ok(String::from_utf8(STANDARD.decode(text(value))?)?)
}

#[tokio::test]
async fn printed_kubeconfig_works_with_kubectl_for_the_life_asked_for() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let printed = issue(cluster, &proxy, &team, &["--duration=2h"]).await?;

    proxy.write("tenant.yaml", &printed.stdout)?;
    let kubectl = cluster.kubectl(&proxy.dir().join("tenant.yaml"));
    assert_eq!(kubectl.args(["get", "configmaps", "-A", "-o=name"]).run().await?, "configmap/first\n");

    let token = token_in(&printed.stdout)?;
    let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1).context("no JWT")?)?)?;
    assert_eq!(claims["exp"].as_i64().zip(claims["iat"].as_i64()).map(|(end, start)| end - start), Some(7200));
    assert!(!printed.stderr.contains(&token));
    Ok(())
}

#[tokio::test]
async fn argo_cd_and_flux_secrets_are_accepted_and_hold_working_credentials() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let stored = async |format: &str| {
        let flags = ["--format", format, "--name", format, "--secret-namespace", &team.namespace];
        let printed = issue(cluster, &proxy, &team, &flags).await?;
        cluster
            .admin()
            .request(http::Method::POST, &team.secrets())
            .body("application/yaml", printed.stdout)
            .json()
            .await
    };

    let flux = stored("flux").await?;
    let token = token_in(&decoded(&flux["data"]["value"])?)?;
    assert_eq!(namespaces_seen(&proxy.client(&token)).await?, [&*team.namespace]);

    let argo = stored("argocd").await?;
    assert_eq!(argo["metadata"]["labels"]["argocd.argoproj.io/secret-type"], "cluster");
    let config: Value = serde_json::from_str(&decoded(&argo["data"]["config"])?)?;
    let server: http::Uri = decoded(&argo["data"]["server"])?.parse()?;
    let address = server.authority().context("no address")?.to_string();
    let endpoint = Endpoint { address, ca: decoded(&config["tlsClientConfig"]["caData"])? };
    let list = endpoint.client(text(&config["bearerToken"])).get(&format!("{}{CONFIG_MAPS}", server.path()));
    assert_eq!(listed(&list.json().await?, "namespace"), [&*team.namespace]);
    Ok(())
}

#[tokio::test]
async fn proxy_only_token_is_refused_by_the_api_server() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let token = token_in(&issue(cluster, &proxy, &team, &["--proxy-only"]).await?.stdout)?;

    assert_eq!(cluster.client(&token).get(&team.config_maps()).send().await?.status, 401);
    assert_eq!(who_am_i(&proxy.client(&token)).await?["username"], team.account.user_name());
    proxy.client(&token).post(&team.config_maps(), &json!({"metadata": {"name": "written"}})).json().await?;

    let foreign = cluster.token_with(&team.namespace, &team.account.name, &json!({"audiences": ["vault"]})).await?;
    assert_eq!(proxy.client(&foreign).get(&team.config_maps()).send().await?.status, 401);
    Ok(())
}

#[tokio::test]
async fn deleting_a_tokens_secret_ends_its_streams_and_no_others() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let config = json!({"resources": {"secrets": {"cache": "forward"}}, "authentication": {"reviewInterval": "1s"}});
    let proxy = crate::proxy().config(&config.to_string()).start(cluster).await?;
    let (old, new) = tokio::try_join!(issue(cluster, &proxy, &team, &[]), issue(cluster, &proxy, &team, &[]))?;
    let (revoked, kept) = (proxy.client(&token_in(&old.stdout)?), proxy.client(&token_in(&new.stdout)?));
    let served = follow(&revoked, CONFIG_MAPS).await?;
    let forwarded = follow(&revoked, &team.secrets()).await?;
    let mut other = follow(&kept, CONFIG_MAPS).await?;

    let command = old.stderr.split_once("To revoke it: kubectl ").context("no command to revoke with")?.1;
    cluster.kubectl(&cluster.admin_kubeconfig()).args(command.split_whitespace()).run().await?;

    expect_end(served, None).await?;
    forwarded.finish().await?;
    await_endings(&proxy, "credential_revoked", 2).await?;
    await_status(&revoked, CONFIG_MAPS, 401).await?;
    team.expect_delivery(cluster, &mut other).await
}

#[tokio::test]
async fn missing_account_is_named_and_leaves_no_secret() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let namespace = cluster.namespace("team").await?;
    let admin = cluster.admin_kubeconfig().display().to_string();
    let server = cluster.endpoint().url();
    let arguments = ["kubeconfig", "--kubeconfig", &admin, "--server", &server, "-n", &namespace];
    let output = tenantmux(&[&arguments[..], &["--service-account=nobody"]].concat()).await?;

    assert!(!output.status.success() && output.stdout.is_empty() && output.stderr.contains("nobody"), "{output:?}");
    let secrets = cluster.admin().get(&format!("/api/v1/namespaces/{namespace}/secrets")).json().await?;
    assert_eq!(secrets["items"], json!([]));
    Ok(())
}
