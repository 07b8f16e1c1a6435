//! Clusters in which RBAC does not have the only word.

use anyhow::{Result, ensure};
use testbed::eventually;

use super::{
    support::{CONFIG_MAPS, Team, await_metric, expect_end, follow, in_busy_cluster, metric, namespaces_seen},
    webhook::{self, Verdict},
};

const CONFIRM: &str = "authorization: {confirm: true}\n";
const REVIEW_OFTEN: &str = "authentication: {reviewInterval: 1s}\n";

#[tokio::test]
async fn confirm_leaves_out_what_the_webhook_denies() -> Result<()> {
    let cluster = webhook::cluster().await?;
    let (team, denied) = Team::pair(cluster).await?;
    cluster.grant(&team.account, Some(&denied.namespace), &[Team::rule()]).await?;
    webhook::decide(&team.account, &denied.namespace, Verdict::Deny);
    let proxy = crate::proxy().config(CONFIRM).start(cluster).await?;
    let client = team.client(&proxy);

    assert_eq!(namespaces_seen(&client).await?, [&*team.namespace]);
    let mut watch = follow(&client, CONFIG_MAPS).await?;
    for query in ["resourceVersion=0", "watch=1"] {
        assert_eq!(client.get(&format!("{}?{query}", denied.config_maps())).stream().await?.status(), 403);
    }
    cluster.config_map(&denied.namespace, "hidden").await?;
    team.expect_delivery(cluster, &mut watch).await?;

    let before = metric(&proxy, "access_reviews_total", &[]).await?;
    for _ in 0..30 {
        client.get(&format!("{CONFIG_MAPS}?resourceVersion=0")).json().await?;
    }
    let reviews = metric(&proxy, "access_reviews_total", &[]).await? - before;
    assert!(reviews < 15, "30 reads took {reviews} reviews");
    Ok(())
}

#[tokio::test]
async fn confirm_ends_open_watches_when_the_webhook_changes_its_mind() -> Result<()> {
    let cluster = webhook::cluster().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().config(&[CONFIRM, REVIEW_OFTEN].concat()).start(cluster).await?;
    let client = team.client(&proxy);
    let (merged, named) = (follow(&client, CONFIG_MAPS).await?, follow(&client, &team.config_maps()).await?);

    webhook::decide(&team.account, &team.namespace, Verdict::Deny);
    tokio::try_join!(expect_end(merged, Some(410)), expect_end(named, Some(410)))?;
    assert_eq!(client.get(CONFIG_MAPS).send().await?.status, 403);
    Ok(())
}

#[tokio::test]
async fn canary_reports_a_webhook_that_overrules_rbac_for_as_long_as_it_does() -> Result<()> {
    let cluster = webhook::cluster().await?;
    let team = Team::onboard(cluster).await?;
    webhook::decide(&team.account, &team.namespace, Verdict::Deny);
    let proxy = crate::proxy().start(cluster).await?;

    let reply = team.client(&proxy).get(&format!("{}?resourceVersion=0", team.config_maps())).send().await?;
    assert_eq!(reply.header("x-tenantmux-source"), Some("memory"));
    await_metric(&proxy, "authorization_disagreement", &[], 1..).await?;
    let logs = proxy.logs();
    let names_the_cure = |line: &str| line.contains("ERROR") && line.contains("authorization.confirm");
    assert!(logs.lines().any(|line| names_the_cure(line) && line.contains(&team.account.user_name())));

    webhook::decide(&team.account, &team.namespace, Verdict::NoOpinion);
    await_metric(&proxy, "authorization_disagreement", &[], ..1).await?;
    assert_eq!(metric(&proxy, "authorization_disagreements_total", &[]).await?, 1);
    Ok(())
}

#[tokio::test]
async fn webhook_can_allow_what_rbac_denies_and_take_it_back() -> Result<()> {
    let cluster = webhook::cluster().await?;
    let (team, other) = Team::pair(cluster).await?;
    for namespace in ["", &other.namespace] {
        webhook::decide(&team.account, namespace, Verdict::Allow);
    }
    let proxy = crate::proxy().config(REVIEW_OFTEN).start(cluster).await?;
    let client = team.client(&proxy);

    assert!(namespaces_seen(&client).await?.contains(&other.namespace), "the RBAC share was served");
    let mut forwarded = follow(&client, &other.config_maps()).await?;
    let everything = follow(&client, CONFIG_MAPS).await?;
    assert_eq!(everything.header("x-tenantmux-scope"), None);
    other.expect_delivery(cluster, &mut forwarded).await?;

    for namespace in ["", &other.namespace] {
        webhook::decide(&team.account, namespace, Verdict::NoOpinion);
    }
    expect_end(forwarded, None).await?;
    assert_eq!(everything.finish().await?.0.last().and_then(testbed::Event::error_code), Some(410));
    let own_share = eventually("the RBAC share", || async {
        ensure!(namespaces_seen(&client).await? == [&*team.namespace]);
        Ok(())
    });
    in_busy_cluster(cluster, own_share).await
}

#[tokio::test]
async fn turning_confirm_on_reaches_open_watches() -> Result<()> {
    let cluster = webhook::cluster().await?;
    let (denied, allowed) = Team::pair(cluster).await?;
    webhook::decide(&denied.account, &denied.namespace, Verdict::Deny);
    let proxy = crate::proxy().config(REVIEW_OFTEN).start(cluster).await?;
    let wrongly_served = denied.client(&proxy).watch(&format!("{CONFIG_MAPS}?watch=1&resourceVersion=0")).await?;
    let mut other = follow(&allowed.client(&proxy), CONFIG_MAPS).await?;

    proxy.write_config(&[CONFIRM, REVIEW_OFTEN].concat())?;
    assert_eq!(wrongly_served.finish().await?.0.last().and_then(testbed::Event::error_code), Some(410));
    allowed.expect_delivery(cluster, &mut other).await
}
