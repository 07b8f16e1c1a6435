//! Where a type's second feed starts. A client may list in one encoding and watch in the other.

use std::time::Duration;

use tokio::time::Instant;

/// Well inside the 75 s of events that the server keeps, so that a feed can still start from an origin.
pub(super) const ORIGIN_LIFE: Duration = Duration::from_secs(30);

/// The lowest revisions that were listed in the last two periods of `ORIGIN_LIFE`, and when each period began.
#[derive(Default)]
pub(super) struct RecentLists([Option<(u64, Instant)>; 2]);

impl RecentLists {
    pub fn note(&mut self, revision: u64) {
        match &mut self.0 {
            [_, Some((lowest, began))] if began.elapsed() < ORIGIN_LIFE => *lowest = revision.min(*lowest),
            [earlier, latest] => *earlier = latest.replace((revision, Instant::now())),
        }
    }

    pub fn lowest(&self) -> Option<u64> {
        let recent = self.0.iter().flatten().filter(|(_, began)| began.elapsed() < 2 * ORIGIN_LIFE);
        recent.map(|(lowest, _)| *lowest).min()
    }
}
