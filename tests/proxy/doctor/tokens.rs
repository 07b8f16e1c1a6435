//! Stored tokens, as `tenantmux kubeconfig` issues them.

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::json;
use testbed::{ControlPlane, unique};

use super::{PROXY, Report, argocd, cure};
use crate::tenants::support::{Team, tenantmux};

/// Issues a token, and returns the document that holds it.
async fn issue(cluster: &ControlPlane, team: &Team, flags: &[&str]) -> Result<String> {
    let kubeconfig = format!("--kubeconfig={}", cluster.admin_kubeconfig().display());
    let command = ["kubeconfig", &kubeconfig, "--server=https://proxy.example", "-n", &team.namespace];
    let output = tenantmux(&[&command[..], &["--service-account", &team.account.name], flags].concat()).await?;
    ensure!(output.status.success(), "{output:?}");
    Ok(output.stdout)
}

async fn store(cluster: &ControlPlane, document: &str) -> Result<()> {
    let kubectl = cluster.kubectl(&cluster.admin_kubeconfig()).args(["apply", "--validate=false", "--filename=-"]);
    kubectl.stdin(document).run().await.map(drop)
}

#[tokio::test]
async fn a_token_near_its_end_is_a_problem_until_its_holder_has_a_new_one() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let ((of_argocd, of_flux), loose) = (Team::pair(cluster).await?, Team::onboard(cluster).await?);
    let argocd = argocd::install(cluster).await?;
    cluster.simple_crd("kustomize.toolkit.fluxcd.io", "Kustomization", true).await?;
    let name = unique("kubeconfig");
    let user = json!({
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": {"name": "app"},
        "spec": {"kubeConfig": {"secretRef": {"name": name}}},
    });
    let path = format!("/apis/kustomize.toolkit.fluxcd.io/v1/namespaces/{}/kustomizations", of_flux.namespace);
    cluster.create(&path, &user).await?;
    let documents = async |life: &str| {
        issue(cluster, &loose, &[life]).await?;
        let secret =
            issue(cluster, &of_argocd, &[life, "--proxy-only", "--format=argocd", "--secret-namespace", &argocd])
                .await?;
        anyhow::Ok(format!(
            "{secret}---\n{}",
            issue(cluster, &of_flux, &[life, "--format=flux", "--name", &name]).await?
        ))
    };
    let within = async |time: &str| Report::with_config(cluster, &json!({}), &[PROXY, "--expiring-within", time]).await;
    let holders = [
        format!("{}/robot in Argo CD's cluster Secret {argocd}/", of_argocd.namespace),
        format!("{}/robot in Flux's Secret {0}/{name} expires at", of_flux.namespace),
    ];

    store(cluster, &documents("--duration=2d").await?).await?;
    issue(cluster, &loose, &["--duration=10m"]).await?;
    let fresh = Report::with_config(cluster, &json!({}), &[PROXY]).await?;
    let due = within("3d").await?;
    for (team, count) in [(&of_argocd, 1), (&of_flux, 1), (&loose, 2)] {
        fresh.expect_none("stored-tokens", &team.namespace)?;
        assert_eq!(due.problems("stored-tokens", &team.namespace).len(), count, "{:#}", due.0);
    }

    let renewed = documents("--duration=30d").await?;
    let unapplied = within("3d").await?;
    for holder in &holders {
        unapplied.problem("stored-tokens", holder)?;
    }
    store(cluster, &renewed).await?;
    let applied = within("3d").await?;
    for team in [&of_argocd, &of_flux, &loose] {
        applied.expect_none("stored-tokens", &team.namespace)?;
    }
    let passing_tokens = Report::with_config(cluster, &json!({"forwarding": "token"}), &[PROXY]).await?;
    assert!(passing_tokens.problem("stored-tokens", &holders[0])?.to_string().contains("is --proxy-only"));
    passing_tokens.expect_none("stored-tokens", &of_flux.namespace)?;
    cure(cluster, applied.find("notes", "stored-tokens", &of_flux.namespace)[0]).await
}

#[tokio::test]
async fn an_expired_token_is_a_problem_without_a_flag() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let argocd = argocd::install(cluster).await?;
    // The server issues no token in the past, and the doctor checks no signature.
    let hours_ago = |hours: i64| jiff::Timestamp::now().as_second() - hours * 3600;
    for (name, life, left) in [("dead", 1, -1), ("due", 720, 140), ("young", 720, 150), ("brief", 2, 1)] {
        let claims =
            json!({"sub": "system:serviceaccount:a:b", "iat": hours_ago(life - left), "exp": hours_ago(-left)});
        let config =
            json!({"bearerToken": format!("eyJhbGciOiJFUzI1NiJ9.{}.c2ln", URL_SAFE_NO_PAD.encode(claims.to_string()))});
        let data = json!({"server": format!("https://proxy.example/t/{name}"), "config": config.to_string()});
        argocd::register(cluster, &argocd, name, &data).await?;
    }
    let report = Report::with_config(cluster, &json!({}), &[PROXY]).await?;
    report.problem("stored-tokens", &format!("{argocd}/dead expired at"))?;
    report.problem("stored-tokens", &format!("{argocd}/due expires at"))?;
    assert_eq!(report.problems("stored-tokens", &argocd).len(), 2);
    Ok(())
}
