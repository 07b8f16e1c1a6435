//! The ways to send many requests: at a fixed rate, or as fast as the server takes them.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use testbed::{Client, Reply};

use crate::progress::Progress;

/// Enough to keep an API server busy, and few enough that its fairness queues refuse none.
const BULK_CONCURRENCY: usize = 16;

/// Starts `count` calls, `rate` a second, each at its own moment whether or not earlier ones have finished.
/// A slow server therefore cannot lower the load. `call` gets its index and that moment.
pub async fn open_loop<T>(rate: u32, count: usize, call: impl AsyncFn(usize, Instant) -> Result<T>) -> Result<Vec<T>> {
    let (start, call) = (Instant::now(), &call);
    try_join_all((0..count).map(|index| async move {
        let due = start + Duration::from_secs_f64(index as f64 / f64::from(rate));
        tokio::time::sleep_until(due.into()).await;
        call(index, due).await
    }))
    .await
}

/// Makes `count` calls, a few at a time, for set-up. The results are in order.
pub async fn bulk<T>(what: &str, count: usize, call: impl AsyncFn(usize) -> Result<T>) -> Result<Vec<T>> {
    let mut progress = Progress::new(what, count);
    let results = stream::iter(0..count).map(|index| call(index)).buffered(BULK_CONCURRENCY);
    results.enumerate().map(|(done, result)| result.inspect(|_| progress.reached(done + 1))).try_collect().await
}

/// A GET that must succeed, after the retries that client-go would make.
pub async fn persistently(client: &Client, target: &str) -> Result<Reply> {
    let mut retries = 0..10;
    loop {
        let reply = client.get(target).send().await?;
        match reply.header("retry-after").and_then(|seconds| seconds.parse().ok()).zip(retries.next()) {
            Some((seconds, _)) => tokio::time::sleep(Duration::from_secs(seconds)).await,
            None => return reply.ok(),
        }
    }
}

/// Negative if `to` came first.
pub fn millis_between(from: Instant, to: Instant) -> f64 {
    1e3 * (to.saturating_duration_since(from).as_secs_f64() - from.saturating_duration_since(to).as_secs_f64())
}
