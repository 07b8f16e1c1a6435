//! `forwarding: token`, with a proxy that has no right to impersonate.

mod calls;
mod faults;
mod impersonation;
mod oidc;
mod refusals;

use anyhow::{Context, Result};
use serde_json::Value;
use testbed::{Account, ControlPlane, ProxyBuilder, Reply, Rule, eventually};

const CONFIG: &str = "forwarding: token\nresources: {secrets: {cache: forward}}\n";

/// An account for a proxy. It may read everything, so a read that fell back to it would succeed.
async fn unprivileged_account(cluster: &ControlPlane) -> Result<Account> {
    let account = cluster.service_account(&cluster.namespace("proxy").await?, "proxy").await?;
    let reviews = ["tokenreviews.authentication.k8s.io", "subjectaccessreviews.authorization.k8s.io"];
    cluster.grant(&account, None, &[Rule::new(&["create"], &reviews), Rule::read(&["*.*"])]).await?;
    Ok(account)
}

async fn unprivileged_proxy(cluster: &ControlPlane) -> Result<ProxyBuilder> {
    Ok(crate::proxy().config(CONFIG).token(&unprivileged_account(cluster).await?.token))
}

/// The API server's audit event of a forwarded request.
async fn servers_event(cluster: &ControlPlane, reply: &Reply) -> Result<Value> {
    let id = reply.header("audit-id").context("no Audit-ID")?;
    eventually("the audit event", || async { cluster.audit_events(id)?.pop().context("not logged yet") }).await
}
