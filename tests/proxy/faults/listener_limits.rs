//! Limits on connections and on the size and pace of requests.

use anyhow::Result;
use testbed::{ControlPlane, eventually};
use tokio::net::TcpStream;

use super::raw::{Connection, expect_close};
use crate::tenants::support::{CONFIG_MAPS, Team, await_metric, follow, metric};

#[tokio::test]
async fn oversized_headers_get_431() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let proxy = crate::proxy().flags(["--max-header-bytes=16384"]).start(cluster).await?;
    let http2 = proxy.client(cluster.admin_token());
    for client in [http2.http1(), http2] {
        for (bytes, code) in [(15_000, 200), (17_000, 431), (100, 200)] {
            let response = client.get("/version").header("x-padding", "a".repeat(bytes)).stream().await?;
            assert_eq!(response.status(), code, "{bytes} bytes over {:?}", response.version());
        }
    }
    Ok(())
}

#[tokio::test]
async fn overlong_selector_is_forwarded_or_else_refused_by_name() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let list = async |collection: &str, selector: &str| {
        team.client(&proxy).get(&format!("{collection}?resourceVersion=0&labelSelector={selector}")).send().await
    };
    let with_terms = |count| vec!["!absent"; count].join(",");
    let with_values = |count| format!("key+notin+({})", vec!["seven77"; count].join(","));

    for selector in [with_terms(32), with_values(1000)] {
        assert_eq!(list(CONFIG_MAPS, &selector).await?.ok()?.header("x-tenantmux-source"), Some("memory"));
    }
    for selector in [with_terms(33), with_values(1100)] {
        assert_eq!(list(&team.config_maps(), &selector).await?.ok()?.header("x-tenantmux-source"), None);
    }
    assert_eq!(list(CONFIG_MAPS, &with_terms(33)).await?.ok()?.header("x-tenantmux-source"), Some("upstream"));
    let merged = list(CONFIG_MAPS, &with_values(1100)).await?;
    assert!(merged.status == 400 && merged.text().contains("labelSelector is longer"), "{merged}");
    Ok(())
}

#[tokio::test]
async fn connection_past_the_limit_is_closed_at_once() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().flags(["--max-connections=2", "--handshake-timeout=1h"]).start(cluster).await?;
    let mut watch = follow(&team.client(&proxy), CONFIG_MAPS).await?;
    let second = Connection::open(&proxy).await?;

    expect_close(TcpStream::connect(proxy.address()).await?).await?;
    assert_eq!(metric(&proxy, "refusals_total", &[("reason", "connections")]).await?, 1);
    team.expect_delivery(cluster, &mut watch).await?;

    drop(second);
    eventually("its place to be free", || team.client(&proxy).get("/version").json()).await.map(drop)
}

#[tokio::test]
async fn unfinished_handshake_or_headers_time_out_but_a_quiet_watch_does_not() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().flags(["--handshake-timeout=3s"]).start(cluster).await?;
    let mut watch = follow(&team.client(&proxy).http1(), CONFIG_MAPS).await?;

    let no_handshake = TcpStream::connect(proxy.address()).await?;
    let _no_http2_preface = proxy.endpoint().anonymous().connect().await?;
    let mut half_a_request = Connection::open(&proxy).await?;
    half_a_request.send("GET /version HTTP/1.1\r\nHost: pro").await?;

    tokio::try_join!(expect_close(no_handshake), half_a_request.expect_close())?;
    await_metric(&proxy, "refusals_total", &[("reason", "handshake_timeout")], 3..=3).await?;
    await_metric(&proxy, "connections", &[], 1..=1).await?;
    team.expect_delivery(cluster, &mut watch).await
}

#[tokio::test]
async fn request_body_is_streamed_so_the_server_can_refuse_it_early() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, other) = Team::pair(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let mut call = Connection::posting(&proxy, &team.account.token, &other.config_maps(), 1 << 30).await?;
    call.send("{").await?;
    assert_eq!(call.status().await?, 403);
    Ok(())
}
