//! kube-apiserver 1.30 on etcd 3.4.16, which reports no progress, so that no barrier on a quiet type can finish.

use anyhow::Result;
use futures_util::future::try_join_all;
use testbed::{ControlPlane, Next, Signal, Variant};

use crate::tenants::support::{
    CONFIG_MAPS, Team, await_metric, expect_added, expect_end, follow, listed, metric, move_revision, revision,
};

#[tokio::test]
async fn reads_revocation_restart_and_drain_work_without_the_barrier() -> Result<()> {
    let cluster = &ControlPlane::builder().variant(Variant::Old).start().await?;
    let (team, leaver) = Team::pair(cluster).await?;
    // With so many namespaces, the proxy does not list each.
    let share_one = async |_| {
        let namespace = cluster.namespace("extra").await?;
        cluster.grant(&team.account, Some(&namespace), &[Team::rule()]).await
    };
    try_join_all((0..17).map(share_one)).await?;
    let proxy = crate::proxy().flags(["--drain-period=1s"]).start(cluster).await?;
    let client = team.client(&proxy);
    let revoked = follow(&leaver.client(&proxy), CONFIG_MAPS).await?;

    for name in ["second", "third"] {
        cluster.config_map(&team.namespace, name).await?;
        let now = move_revision(cluster).await?;
        let reply = client.get(CONFIG_MAPS).send().await?.ok()?;
        let list = reply.json()?;
        assert_eq!(reply.header("x-tenantmux-source"), Some("memory"));
        assert!(listed(&list, "name").contains(&name.to_owned()) && revision(&list)? >= now, "{list}");
    }
    assert_eq!(metric(&proxy, "barriers_total", &[("result", "failed")]).await?, 0, "a comparison needs no bookmark");

    let streaming = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let mut watch = client.watch(&format!("{CONFIG_MAPS}?{streaming}")).await?;
    for name in ["first", "second", "third"] {
        expect_added(&mut watch, name).await?;
    }
    assert_eq!(watch.event().await?.object["metadata"]["annotations"]["k8s.io/initial-events-end"], "true");
    team.expect_delivery(cluster, &mut watch).await?;

    cluster.revoke(&leaver.grant).await?;
    expect_end(revoked, Some(410)).await?;

    cluster.restart_api_server().await?;
    await_metric(&proxy, "rbac_holding", &[], ..1).await?;
    team.expect_delivery(cluster, &mut watch).await?;

    proxy.signal(Signal::Term)?;
    assert_eq!(watch.finish().await?.1, Next::Eof);
    assert!(proxy.wait_exit().await?.success());
    Ok(())
}
