//! Keeping the cache within `cache.maxBytes`, at the cost of whoever fills it.
//!
//! Types that nobody uses go first. Then the namespace that weighs most, over all types, loses its largest part.

use std::{
    collections::{BTreeMap, BinaryHeap},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;

use super::{Feed, NoFeed, context::Context, shared::Part};
use crate::{api::TypeKey, config::CacheMode};

/// A type that was listed more recently would only be loaded again.
pub(super) const IN_USE: Duration = Duration::from_secs(10);

pub(super) struct Room {
    context: Arc<Context>,
    /// All but the RBAC feeds. Locked while room is made.
    feeds: Mutex<Vec<Weak<Feed>>>,
}

impl Room {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, feeds: Mutex::default() }
    }

    pub fn admit(&self, feed: &Arc<Feed>) {
        let mut feeds = self.feeds.lock();
        feeds.retain(|feed| feed.strong_count() > 0);
        feeds.push(Arc::downgrade(feed));
    }

    /// To be called whenever the cache may have grown.
    pub fn keep_limit(&self) {
        let limit = self.context.max_bytes();
        if self.context.cached_bytes() <= limit {
            return;
        }
        let known = self.feeds.lock();
        let feeds: Vec<_> = known.iter().filter_map(Weak::upgrade).collect();
        // Somewhat more than is needed, or the next event would have to do this again.
        let is_enough = || self.context.cached_bytes() <= limit - limit / 16;
        while !is_enough()
            && let Some(feed) = least_used(&feeds, IN_USE)
        {
            feed.stop(NoFeed::Unwanted);
        }
        if !is_enough() {
            lighten_heaviest(&feeds, is_enough);
        }
    }
}

/// Returns whether `key` fits among `max_types`, if need be in place of an unused type. Its two feeds count as one.
pub(super) fn make_way(feeds: &[Arc<Feed>], key: &TypeKey, max_types: usize, unused_for: Duration) -> bool {
    let mut types = BTreeMap::<_, Vec<_>>::new();
    for feed in feeds {
        types.entry(&feed.kind.key).or_default().push(feed);
    }
    if types.len() < max_types || types.contains_key(key) {
        return true;
    }
    let idle =
        types.values().filter_map(|feeds| Some((feeds.iter().map(|feed| idle_for(feed, unused_for)).min()??, feeds)));
    let Some((_, feeds)) = idle.max_by_key(|(idle_for, _)| *idle_for) else { return false };
    for feed in feeds {
        feed.stop(NoFeed::Unwanted);
    }
    true
}

/// `None` if the feed is watched, has been used within `at_least`, or is `warm`.
fn idle_for(feed: &Feed, at_least: Duration) -> Option<Duration> {
    let (stats, key) = (feed.stats(), &feed.kind.key);
    let is_lazy = feed.context.config.load().cache_mode(&key.group, &key.resource) != CacheMode::Warm;
    let is_idle = stats.started && stats.watchers == 0 && stats.unused_for >= at_least;
    (is_lazy && is_idle && feed.stopped.get().is_none()).then_some(stats.unused_for)
}

fn least_used(feeds: &[Arc<Feed>], unused_for: Duration) -> Option<&Arc<Feed>> {
    let idle = feeds.iter().filter_map(|feed| Some((idle_for(feed, unused_for)?, feed)));
    idle.max_by_key(|(idle_for, _)| *idle_for).map(|(_, feed)| feed)
}

fn lighten_heaviest(feeds: &[Arc<Feed>], is_enough: impl Fn() -> bool) {
    let mut namespaces = BTreeMap::<Box<str>, Vec<(usize, Part, usize)>>::new();
    for (index, feed) in feeds.iter().enumerate() {
        feed.weigh(|namespace, part, bytes| namespaces.entry(namespace.into()).or_default().push((bytes, part, index)));
    }
    let mut heaviest: BinaryHeap<(usize, _, _)> = (namespaces.into_iter())
        .map(|(namespace, mut parts)| {
            parts.sort_unstable();
            (parts.iter().map(|(bytes, ..)| bytes).sum(), namespace, parts)
        })
        .collect();
    while !is_enough()
        && let Some((total, namespace, mut parts)) = heaviest.pop()
    {
        let Some((bytes, part, index)) = parts.pop() else { continue };
        let feed = &feeds[index];
        match part {
            Part::History => feed.forget_history_of(&namespace),
            Part::Objects => {
                tracing::warn!(resource = %feed.kind.key, ?namespace, "cache.maxBytes is reached, so the heaviest namespace is left out");
                feed.leave_out(&namespace);
            }
        }
        heaviest.push((total - bytes, namespace, parts));
    }
}
