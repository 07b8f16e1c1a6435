//! A kubeconfig that works for kubectl works for the proxy and its subcommands.

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::KeyPair;
use serde_json::{Value, json};
use testbed::{Certificate, ControlPlane};

use super::{PROXY_USER, holder_of};
use crate::tenants::support::{tenantmux, who_am_i};

async fn expect_agreement(cluster: &ControlPlane, entry: &Value, user: &Value) -> Result<()> {
    let check = async {
        let proxy = crate::proxy().kubeconfig(entry, user).start(cluster).await?;
        assert_eq!(who_am_i(&proxy.client(cluster.admin_token())).await?["username"], "admin");

        let path = proxy.dir().join("upstream.kubeconfig");
        let whoami = ["auth", "whoami", "--output=jsonpath={.status.userInfo.username}"];
        assert_eq!(cluster.kubectl(&path).args(whoami).run().await?, PROXY_USER);
        // The API server's refusal names whom it took the subcommand for.
        let flags = ["--server=https://proxy.example", "--namespace=default", "--service-account=any"];
        let own = format!("--kubeconfig={}", path.display());
        let refusal = tenantmux(&[&["kubeconfig", &own], &flags[..]].concat()).await?.stderr;
        assert!(refusal.contains(&format!("User \"{PROXY_USER}\" cannot get")), "{refusal}");
        anyhow::Ok(())
    };
    check.await.with_context(|| format!("with {entry} and {user}"))
}

fn trusting(cluster: &ControlPlane) -> Value {
    json!({"server": cluster.endpoint().url(), "certificate-authority": "upstream.ca.crt"})
}

fn wrapped(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().chunks(57).map(|line| STANDARD.encode(line) + "\n").collect()
}

#[tokio::test]
async fn empty_fields_count_as_absent() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let entry = json!({
        "server": cluster.endpoint().url(), "certificate-authority": "upstream.ca.crt",
        "certificate-authority-data": "", "proxy-url": "", "tls-server-name": "", "insecure-skip-tls-verify": null,
    });
    let blank = json!({
        "as": "", "as-uid": "", "as-groups": [], "as-user-extra": {}, "token": "", "tokenFile": "", "exec": null,
        "client-certificate": "", "client-certificate-data": "", "client-key": "", "client-key-data": "",
        "username": "", "password": "", "auth-provider": null, "extensions": [],
    });
    let token = cluster.token("tenantmux", "tenantmux").await?;
    let script = format!("echo '{}'", super::plugin_output(&json!({"token": token, "clientKeyData": ""})));
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1beta1", "command": "sh", "env": null, "interactiveMode": "",
        "provideClusterInfo": null, "args": ["-c", script.replace("/v1", "/v1beta1")],
    });
    for (key, value) in [("token", json!(token)), ("tokenFile", json!("token")), ("exec", exec)] {
        let mut user = blank.clone();
        user[key] = value;
        expect_agreement(cluster, &entry, &user).await?;
    }
    Ok(())
}

#[tokio::test]
async fn base64_may_be_wrapped() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let Certificate { cert, key } = cluster.ca().client(PROXY_USER, &[])?;
    let entry = json!({"server": cluster.endpoint().url(), "certificate-authority-data": wrapped(cluster.ca().pem())});
    let user = json!({"client-certificate-data": wrapped(cert), "client-key-data": wrapped(key).replace('\n', "\r\n")});
    expect_agreement(cluster, &entry, &user).await
}

#[tokio::test]
async fn a_version_1_certificate_is_presented() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    expect_agreement(cluster, &trusting(cluster), &holder_of(&cluster.ca().version_1(PROXY_USER)?)).await?;

    // It can name no host, so only a client that verifies nothing takes it from a server.
    let Certificate { cert, key } = cluster.ca().version_1("localhost")?;
    let proxy = crate::proxy().file("tls.crt", &cert).file("tls.key", &key).start(cluster).await?;
    let kubeconfig = cluster.kubeconfig(&proxy.endpoint(), cluster.admin_token(), None)?;
    cluster.kubectl(&kubeconfig).args(["get", "--raw=/version", "--insecure-skip-tls-verify"]).run().await.map(drop)
}

#[tokio::test]
async fn a_keys_label_need_not_fit_its_form() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let rsa = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?;
    let cert = cluster.ca().odd_client(PROXY_USER, &rsa, |params| {
        params.subject_alt_names = vec![rcgen::SanType::IpAddress([127, 0, 0, 1].into())];
    })?;
    // PKCS#8 is PKCS#1 behind a header.
    let (pkcs8, pkcs1) = (rsa.serialized_der(), &rsa.serialized_der()[26..]);
    for (label, der) in [("PRIVATE KEY", pkcs1), ("RSA PRIVATE KEY", pkcs8)] {
        let key = format!("-----BEGIN {label}-----\n{}-----END {label}-----\n", wrapped(der));
        let proxy = crate::proxy().file("tls.crt", &cert.cert).file("tls.key", &key).start(cluster).await?;
        proxy.client(cluster.admin_token()).get("/version").json().await?;
        expect_agreement(cluster, &trusting(cluster), &holder_of(&Certificate { key, ..cert.clone() })).await?;
    }
    Ok(())
}
