//! How often RBAC is proven current.
//!
//! Within the staleness bound, each of the four types needs a probe and the end of a watch. At ease, each comes just in
//! time. That leaves little room for a slow answer, so the pace is brisk for a while after any sign of trouble.

use std::time::Duration;

/// For how long after trouble the pace stays brisk.
pub(super) const WARY_TIME: Duration = Duration::from_secs(60);
/// A probe that takes this long is trouble. A healthy one waits up to 0.2 s for etcd's progress.
pub(super) const SLOW_PROBE: Duration = Duration::from_millis(500);
/// Time for a watch to deliver what was missed before it.
const SHORTEST_WATCH: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub(super) struct Cadence {
    pub bound: Duration,
    pub is_wary: bool,
}

impl Cadence {
    /// How late the end of a watch may be.
    fn margin(self) -> Duration {
        (self.bound / 12).max(Duration::from_secs(2))
    }

    pub fn brisk_pause(self) -> Duration {
        (self.bound / 10).min(Duration::from_secs(3))
    }

    /// From one probe of a type to its next.
    pub fn round(self) -> Duration {
        let brisk = 4 * self.brisk_pause();
        if self.is_wary { brisk } else { self.bound.saturating_sub(self.margin() * 4 / 5).max(brisk) }
    }

    /// In whole seconds, for a feed whose last proof is this old.
    pub fn watch_length(self, age: Duration) -> Duration {
        let in_time = self.bound.saturating_sub(self.margin());
        let brisk = self.bound * 6 / 10;
        let usual = if self.is_wary { brisk } else { in_time.max(brisk) };
        let left = (in_time + Duration::from_millis(500)).saturating_sub(age).max(SHORTEST_WATCH);
        Duration::from_secs(usual.min(left).as_secs().max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::health::longest_lag, *};

    #[test]
    fn every_bound_leaves_time_for_the_next_proof() {
        for (millis, is_wary) in (2000..=300_000).step_by(250).flat_map(|millis| [(millis, false), (millis, true)]) {
            let cadence = Cadence { bound: Duration::from_millis(millis), is_wary };
            let longest = cadence.round().max(cadence.watch_length(Duration::ZERO));
            assert!(longest + Duration::from_millis(1600) <= longest_lag(cadence.bound), "at {millis} ms");
        }
    }

    #[test]
    fn a_watch_that_opens_late_is_shorter() {
        let cadence = Cadence { bound: Duration::from_secs(10), is_wary: false };
        let lengths = [0, 400, 900, 4000, 60_000].map(|age| cadence.watch_length(Duration::from_millis(age)).as_secs());
        assert_eq!(lengths, [8, 8, 7, 4, 3]);
    }
}
