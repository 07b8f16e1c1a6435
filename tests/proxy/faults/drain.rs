//! SIGTERM, and the replica that takes over.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use testbed::{ControlPlane, Next, Signal, eventually};

use super::raw::Connection;
use crate::tenants::support::{
    CONFIG_MAPS, Team, await_metric, expect_added, feed, follow, metric, move_revision, resume, revision,
};

#[tokio::test]
async fn watches_end_spread_out_with_a_bookmark_that_a_warm_replica_resumes() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let old = crate::proxy().flags(["--drain-period=4s"]).start(cluster).await?;
    let client = team.client(&old);
    let watches = try_join_all((0..30).map(|_| follow(&client, CONFIG_MAPS))).await?;

    // The new replica knows nothing of the revision that the watches began at.
    move_revision(cluster).await?;
    let new = crate::proxy().config("resources: {configmaps: {cache: warm}}\n").start(cluster).await?;
    assert_eq!(feed(&new, "configmaps").await?.context("ready before it was warm")?["state"], "live");
    let before_signal = move_revision(cluster).await?;

    old.signal(Signal::Term)?;
    let endings = try_join_all(watches.into_iter().map(async |watch| {
        let (events, ending) = watch.finish().await?;
        ensure!(ending == Next::Eof && events.iter().all(|event| event.kind == "BOOKMARK"), "{events:?} {ending:?}");
        Ok((Instant::now(), revision(&events.last().context("no last bookmark")?.object)?))
    }));
    let (mut times, bookmarks): (Vec<_>, Vec<_>) = endings.await?.into_iter().unzip();
    assert!(old.wait_exit().await?.success());
    times.sort();
    assert!(times[29] - times[0] > Duration::from_secs(1), "all ended within {:?}", times[29] - times[0]);
    assert!(bookmarks.iter().all(|bookmark| *bookmark >= before_signal), "{bookmarks:?} < {before_signal}");

    cluster.config_map(&team.namespace, "between").await?;
    for bookmark in bookmarks {
        expect_added(&mut resume(&team.client(&new), CONFIG_MAPS, bookmark).await?, "between").await?;
    }
    assert_eq!(metric(&new, "watch_ends_total", &[("reason", "too_old")]).await?, 0);
    Ok(())
}

#[tokio::test]
async fn call_in_flight_finishes_after_the_port_has_closed() -> Result<()> {
    const BODY: [&str; 2] = [r#"{"metadata": {"na"#, r#"me": "slow"}}"#];
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let mut call = Connection::posting(&proxy, &team.account.token, &team.config_maps(), BODY.concat().len()).await?;
    call.send(BODY[0]).await?;
    await_metric(&proxy, "token_reviews_total", &[], 1..).await?;

    proxy.signal(Signal::Term)?;
    eventually("the port to close", || async {
        ensure!(Connection::open(&proxy).await.is_err());
        Ok(())
    })
    .await?;
    call.send(BODY[1]).await?;
    assert_eq!(call.status().await?, 201);
    assert!(proxy.wait_exit().await?.success());
    Ok(())
}

#[tokio::test]
async fn readiness_drops_first_and_a_second_signal_exits_at_once() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().flags(["--drain-delay=1h"]).start(cluster).await?;

    proxy.signal(Signal::Term)?;
    eventually("readiness to drop", || async {
        ensure!(proxy.admin("/readyz").await?.status == 503);
        Ok(())
    })
    .await?;
    assert_eq!(proxy.admin("/livez").await?.status, 200);
    team.expect_delivery(cluster, &mut follow(&team.client(&proxy), CONFIG_MAPS).await?).await?;

    proxy.signal(Signal::Int)?;
    assert!(proxy.wait_exit().await?.success());
    Ok(())
}
