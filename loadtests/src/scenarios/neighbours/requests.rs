//! The requests that the tenants make of the proxy. A greedy one takes a refusal as it comes.

use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::stream::{self, StreamExt};
use memchr::memmem;
use testbed::{Client, Watch};

use crate::objects::resource_version;

/// A merged list from memory.
pub const LIST: &str = "/api/v1/configmaps?resourceVersion=0";
pub const RETRY_PAUSE: Duration = Duration::from_millis(100);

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
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// Reads the whole response, which must be a success.
pub async fn read(client: &Client, target: &str) -> Option<()> {
    client.get(target).send().await.ok()?.ok().ok().map(drop)
}

/// What a watch did next.
pub enum Step {
    /// A change or a bookmark, at this resourceVersion.
    Event(u64),
    Expired,
    Ended,
}

pub async fn resume(client: &Client, from: u64) -> Result<Watch> {
    client.watch(&format!("/api/v1/configmaps?watch=true&allowWatchBookmarks=true&resourceVersion={from}")).await
}

pub async fn next(watch: &mut Watch) -> Result<Step> {
    match watch.line().await? {
        None => Ok(Step::Ended),
        Some(line) if !line.starts_with(br#"{"type":"ERROR""#) => resource_version(&line).map(Step::Event),
        Some(line) if memmem::find(&line, br#""code":410"#).is_some() => Ok(Step::Expired),
        Some(line) => bail!("{}", String::from_utf8_lossy(&line)),
    }
}
