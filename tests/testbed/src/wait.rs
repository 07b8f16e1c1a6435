//! Waiting on conditions.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

/// The longest wait for something that should happen at once. Generous, because test machines are loaded.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Repeats `check` until it succeeds. After [`PATIENCE`], fails with `what` and the last error.
pub async fn eventually<T, F: Future<Output = Result<T>>>(what: &str, check: impl FnMut() -> F) -> Result<T> {
    eventually_within(PATIENCE, what, check).await
}

/// [`eventually`] with another limit.
pub async fn eventually_within<T, F: Future<Output = Result<T>>>(
    limit: Duration,
    what: &str,
    mut check: impl FnMut() -> F,
) -> Result<T> {
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(5);
    let mut last = anyhow!("the check never finished");
    while let Ok(outcome) = tokio::time::timeout_at(deadline.into(), check()).await {
        match outcome {
            Ok(value) => return Ok(value),
            Err(error) => last = error,
        }
        if Instant::now() + pause >= deadline {
            break;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(200));
    }
    Err(last.context(format!("waited {limit:?} for {what}")))
}
