//! Where the quiet tenant notes what happens to it.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::timeout;

/// What the quiet tenant saw. Times are in milliseconds.
#[derive(Default)]
pub struct Experience {
    pub errors: Vec<String>,
    pub relists: usize,
    pub lists: Vec<f64>,
    pub events: Vec<f64>,
    pub revocations: Vec<f64>,
    pub audit_ids: Vec<String>,
}

pub struct Diary {
    pub seen: RefCell<Experience>,
    pub patience: Duration,
}

impl Diary {
    pub fn new(patience: Duration) -> Self {
        Self { seen: RefCell::default(), patience }
    }

    /// Notes a failure as one of the tenant's errors.
    pub async fn attempt<T>(&self, what: &str, call: impl Future<Output = Result<T>>) -> Option<T> {
        let outcome = timeout(self.patience, Box::pin(call)).await.context("no answer").flatten();
        outcome.map_err(|error| self.seen.borrow_mut().errors.push(format!("{what}: {error:#}"))).ok()
    }
}
