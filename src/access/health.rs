//! The evidence that the RBAC index is current, and until when it lets the index be trusted.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::cadence::{Cadence, WARY_TIME};

/// A feed proves itself by the end of a watch, and a watch that earns a bookmark lasts 3 s.
const MIN_FEED_TRUST: Duration = Duration::from_secs(4);
const PROBES_KEPT: usize = 32;

/// How long after a change every replica has applied it or stopped serving.
pub(super) fn longest_lag(staleness_bound: Duration) -> Duration {
    staleness_bound.max(MIN_FEED_TRUST)
}

pub(super) struct Health {
    pub synced: AtomicBool,
    /// Whether the last check failed.
    pub failing: AtomicBool,
    born: Instant,
    /// In milliseconds since `born`, as every delivery reads it.
    trusted_until: AtomicU64,
    evidence: Mutex<Evidence>,
}

struct Evidence {
    /// When the latest probes were sent and what they found, newest first.
    probes: VecDeque<(Instant, u64)>,
    /// For each feed, a moment before which it has missed nothing that the server's watch cache had.
    delivered: [Instant; 4],
    /// And one before which that cache has missed nothing.
    cached: [Instant; 4],
    wary_until: Instant,
}

impl Evidence {
    fn last_probe(&self) -> Instant {
        self.probes[0].0
    }

    fn complete(&self, feed: usize) -> Instant {
        self.delivered[feed].min(self.cached[feed])
    }

    fn all_complete(&self) -> Instant {
        self.delivered.into_iter().chain(self.cached).fold(self.cached[0], Instant::min)
    }
}

impl Health {
    pub fn new() -> Self {
        let born = Instant::now();
        Self {
            synced: AtomicBool::new(false),
            failing: AtomicBool::new(true),
            born,
            trusted_until: AtomicU64::new(0),
            evidence: Mutex::new(Evidence {
                probes: [(born, 0)].into(),
                delivered: [born; 4],
                cached: [born; 4],
                wary_until: born,
            }),
        }
    }

    pub fn is_synced(&self) -> bool {
        self.synced.load(Relaxed)
    }

    /// Goes by the clock, so that it does not wait for a check to fail.
    pub fn has_lapsed(&self, now: Instant) -> bool {
        now >= self.trusted_until()
    }

    pub fn trusted_until(&self) -> Instant {
        self.born + Duration::from_millis(self.trusted_until.load(Relaxed))
    }

    pub fn probed(&self, asked: Instant, revision: u64, bound: Duration) {
        self.update(bound, |evidence| {
            evidence.probes.truncate(PROBES_KEPT - 1);
            evidence.probes.push_front((asked, revision));
        });
    }

    pub fn feed_was_complete(&self, feed: usize, at: Instant, bound: Duration) {
        self.update(bound, |evidence| evidence.delivered[feed] = at.max(evidence.delivered[feed]));
    }

    pub fn cache_was_current(&self, feed: usize, at: Instant, bound: Duration) {
        self.update(bound, |evidence| evidence.cached[feed] = at.max(evidence.cached[feed]));
    }

    fn update(&self, bound: Duration, change: impl FnOnce(&mut Evidence)) {
        let mut evidence = self.evidence.lock();
        change(&mut evidence);
        let until = (evidence.last_probe() + bound).min(evidence.all_complete() + longest_lag(bound));
        self.trusted_until.store(u64::try_from((until - self.born).as_millis()).unwrap_or(u64::MAX), Relaxed);
    }

    pub fn note_trouble(&self) {
        self.evidence.lock().wary_until = Instant::now() + WARY_TIME;
    }

    pub fn cadence(&self, bound: Duration) -> Cadence {
        Cadence { bound, is_wary: Instant::now() < self.evidence.lock().wary_until }
    }

    /// The feed whose cache has gone longest without a probe, and when it is due.
    pub fn next_probe(&self, cadence: Cadence) -> (usize, Instant) {
        let evidence = self.evidence.lock();
        let feed = (0..evidence.cached.len()).min_by_key(|feed| evidence.cached[*feed]).unwrap_or_default();
        (feed, (evidence.last_probe() + cadence.round() / 4).min(evidence.cached[feed] + cadence.round()))
    }

    pub fn watch_length(&self, feed: usize, bound: Duration) -> Duration {
        let age = self.evidence.lock().delivered[feed].elapsed();
        self.cadence(bound).watch_length(age)
    }

    /// A healthy feed's proof is some seconds old, so it counts only once it is too old.
    pub fn staleness(&self) -> Duration {
        let evidence = self.evidence.lock();
        let of_feeds = if self.has_lapsed(Instant::now()) { evidence.all_complete().elapsed() } else { Duration::ZERO };
        evidence.last_probe().elapsed().max(of_feeds)
    }

    /// A moment before a change that `feed` is applying now. `revision` is that of the write, if it is known.
    pub fn moment_before(&self, feed: usize, revision: Option<u64>) -> Instant {
        let evidence = self.evidence.lock();
        let earlier = evidence.probes.iter().find(|(_, found)| revision.is_some_and(|revision| *found < revision));
        earlier.map_or(self.born, |(asked, _)| *asked).max(evidence.complete(feed))
    }
}
