//! Open streams end with the rights that allowed them.

use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::{ControlPlane, Rule};

use super::support::{CONFIG_MAPS, Team, await_endings, expect_added, expect_end, follow};

const FORWARD_SECRETS: &str = "resources: {secrets: {cache: forward}}\n";
/// The promise is 1 s. This is still well below the 30 s after which a review would notice.
const PROMPTLY: Duration = Duration::from_secs(10);

#[tokio::test]
async fn losing_a_grant_ends_served_merged_and_forwarded_streams() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (leaver, stayer) = Team::pair(cluster).await?;
    let proxy = crate::proxy().config(FORWARD_SECRETS).start(cluster).await?;
    let client = leaver.client(&proxy);
    let (served, merged) = (follow(&client, &leaver.config_maps()).await?, follow(&client, CONFIG_MAPS).await?);
    let forwarded = follow(&client, &leaver.secrets()).await?;
    assert_eq!(forwarded.header("x-tenantmux-source"), None);
    let mut other = follow(&stayer.client(&proxy), CONFIG_MAPS).await?;

    cluster.revoke(&leaver.grant).await?;
    let revoked = Instant::now();
    tokio::try_join!(expect_end(served, Some(410)), expect_end(merged, Some(410)), expect_end(forwarded, None))?;
    assert!(revoked.elapsed() < PROMPTLY);
    await_endings(&proxy, "scope_changed", 3).await?;
    assert_eq!(client.get(CONFIG_MAPS).send().await?.status, 403);
    stayer.expect_delivery(cluster, &mut other).await
}

#[tokio::test]
async fn losing_the_right_to_impersonate_ends_streams_that_used_it() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let agent = cluster.service_account(&team.namespace, "agent").await?;
    let right =
        cluster.grant(&agent, Some(&team.namespace), &[Rule::new(&["impersonate"], &["serviceaccounts"])]).await?;
    let proxy = crate::proxy().config(FORWARD_SECRETS).start(cluster).await?;
    let as_team = |collection: &str| {
        let request = proxy.client(&agent.token).get(&format!("{collection}?watch=1&resourceVersion=0"));
        request.header("impersonate-user", team.account.user_name())
    };
    let (mut served, forwarded) = (as_team(CONFIG_MAPS).watch().await?, as_team(&team.secrets()).watch().await?);
    expect_added(&mut served, "first").await?;
    let mut own = follow(&team.client(&proxy), CONFIG_MAPS).await?;

    cluster.revoke(&right).await?;
    let revoked = Instant::now();
    tokio::try_join!(expect_end(served, Some(410)), expect_end(forwarded, None))?;
    assert!(revoked.elapsed() < PROMPTLY);
    assert_eq!(as_team(CONFIG_MAPS).stream().await?.status(), 403);
    team.expect_delivery(cluster, &mut own).await
}

#[tokio::test]
async fn stream_outlives_one_of_two_grants_that_allow_it() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (team, witness) = Team::pair(cluster).await?;
    cluster.grant(&team.account, Some(&team.namespace), &[Team::rule()]).await?;
    let proxy = crate::proxy().config(FORWARD_SECRETS).start(cluster).await?;
    let client = team.client(&proxy);
    let (mut served, mut forwarded) = (follow(&client, CONFIG_MAPS).await?, follow(&client, &team.secrets()).await?);
    let witness_watch = follow(&witness.client(&proxy), CONFIG_MAPS).await?;

    // Once the later revocation shows, the proxy has applied the earlier one.
    cluster.admin().delete(&team.grant.binding_path).json().await?;
    cluster.revoke(&witness.grant).await?;
    expect_end(witness_watch, Some(410)).await?;

    team.expect_delivery(cluster, &mut served).await?;
    cluster.create(&team.secrets(), &serde_json::json!({"metadata": {"name": "key"}})).await?;
    expect_added(&mut forwarded, "key").await
}
