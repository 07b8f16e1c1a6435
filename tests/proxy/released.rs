//! What users have stored with a release must keep working. The samples in `tests/released` are never edited.

use std::fs;

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use testbed::{ControlPlane, Endpoint, repository};

use crate::chart::release::helm;
use crate::tenants::support::{CONFIG_MAPS, Team, listed, tenantmux, text};

fn sample(name: &str) -> std::path::PathBuf {
    repository().join("tests/released/1").join(name)
}

#[tokio::test]
async fn config_files_of_format_1_keep_their_meaning() -> Result<()> {
    let meanings = [
        ("config-defaults.yaml", "unreadable: forbidden, watches: 10000, requestsPerSecond: 1000, burst: 5000,"),
        ("config-tenants.yaml", "narrowed to team-a, team-a-*\n  unreadable: empty, watches: 2000,"),
        ("config-oidc.yaml", "\nissuer https://"),
    ];
    for (name, meaning) in meanings {
        let output = tenantmux(&["check", &format!("--config={}", sample(name).display())]).await?;
        assert!(
            output.status.success() && output.stdout.contains(meaning),
            "{name}: {}{}",
            output.stdout,
            output.stderr
        );
    }
    Ok(())
}

#[tokio::test]
async fn chart_values_of_format_1_render() -> Result<()> {
    let values = serde_saphyr::from_str(&fs::read_to_string(sample("values.yaml"))?)?;
    let manifests = helm(ControlPlane::shared().await?, "template", "stored", &values).run().await?;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&manifests)?;
    let deployment = objects.iter().find(|object| object["kind"] == "Deployment").context("no Deployment")?;
    assert_eq!(deployment["spec"]["replicas"], 2);
    Ok(())
}

#[tokio::test]
async fn kubeconfigs_and_secrets_of_format_1_reach_their_share() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let endpoint: Endpoint = proxy.endpoint();
    let filled = |name| -> Result<Value> {
        let stored = fs::read_to_string(sample(name))?.replace("https://proxy.example.com", &endpoint.url());
        let stored = stored.replace("THE-CA", &STANDARD.encode(&endpoint.ca)).replace("THE-TOKEN", &team.account.token);
        Ok(serde_saphyr::from_str(&stored)?)
    };

    let of_flux = text(&filled("secret-flux.yaml")?["stringData"]["value"]).to_owned();
    for kubeconfig in [filled("kubeconfig.yaml")?.to_string(), of_flux] {
        proxy.write("stored.yaml", &kubeconfig)?;
        let kubectl = cluster.kubectl(&proxy.dir().join("stored.yaml"));
        assert_eq!(kubectl.args(["get", "configmaps", "-A", "-o=name"]).run().await?, "configmap/first\n");
    }

    let argo = &filled("secret-argocd.yaml")?["stringData"];
    let (config, server): (Value, http::Uri) =
        (serde_json::from_str(text(&argo["config"]))?, text(&argo["server"]).parse()?);
    let list = endpoint.client(text(&config["bearerToken"])).get(&format!("{}{CONFIG_MAPS}", server.path()));
    assert_eq!(listed(&list.json().await?, "namespace"), [&*team.namespace]);
    Ok(())
}
