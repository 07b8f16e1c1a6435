//! `testbed serve`: a control plane driven over standard input and output.

use std::fs;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use testbed::{ApiServer, Balancer, ControlPlane, ControlPlaneBuilder, Credential, Endpoint, Variant};

#[derive(clap::Args)]
pub struct Options {
    /// Run kube-apiserver 1.30 and etcd 3.4.16
    #[arg(long)]
    old: bool,
    /// Run kube-controller-manager too
    #[arg(long)]
    controller_manager: bool,
    /// Run two API servers behind a TCP balancer that checks /readyz
    #[arg(long)]
    balanced: bool,
    /// Extra flags for kube-apiserver, each as --name=value
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    api_server_flags: Vec<String>,
}

/// The second API server, and the balancer in front of both.
struct Pair {
    balancer: Balancer,
    second: ApiServer,
}

impl Pair {
    async fn start(cluster: &ControlPlane) -> Result<Self> {
        let second = cluster.add_api_server(&[]).await?;
        Ok(Self { balancer: Balancer::checked(&[cluster.api_server(), &second]).await?, second })
    }

    async fn roll(&self, cluster: &ControlPlane) -> Result<()> {
        for server in [cluster.api_server(), &self.second] {
            server.stop().await?;
            server.start().await?;
            self.balancer.wait_healthy().await?;
        }
        Ok(())
    }
}

pub async fn run(options: Options) -> Result<()> {
    let variant = if options.old { Variant::Old } else { Variant::Current };
    let mut builder = ControlPlane::builder().variant(variant).audit_log();
    if options.controller_manager {
        builder = builder.controller_manager();
    }
    let cluster = options.api_server_flags.into_iter().fold(builder, ControlPlaneBuilder::flag).start().await?;
    let pair = if options.balanced { Some(Pair::start(&cluster).await?) } else { None };
    let address = pair.as_ref().map_or(cluster.address(), |pair| pair.balancer.address());
    println!("{}", describe(&cluster, &cluster.endpoint().via(address)).await?);

    // On another thread, as the balancer runs on this one.
    while let Some(line) = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await? {
        match obey(&cluster, pair.as_ref(), line?.trim()).await {
            Ok(()) => println!("ok"),
            Err(error) => println!("error: {}", format!("{error:#}").replace('\n', " | ")),
        }
    }
    Ok(())
}

/// Writes the files that a proxy needs, and says where everything is.
async fn describe(cluster: &ControlPlane, server: &Endpoint) -> Result<Value> {
    let [cert, key, token, kubeconfig] =
        ["proxy.crt", "proxy.key", "proxy.token", "proxy.kubeconfig"].map(|name| cluster.dir().join(name));
    let serving = cluster.ca().server()?;
    fs::write(&cert, serving.cert)?;
    fs::write(&key, serving.key)?;
    fs::write(&token, cluster.token("tenantmux", "tenantmux").await?)?;
    server.write_kubeconfig(&kubeconfig, Credential::TokenFile(&token), None)?;
    Ok(json!({
        "server": server.url(),
        "caFile": cluster.ca_file(),
        "adminKubeconfig": cluster.admin_kubeconfig(),
        "adminToken": cluster.admin_token(),
        "auditLog": cluster.audit_log(),
        "proxyKubeconfig": kubeconfig,
        "proxyCert": cert,
        "proxyKey": key,
        "proxyCA": cluster.ca_file(),
        "binDir": cluster.bin_dir(),
        "dir": cluster.dir(),
    }))
}

async fn obey(cluster: &ControlPlane, pair: Option<&Pair>, command: &str) -> Result<()> {
    match command {
        "kill-apiserver" => cluster.kill_api_server(),
        "start-apiserver" => cluster.start_api_server().await,
        "roll-apiservers" => pair.context("there is one API server without --balanced")?.roll(cluster).await,
        "freeze-etcd" => cluster.freeze_etcd(),
        "thaw-etcd" => cluster.thaw_etcd(),
        _ => bail!("unknown command {command:?}"),
    }
}
