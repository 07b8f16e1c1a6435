//! A tenant's selectors delay only its own events.

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::{Map, Value, json};

use super::blobs::{Blobs, list_from, next_change};
use crate::scene::{Flow, Interceptor, escape, revision};
use crate::tenants::support::{await_metric, follow, metric};

const WATCHES: usize = 300;
const WRITES: usize = 6;

/// 32 terms that no other watch has. Only the last can fail, so each is looked up.
fn selector(watch: usize) -> String {
    let terms: Vec<_> = (0..31).map(|term| format!("!label-{}-{watch}", term * 31)).collect();
    format!("{},wanted", terms.join(","))
}

#[tokio::test]
async fn neighbours_event_overtakes_those_behind_costly_selectors() -> Result<()> {
    let blobs = Blobs::new().await?;
    let Blobs { cluster, greedy, quiet, bulk } = &blobs;
    let labels: Map<_, _> = (0..1000).map(|number| (format!("label-{number}"), Value::from("x"))).collect();
    blobs.create(greedy, "labelled", labels.into()).await?;
    let (interceptor, flow) = Interceptor::gating(cluster, &bulk.everywhere()).await?;
    let proxy = interceptor.proxy().start(cluster).await?;
    let client = greedy.client(&proxy);
    let from = revision(&list_from("memory", &client, &bulk.everywhere()).await?.json()?)?;
    let mut neighbours = follow(&quiet.client(&proxy), &bulk.everywhere()).await?;
    let open = async |watch| {
        let selector = escape(&selector(watch));
        client.watch(&format!("{}?watch=1&resourceVersion={from}&labelSelector={selector}", bulk.of(greedy))).await
    };
    let mut watches = try_join_all((0..WATCHES).map(open)).await?;
    await_metric(&proxy, "feed_watchers", &[("resource", &bulk.resource)], i64::try_from(WATCHES)? + 1..).await?;

    // The feed gets all of these at once, with the neighbour's last.
    flow.send_replace(Flow::Held);
    for write in 0..WRITES {
        blobs.patch(greedy, "labelled", &json!({"write": write})).await?;
    }
    blobs.create(greedy, "wanted", json!({"wanted": "yes"})).await?;
    blobs.create(quiet, "later", json!({})).await?;
    let before = metric(&proxy, "deliveries_total", &[]).await?;
    flow.send_replace(Flow::Open);

    assert_eq!(next_change(&mut neighbours).await?, "ADDED later");
    let delivered = usize::try_from(metric(&proxy, "deliveries_total", &[]).await? - before)?;
    assert!(delivered <= WATCHES, "the neighbour waited for all {WATCHES} of the greedy tenant's deliveries");
    for watch in &mut watches {
        assert_eq!(next_change(watch).await?, "ADDED wanted");
    }
    Ok(())
}

#[tokio::test]
async fn the_values_of_selectors_count_against_their_tenant() -> Result<()> {
    let Blobs { cluster, greedy, quiet, bulk } = &Blobs::new().await?;
    let proxy = crate::proxy().config("defaults: {limits: {bufferedBytes: 1Mi}}\n").start(cluster).await?;
    let values: Vec<_> = (0..1500).map(|number| number.to_string()).collect();
    let selector = escape(&format!("key in ({})", values.join(",")));
    let target = format!("{}?watch=1&resourceVersion=0&labelSelector={selector}", bulk.of(greedy));
    let (client, mut watches) = (greedy.client(&proxy), Vec::new());
    while watches.len() < 20
        && let Ok(watch) = client.watch(&target).await
    {
        watches.push(watch);
    }

    assert!((5..20).contains(&watches.len()), "{} watches were accepted", watches.len());
    assert_eq!(metric(&proxy, "refusals_total", &[("reason", "buffered_bytes")]).await?, 1);
    list_from("memory", &quiet.client(&proxy), &bulk.of(quiet)).await.map(drop)
}
