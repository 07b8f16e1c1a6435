//! Cutting a tenant's long computations into slices, so that its neighbours' tasks run in between.

use super::budget::Budget;

/// A step is about a tenth of a microsecond, so a slice is about a quarter of a millisecond.
const STEPS_PER_SLICE: usize = 2500;

/// One computation. Its first slice is free, so short ones never wait.
///
/// However many a tenant runs, only a few are in the scheduler's queue. The rest wait for their turn outside it.
pub struct Stint<'a> {
    budget: &'a Budget,
    steps_left: usize,
}

impl<'a> Stint<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        Self { budget, steps_left: STEPS_PER_SLICE }
    }

    /// The steps that it takes to parse or compress `bytes`.
    pub fn steps_to_scan(bytes: usize) -> usize {
        bytes / 64
    }

    /// Counts work, and waits for another turn if the slice is used up.
    pub async fn spend(&mut self, steps: usize) {
        if let Some(left) = self.steps_left.checked_sub(steps) {
            self.steps_left = left;
        } else {
            self.budget.take_turn().await;
            self.steps_left = STEPS_PER_SLICE;
        }
    }
}

impl Budget {
    /// The caller must be polled until this returns, since others of its tenant wait behind it.
    pub async fn take_turn(&self) {
        let _turn = self.turns.acquire().await;
        tokio::task::yield_now().await;
    }
}
