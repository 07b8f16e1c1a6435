//! Each limit refuses its own tenant with 429, and nobody else.

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use testbed::{ControlPlane, Proxy, eventually};

use super::support::{
    Bulk, CONFIG_MAPS, Team, await_metric, await_status, expect_retry, follow, listed, metric, namespaces_seen,
    reconfigure,
};

async fn limiting(cluster: &ControlPlane, team: &Team, limits: Value) -> Result<Proxy> {
    let config =
        json!({"tenants": [team.entry(json!({"limits": limits}))], "resources": {"secrets": {"cache": "forward"}}});
    crate::proxy().config(&config.to_string()).start(cluster).await
}

#[tokio::test]
async fn watches_are_limited_whether_served_or_forwarded() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (limited, other) = Team::pair(cluster).await?;
    let proxy = limiting(cluster, &limited, json!({"watches": 2})).await?;
    let client = limited.client(&proxy);
    let (mut served, forwarded) = (follow(&client, CONFIG_MAPS).await?, follow(&client, &limited.secrets()).await?);

    for collection in [CONFIG_MAPS, &limited.secrets()] {
        let reply = limited.client(&proxy).get(&format!("{collection}?watch=1")).send().await?;
        expect_retry(&reply, 429, "limits.watches")?;
    }
    assert_eq!(metric(&proxy, "refusals_total", &[("reason", "watches")]).await?, 2);
    assert_eq!(metric(&proxy, "tenant_watches", &[("tenant", &limited.namespace)]).await?, 2);
    assert_eq!(namespaces_seen(&client).await?, [&*limited.namespace], "lists are counted apart");
    let other_client = other.client(&proxy);
    let mut others = try_join_all((0..3).map(|_| follow(&other_client, CONFIG_MAPS))).await?;
    other.expect_delivery(cluster, &mut others[2]).await?;
    limited.expect_delivery(cluster, &mut served).await?;

    drop(forwarded);
    eventually("the closed watch's place to be free", || follow(&client, CONFIG_MAPS)).await.map(drop)
}

#[tokio::test]
async fn request_rate_is_limited_and_a_reload_lifts_it() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (limited, other) = Team::pair(cluster).await?;
    let proxy = limiting(cluster, &limited, json!({"requestsPerSecond": 1, "burst": 3})).await?;
    let burst = async |team: &Team| {
        let client = team.client(&proxy);
        try_join_all((0..40).map(|_| client.get("/version").send())).await
    };

    let (own, others) = tokio::try_join!(burst(&limited), burst(&other))?;
    let refused: Vec<_> = own.iter().filter(|reply| reply.status != 200).collect();
    assert!((20..=37).contains(&refused.len()), "{} of 40 were refused", refused.len());
    refused.into_iter().try_for_each(|reply| expect_retry(reply, 429, "limits.requestsPerSecond"))?;
    assert!(others.iter().all(|reply| reply.status == 200));
    await_status(&limited.client(&proxy), "/version", 200).await?;

    reconfigure(&proxy, &json!({"tenants": [limited.entry(json!({}))]})).await?;
    assert!(burst(&limited).await?.iter().all(|reply| reply.status == 200));
    Ok(())
}

#[tokio::test]
async fn concurrent_lists_and_buffered_bytes_are_limited() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (limited, other) = Team::pair(cluster).await?;
    let bulk = Bulk::define(cluster, &[&limited]).await?;
    cluster.grant(&other.account, Some(&limited.namespace), &[testbed::Rule::read(&[&bulk.resource])]).await?;
    bulk.fill(cluster, &limited, 8, 500_000).await?;
    let proxy = limiting(cluster, &limited, json!({"concurrentLists": 1, "bufferedBytes": "2Mi"})).await?;
    let (client, other_client) = (limited.client(&proxy), other.client(&proxy));

    // It is larger than the client's window, so it stays in progress.
    let unread = client.get(&bulk.of(&limited)).stream().await?;
    assert_eq!(unread.status(), 200);
    expect_retry(&client.get(CONFIG_MAPS).send().await?, 429, "limits.concurrentLists")?;
    client.get(&format!("{}/first", limited.config_maps())).json().await?;
    assert_eq!(namespaces_seen(&other_client).await?, [&*other.namespace]);
    drop(unread);
    await_status(&client, CONFIG_MAPS, 200).await?;

    // The type has no feed yet, so the proxy has to hold a merged list for its reader alone.
    expect_retry(&client.get(&bulk.everywhere()).send().await?, 429, "limits.bufferedBytes")?;
    assert_eq!(listed(&client.get(&format!("{}?limit=2", bulk.everywhere())).json().await?, "name").len(), 2);
    assert_eq!(listed(&other_client.get(&bulk.everywhere()).json().await?, "name").len(), 8);
    Ok(())
}

#[tokio::test]
async fn defaults_let_a_controller_open_300_lists_and_watches_at_once() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let team = Team::onboard(cluster).await?;
    let proxy = crate::proxy().start(cluster).await?;
    let client = team.client(&proxy);
    let mut watches = try_join_all((0..300).map(|_| follow(&client, CONFIG_MAPS))).await?;
    await_metric(&proxy, "watches", &[], 300..=300).await?;
    team.expect_delivery(cluster, &mut watches[299]).await
}
