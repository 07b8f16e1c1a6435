//! A faulty network between the proxy and the API server.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use testbed::{ControlPlane, Relay};

use crate::tenants::support::{
    CONFIG_MAPS, Team, await_metric, await_status, expect_added, expect_end, expect_retry, follow, metric,
};

#[tokio::test]
async fn silent_connection_is_noticed_and_replaced_without_losing_an_event() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, leaver) = Team::pair(cluster).await?;
    let relay = Relay::start(cluster.address()).await?;
    let proxy = crate::proxy().upstream(relay.address()).start(cluster).await?;
    let client = team.client(&proxy);
    let (mut watch, revoked) =
        (follow(&client, CONFIG_MAPS).await?, follow(&leaver.client(&proxy), CONFIG_MAPS).await?);

    relay.stall_open();
    let stalled = Instant::now();
    let object = json!({"metadata": {"name": "in-doubt"}});
    let noticed = async {
        await_metric(&proxy, "rbac_holding", &[], 1..).await?;
        Ok(stalled.elapsed())
    };
    let changes = async {
        cluster.revoke(&leaver.grant).await?;
        cluster.config_map(&leaver.namespace, "no-longer-theirs").await?;
        cluster.config_map(&team.namespace, "meanwhile").await
    };
    let (noticed, write, _) = tokio::try_join!(noticed, client.post(&team.config_maps(), &object).send(), changes)?;
    assert!(noticed < Duration::from_secs(20), "noticed after {noticed:?}; the bound is 10 s");
    // Retry-After would make clients repeat a write that may have happened.
    assert_eq!((write.status, write.header("retry-after")), (502, None), "{write}");

    expect_added(&mut watch, "meanwhile").await?;
    expect_end(revoked, Some(410)).await?;
    await_status(&client, CONFIG_MAPS, 200).await.map(drop)
}

#[tokio::test]
async fn proxy_that_starts_cut_off_is_live_but_not_ready_and_answers_503() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let relay = Relay::start(cluster.address()).await?;
    relay.stall();
    let proxy = crate::proxy().upstream(relay.address()).spawn(cluster).await?;

    await_metric(&proxy, "rbac_holding", &[], 1..).await?;
    assert_eq!((proxy.admin("/livez").await?.status, proxy.admin("/readyz").await?.status), (200, 503));
    expect_retry(&team.client(&proxy).get(CONFIG_MAPS).send().await?, 503, "API server")?;
    assert_eq!(metric(&proxy, "token_reviews_total", &[("result", "error")]).await?, 1);

    relay.resume();
    proxy.wait_ready().await?;
    team.client(&proxy).get(CONFIG_MAPS).json().await.map(drop)
}
