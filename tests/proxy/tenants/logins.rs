//! Failed logins cost the API server little, and other callers nothing.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::json;
use testbed::{ControlPlane, Next, Rule, unique};

use super::support::{CONFIG_MAPS, Team, await_metric, expect_added, expect_retry, metric, namespaces_seen};

const INVALID: &[(&str, &str)] = &[("result", "invalid")];

#[tokio::test]
async fn many_bad_tokens_neither_flood_token_review_nor_lock_out_good_ones() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (known, newcomer) = Team::pair(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    // One connection, as behind a load balancer, so that the good tokens share everything with the bad ones.
    let client = known.client(&proxy);
    namespaces_seen(&client).await?;

    let began = Instant::now();
    let bad = try_join_all((0..300).map(|_| client.with_token(&unique("wrong")).get(CONFIG_MAPS).send()));
    let good = async {
        await_metric(&proxy, "token_reviews_total", INVALID, 1..).await?;
        assert_eq!(namespaces_seen(&client).await?, [&*known.namespace]);
        assert_eq!(namespaces_seen(&client.with_token(&newcomer.account.token)).await?, [&*newcomer.namespace]);
        // A static token proves nothing by itself, so it needs a connection without failures.
        proxy.client(cluster.admin_token()).get("/version").json().await
    };
    let (replies, _) = tokio::try_join!(bad, good)?;

    let reviews = u64::try_from(metric(&proxy, "token_reviews_total", INVALID).await?)?;
    assert!(reviews <= 16 * (began.elapsed().as_secs() + 1), "{reviews} reviews in {:?}", began.elapsed());
    let slowed: Vec<_> = replies.iter().filter(|reply| reply.status != 401).collect();
    assert!(!slowed.is_empty());
    slowed.into_iter().try_for_each(|reply| expect_retry(reply, 429, "failed logins"))
}

#[tokio::test]
async fn one_bad_token_tried_again_and_again_is_seldom_reviewed() -> Result<()> {
    let proxy = crate::proxy().start(ControlPlane::shared().await?).await?;
    let (client, began) = (proxy.client("wrong"), Instant::now());
    for _ in 0..50 {
        assert_eq!(client.get(CONFIG_MAPS).send().await?.status, 401);
    }
    let reviews = u64::try_from(metric(&proxy, "token_reviews_total", INVALID).await?)?;
    assert!((1..=began.elapsed().as_secs() / 2 + 1).contains(&reviews), "{reviews} reviews in {:?}", began.elapsed());
    Ok(())
}

#[tokio::test]
async fn token_whose_own_words_sound_like_an_outage_is_still_a_failed_login() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    // The server's refusal quotes the audiences.
    for audience in ["connection refused", r#"a" i/o timeout "b"#] {
        let token = cluster.token_with(&team.namespace, &team.account.name, &json!({"audiences": [audience]})).await?;
        assert_eq!(proxy.client(&token).get(CONFIG_MAPS).send().await?.status, 401, "{audience}");
    }
    Ok(())
}

#[tokio::test]
async fn streams_hold_and_requests_get_503_while_no_token_can_be_reviewed() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let own = cluster.service_account(&cluster.namespace("proxy").await?, "proxy").await?;
    let review_tokens = [Rule::new(&["create"], &["tokenreviews.authentication.k8s.io"])];
    cluster.grant(&own, None, &[Rule::new(&["get", "list", "watch", "impersonate"], &["*.*"])]).await?;
    let reviewing = cluster.grant(&own, None, &review_tokens).await?;
    let proxy =
        crate::proxy().config("authentication: {reviewInterval: 1s}\n").token(&own.token).start(cluster).await?;
    let client = team.client(&proxy);
    let mut watch = client.watch(&format!("{}?watch=1&resourceVersion=0", team.config_maps())).await?;
    expect_added(&mut watch, "first").await?;

    cluster.revoke(&reviewing).await?;
    // An open stream's token is tried once a second, and it holds after 4 s without a review.
    await_metric(&proxy, "token_reviews_total", &[("result", "error")], 6..).await?;
    expect_retry(&client.get(&team.config_maps()).send().await?, 503, "tokenreviews")?;
    cluster.config_map(&team.namespace, "meanwhile").await?;
    await_metric(&proxy, "deliveries_total", &[], 1..).await?;
    assert_eq!(watch.next(Duration::from_millis(500)).await?, Next::Silent);

    cluster.grant(&own, None, &review_tokens).await?;
    expect_added(&mut watch, "meanwhile").await
}
