//! `testbed serve`: a control plane driven over standard input and output.

use std::fs;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use testbed::{ControlPlane, ControlPlaneBuilder, Credential, Variant};

#[derive(clap::Args)]
pub struct Options {
    /// Run kube-apiserver 1.30 and etcd 3.4.16
    #[arg(long)]
    old: bool,
    /// Run kube-controller-manager too
    #[arg(long)]
    controller_manager: bool,
    /// Extra flags for kube-apiserver, each as --name=value
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    api_server_flags: Vec<String>,
}

pub async fn run(options: Options) -> Result<()> {
    let variant = if options.old { Variant::Old } else { Variant::Current };
    let mut builder = ControlPlane::builder().variant(variant).audit_log();
    if options.controller_manager {
        builder = builder.controller_manager();
    }
    let cluster = options.api_server_flags.into_iter().fold(builder, ControlPlaneBuilder::flag).start().await?;
    println!("{}", describe(&cluster).await?);

    // Blocking is harmless: nothing else runs between commands.
    for line in std::io::stdin().lines() {
        match obey(&cluster, line?.trim()).await {
            Ok(()) => println!("ok"),
            Err(error) => println!("error: {}", format!("{error:#}").replace('\n', " | ")),
        }
    }
    Ok(())
}

/// Writes the files that a proxy needs, and says where everything is.
async fn describe(cluster: &ControlPlane) -> Result<Value> {
    let [cert, key, token, kubeconfig] =
        ["proxy.crt", "proxy.key", "proxy.token", "proxy.kubeconfig"].map(|name| cluster.dir().join(name));
    let serving = cluster.ca().server()?;
    fs::write(&cert, serving.cert)?;
    fs::write(&key, serving.key)?;
    fs::write(&token, cluster.token("tenantmux", "tenantmux").await?)?;
    cluster.endpoint().write_kubeconfig(&kubeconfig, Credential::TokenFile(&token), None)?;
    Ok(json!({
        "server": cluster.endpoint().url(),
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

async fn obey(cluster: &ControlPlane, command: &str) -> Result<()> {
    match command {
        "kill-apiserver" => cluster.kill_api_server(),
        "start-apiserver" => cluster.start_api_server().await,
        "freeze-etcd" => cluster.freeze_etcd(),
        "thaw-etcd" => cluster.thaw_etcd(),
        _ => bail!("unknown command {command:?}"),
    }
}
