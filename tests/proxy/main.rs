//! The `tenantmux` binary against a real kube-apiserver. One test binary, so that most tests share a control plane.

mod chart;
mod content;
mod credentials;
mod differential;
mod doctor;
mod faults;
mod freshness;
mod hardening;
mod identity;
mod monitoring;
mod neighbours;
mod newer_servers;
mod production;
mod protobuf;
mod released;
mod scene;
mod scope;
mod shares;
mod startup;
mod tenants;
mod views;
mod watch;

fn proxy() -> testbed::ProxyBuilder {
    testbed::Proxy::builder(env!("CARGO_BIN_EXE_tenantmux"))
}

#[tokio::test]
async fn admin_port_reports_live_and_ready() -> anyhow::Result<()> {
    let proxy = proxy().start(testbed::ControlPlane::shared().await?).await?;
    assert_eq!(proxy.admin("/livez").await?.status, 200);
    assert_eq!(proxy.admin("/readyz").await?.status, 200);
    assert_eq!(proxy.metrics().await?.count("tenantmux_rbac_holding", &[]), 0);
    Ok(())
}
