//! What all tenants share of the process: standard error, descriptors and the memory for headers.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use testbed::{ControlPlane, Proxy, Signal, eventually, scratch_dir};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::pipe::Pipe;
use crate::tenants::support::{Team, await_metric, metric, namespaces_seen};

/// Starts the proxy from a shell that first runs `setup`.
async fn start_after(cluster: &ControlPlane, setup: &str, flags: &[&str]) -> Result<Proxy> {
    let dir = scratch_dir("launcher")?;
    let (path, script) =
        (dir.path().join("launch"), format!("#!/bin/sh\n{setup}\nexec '{}' \"$@\"\n", env!("CARGO_BIN_EXE_tenantmux")));
    // A file that this process has had open for writing can be "busy" while another test forks.
    let write =
        Command::new("sh").args(["-c", r#"printf %s "$0" >"$1" && chmod +x "$1""#, &script]).arg(&path).status();
    ensure!(write?.success(), "cannot write the launcher");
    Proxy::builder(path).flags(flags).start(cluster).await
}

/// A proxy that has filled a standard error that nobody reads, and its own backlog too.
async fn with_blocked_log(cluster: &ControlPlane) -> Result<(Proxy, Pipe)> {
    let log = Pipe::new()?;
    let flags = ["--log-level=debug", "--log-format=json"];
    let proxy = start_after(cluster, &format!("exec 2>'{}'", log.path.display()), &flags).await?;
    let fail_handshake = async |_| {
        let mut socket = TcpStream::connect(proxy.address()).await?;
        socket.write_all(b"not TLS").await?;
        tokio::time::timeout(testbed::PATIENCE, socket.read(&mut [0; 16]))
            .await
            .map(drop)
            .context("the proxy is frozen")
    };
    for _ in 0..200 {
        try_join_all((0..100).map(fail_handshake)).await?;
        if metric(&proxy, "log_dropped_total", &[]).await? > 0 {
            return Ok((proxy, log));
        }
    }
    anyhow::bail!("no line was dropped")
}

#[tokio::test]
async fn blocked_stderr_costs_only_lines_and_not_the_last_ones() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let (proxy, mut log) = with_blocked_log(cluster).await?;
    assert_eq!(namespaces_seen(&team.client(&proxy)).await?, [&*team.namespace]);
    proxy.signal(Signal::Term)?;
    log.find("draining").await?;
    assert!(proxy.wait_exit().await?.success());
    Ok(())
}

#[tokio::test]
async fn blocked_stderr_does_not_hold_up_the_exit() -> Result<()> {
    let (proxy, _log) = with_blocked_log(ControlPlane::shared().await?).await?;
    proxy.signal(Signal::Term)?;
    assert!(proxy.wait_exit().await?.success());
    Ok(())
}

#[tokio::test]
async fn soft_limit_on_descriptors_is_raised() -> Result<()> {
    let proxy = start_after(ControlPlane::shared().await?, "ulimit -S -n 64", &["--max-connections=100"]).await?;
    let _held = try_join_all((0..100).map(|_| TcpStream::connect(proxy.address()))).await?;
    await_metric(&proxy, "connections", &[], 100..=100).await?;
    assert!(!proxy.logs().contains("is lowered"));
    Ok(())
}

#[tokio::test]
async fn low_hard_limit_lowers_the_limit_on_connections() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = start_after(cluster, "ulimit -n 128", &["--handshake-timeout=1h"]).await?;
    let _held = try_join_all((0..200).map(|_| TcpStream::connect(proxy.address()))).await?;
    await_metric(&proxy, "refusals_total", &[("reason", "displaced")], 168..=168).await?;

    assert_eq!(proxy.admin("/livez").await?.status, 200);
    team.client(&proxy).get(&format!("{}/first", team.config_maps())).json().await?;
    eventually("the warning", || async {
        ensure!(proxy.logs().contains("--max-connections is lowered from 20000 to 32"));
        Ok(())
    })
    .await?;
    assert!(!proxy.logs().contains("cannot accept"));
    Ok(())
}

#[tokio::test]
async fn default_limit_on_headers_holds_for_http1() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let proxy = crate::proxy().start(cluster).await?;
    let client = proxy.client(cluster.admin_token()).http1();
    for (bytes, code) in [(65_000, 200), (65_600, 431), (70_000, 431)] {
        let response = client.get("/version").header("x-padding", "a".repeat(bytes)).stream().await?;
        assert_eq!(response.status(), code, "{bytes} bytes");
    }
    Ok(())
}
