//! How a greedy tenant asks: as fast as it is let, and whatever the answer.

use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use testbed::{Client, Watch};

/// Makes `count` attempts, `at_once` at a time, for no longer than `limit`. Returns what the successful ones got.
pub async fn grab<T>(
    count: usize,
    at_once: usize,
    limit: Duration,
    attempt: impl AsyncFn(usize) -> Option<T>,
) -> Vec<T> {
    let attempts = stream::iter(0..count).map(|index| attempt(index)).buffer_unordered(at_once);
    attempts.take_until(tokio::time::sleep(limit)).filter_map(std::future::ready).collect().await
}

/// The response, if it is a 200. Its body is read only on demand.
pub async fn open(client: &Client, target: &str) -> Option<Watch> {
    client.get(target).stream().await.ok().filter(|response| response.status() == 200).map(Watch::new)
}

/// Asks until it gets a 200.
pub async fn insist(client: &Client, target: &str) -> Option<Watch> {
    loop {
        if let Some(watch) = open(client, target).await {
            return Some(watch);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Reads the whole response, which must be a success.
pub async fn read(client: &Client, target: &str) -> Option<()> {
    client.get(target).send().await.ok()?.ok().ok().map(drop)
}
