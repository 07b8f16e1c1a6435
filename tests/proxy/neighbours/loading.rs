//! A feed that is loading holds up only the reads that need it.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use testbed::eventually;
use tokio::sync::watch;

use super::blobs::{Blobs, next_change};
use crate::scene::{Flow, Interceptor, SOURCE, Verdict, names, resume, revision};

/// `hold` is how the feed's list is kept waiting.
async fn list_while_loading(hold: fn(watch::Receiver<Flow>) -> Verdict) -> Result<()> {
    let blobs = Blobs::new().await?;
    let Blobs { cluster, greedy, quiet, bulk } = &blobs;
    blobs.create(quiet, "listed", json!({})).await?;
    let (flow, held) = watch::channel(Flow::Held);
    let feeds_reads = format!("{}?", bulk.everywhere());
    let is_feeds_list = move |target: &str| target.starts_with(&feeds_reads) && !target.contains("watch=true");
    let judge = move |target: &str, _: &[u8]| if is_feeds_list(target) { hold(held.clone()) } else { Verdict::Pass };
    let interceptor = Interceptor::start(cluster, judge).await?;
    let proxy = interceptor.proxy().start(cluster).await?;
    let (client, target) = (greedy.client(&proxy), format!("{}?watch=1&resourceVersion=0", bulk.of(greedy)));
    let loading = tokio::spawn(async move { client.watch(&target).await });
    eventually("the feed to start loading", || async {
        ensure!(!interceptor.seen(&format!("{}?", bulk.everywhere())).is_empty());
        Ok(())
    })
    .await?;

    let neighbour = quiet.client(&proxy);
    let reply = neighbour.get(&bulk.of(quiet)).send().await?.ok()?;
    let list = reply.json()?;
    assert_eq!((names(&list), reply.header(SOURCE)), (vec!["listed".to_owned()], None));
    blobs.create(quiet, "meanwhile", json!({})).await?;
    flow.send_replace(Flow::Open);
    // The watch began to wait first, so it would have given up before a list that waited too.
    loading.await?.context("the list waited for as long as a read waits for a feed")?;

    let mut watch = resume(&neighbour, &bulk.of(quiet), revision(&list)?).await?;
    assert_eq!(next_change(&mut watch).await?, "ADDED meanwhile");
    blobs.expect_delivery(quiet, &mut watch).await
}

#[tokio::test]
async fn forwarded_list_overtakes_a_feeds_list_that_the_server_has_answered() -> Result<()> {
    list_while_loading(Verdict::Gate).await
}

#[tokio::test]
async fn forwarded_list_overtakes_a_feeds_list_that_the_server_has_not_seen() -> Result<()> {
    list_while_loading(Verdict::Delay).await
}
