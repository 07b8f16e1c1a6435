//! What the registry keeps for one type: a feed for each encoding, and what they have in common.

use std::{num::NonZeroU32, sync::Arc};

use tokio::time::Instant;

use super::{Feed, NoFeed};
use crate::{api::Encoding, rate::RateLimit};

/// Upstream lists per type that are made for single readers. Past this, readers share a barrier.
const DIRECT_LISTS_PER_SECOND: NonZeroU32 = NonZeroU32::new(20).unwrap();
const DIRECT_LIST_BURST: NonZeroU32 = NonZeroU32::new(100).unwrap();

/// A revision at or below that of every list that was made lately without a feed, and when it was read.
pub(super) type Origin = (Option<u64>, Instant);

/// A type in one encoding.
#[derive(Default)]
pub(super) struct Berth {
    pub feed: Option<Arc<Feed>>,
    pub paused: Option<(NoFeed, Instant)>,
}

pub(super) struct Slot {
    pub berths: [Berth; Encoding::ALL.len()],
    pub origin: Arc<tokio::sync::Mutex<Option<Origin>>>,
    pub direct_lists: RateLimit,
    pub last_used: Instant,
}

impl Slot {
    pub fn new() -> Self {
        Self {
            berths: Default::default(),
            origin: Arc::default(),
            direct_lists: RateLimit::new(DIRECT_LISTS_PER_SECOND, DIRECT_LIST_BURST),
            last_used: Instant::now(),
        }
    }

    pub fn feeds(&self) -> impl Iterator<Item = &Arc<Feed>> {
        self.berths.iter().filter_map(|berth| berth.feed.as_ref())
    }

    pub fn clear_stopped(&mut self) {
        for berth in &mut self.berths {
            if let Some(feed) = berth.feed.take_if(|feed| feed.stopped.get().is_some())
                && let Some(reason) = feed.stopped.get()
            {
                let encoding = feed.kind.encoding.name();
                tracing::info!(resource = %feed.kind.key, encoding, "a feed has stopped, because {}", reason.cause());
                berth.paused = Some((reason.clone(), Instant::now() + reason.pause()));
                self.origin = Arc::default();
            }
            berth.paused.take_if(|(_, until)| Instant::now() >= *until);
        }
    }
}
