//! The schedule of something that an open stream depends on, and that has to be confirmed again and again.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

pub struct Recheck {
    confirmed: Mutex<Instant>,
    running: AtomicBool,
}

impl Recheck {
    pub fn new() -> Self {
        Self { confirmed: Mutex::new(Instant::now()), running: AtomicBool::new(false) }
    }

    pub fn is_due(&self, now: Instant, interval: Duration) -> bool {
        now > *self.confirmed.lock() + interval
    }

    /// Whether the caller should start a check now. It must then call `finish`.
    pub fn start(&self, now: Instant, interval: Duration) -> bool {
        self.is_due(now, interval) && !self.running.swap(true, Relaxed)
    }

    pub fn confirm(&self) {
        *self.confirmed.lock() = Instant::now();
    }

    pub fn finish(&self) {
        self.running.store(false, Relaxed);
    }

    /// Whether checks have failed for so long that the stream must hold its data.
    pub fn is_overdue(&self, now: Instant, interval: Duration) -> bool {
        self.is_due(now, interval + (interval / 2).max(Duration::from_secs(3)))
    }
}
