//! What the tests of production control planes share.

use std::time::Duration;

use anyhow::{Result, ensure};
use testbed::{PATIENCE, Reply, Request};
use tokio::time::{Instant, sleep};

/// The scenarios that take turns on one control plane. Each is run, whatever became of those before it.
#[derive(Default)]
pub struct Scenarios {
    failures: Vec<String>,
}

impl Scenarios {
    pub async fn run(&mut self, name: &str, scenario: impl Future<Output = Result<()>>) {
        let began = Instant::now();
        let outcome = Box::pin(scenario).await;
        eprintln!("scenario {name:?} took {:.1?}", began.elapsed());
        self.failures.extend(outcome.err().map(|error| format!("{name}: {error:#}")));
    }

    pub fn finish(self) -> Result<()> {
        ensure!(self.failures.is_empty(), "{}", self.failures.join("\n"));
        Ok(())
    }
}

/// How long client-go waits before it repeats the request, if it does.
pub fn retry_delay(reply: &Reply) -> Option<Duration> {
    let seconds = reply.header("retry-after").filter(|_| reply.status == 429 || reply.status >= 500)?;
    seconds.parse().ok().map(Duration::from_secs)
}

/// Repeats a request as client-go does, until the answer is final.
pub async fn persist(request: impl Fn() -> Request) -> Result<Reply> {
    let began = Instant::now();
    loop {
        let reply = request().send().await?;
        let Some(delay) = retry_delay(&reply) else { return Ok(reply) };
        ensure!(began.elapsed() < PATIENCE, "still put off: {reply}");
        sleep(delay).await;
    }
}
