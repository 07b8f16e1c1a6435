//! An upload ends with the rights that allowed it, although its response has not begun.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::Result;
use serde_json::json;
use testbed::{Proxy, Rule};

use super::support::await_metric;
use crate::{
    faults::raw::Connection,
    identity::prefix::{Agency, under},
    scene::{Interceptor, Verdict},
};

/// Sends the start of a body as Alice. An interceptor answers only at a body's end, as such a workload would.
async fn begin_upload(agency: &Agency, proxy: &Proxy) -> Result<Connection> {
    let Agency { scene, agent, .. } = agency;
    let target = under(&scene.alice, &format!("/api/v1/namespaces/{}/pods/p/proxy/ingest", scene.a));
    let mut upload = Connection::posting(proxy, &agent.token, &target, 1000).await?;
    upload.send("[1,").await?;
    await_metric(proxy, "tenant_watches", &[], 1..=1).await?;
    Ok(upload)
}

#[tokio::test]
async fn upload_ends_with_its_own_right_or_the_right_to_impersonate() -> Result<()> {
    for loses_own_right in [true, false] {
        let agency = Agency::new().await?;
        let Agency { scene, agent_as_alice, .. } = &agency;
        let own = scene.cluster.grant(&scene.alice, Some(&scene.a), &[Rule::new(&["create"], &["pods/proxy"])]).await?;
        let upstream = Interceptor::start(scene.cluster, |_, _| Verdict::Pass).await?;
        let proxy = upstream.proxy().start(scene.cluster).await?;
        let mut upload = begin_upload(&agency, &proxy).await?;

        scene.cluster.revoke(if loses_own_right { &own } else { agent_as_alice }).await?;
        assert_eq!(upload.status().await?, 403);
        assert!(upstream.seen("/ingest").is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn upload_ends_with_its_token() -> Result<()> {
    let agency = Agency::new().await?;
    let scene = &agency.scene;
    scene.cluster.grant(&scene.alice, Some(&scene.a), &[Rule::new(&["create"], &["pods/proxy"])]).await?;
    // The real server goes on accepting a revoked token for 10 s.
    let is_revoked = Arc::new(AtomicBool::new(false));
    let revoked = is_revoked.clone();
    let upstream = Interceptor::start(scene.cluster, move |target, _| {
        if target.ends_with("/tokenreviews") && revoked.load(Relaxed) {
            Verdict::Reply(201, json!({"status": {"authenticated": false, "error": "invalid bearer token"}}))
        } else {
            Verdict::Pass
        }
    })
    .await?;
    let proxy = upstream.proxy().config("authentication: {reviewInterval: 1s}\n").start(scene.cluster).await?;
    let mut upload = begin_upload(&agency, &proxy).await?;

    is_revoked.store(true, Relaxed);
    assert_eq!(upload.status().await?, 401);
    Ok(())
}
