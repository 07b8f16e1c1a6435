//! Progress, as plain lines that suit a terminal and a CI log alike.

use std::fmt::Arguments;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub fn say(message: Arguments) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let seconds = START.elapsed().as_secs();
    eprintln!("[{:02}:{:02}] {message}", seconds / 60, seconds % 60);
}

/// Reports on a long step every few seconds, and stays silent about a short one.
pub struct Progress<'a> {
    what: &'a str,
    total: usize,
    last: Instant,
}

impl<'a> Progress<'a> {
    pub fn new(what: &'a str, total: usize) -> Self {
        Self { what, total, last: Instant::now() }
    }

    pub fn reached(&mut self, done: usize) {
        if self.last.elapsed() >= Duration::from_secs(5) {
            say(format_args!("    {}: {done} of {}", self.what, self.total));
            self.last = Instant::now();
        }
    }
}
