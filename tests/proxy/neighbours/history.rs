//! One tenant's writes do not push another's events out of the history.

use anyhow::Result;
use serde_json::json;

use super::blobs::{Blobs, list_from, next_change};
use crate::scene::{SOURCE, expect_expiry, resume, revision};

#[tokio::test]
async fn history_is_evicted_from_the_heaviest_namespace() -> Result<()> {
    let blobs = Blobs::new().await?;
    let Blobs { cluster, greedy, quiet, bulk } = &blobs;
    blobs.create(greedy, "large", json!({})).await?;
    let proxy = crate::proxy().config("cache: {historyBytes: 512Ki}\n").start(cluster).await?;
    let (client, neighbour) = (greedy.client(&proxy), quiet.client(&proxy));
    let from = revision(&list_from("memory", &neighbour, &bulk.everywhere()).await?.json()?)?;
    let mut own = resume(&client, &bulk.everywhere(), from).await?;

    blobs.create(quiet, "earlier", json!({})).await?;
    for write in 0..13 {
        blobs.patch(greedy, "large", &json!({"data": "x".repeat(100_000), "write": write})).await?;
        assert_eq!(next_change(&mut own).await?, "MODIFIED large");
    }

    for collection in [bulk.everywhere(), bulk.of(quiet)] {
        let mut resumed = resume(&neighbour, &collection, from).await?;
        assert_eq!(next_change(&mut resumed).await?, "ADDED earlier", "{collection}");
        assert_eq!(resumed.header(SOURCE), Some("memory"));
    }
    expect_expiry(resume(&client, &bulk.everywhere(), from).await?).await
}
