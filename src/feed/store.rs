//! A feed's objects and its recent events.

use std::{
    collections::{HashMap, VecDeque},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    event::{Change, Event, Frames},
    filter::Filter,
    listing::Page,
    object::Object,
};
use crate::rbac::Share;

/// As long as etcd keeps old revisions by default.
const HISTORY_AGE: Duration = Duration::from_secs(300);
/// A quiet type keeps this many events whatever their age.
const MIN_HISTORY: usize = 100;
const MAX_NAMESPACE_FLOORS: usize = 20_000;

pub(super) type Objects = imbl::OrdMap<Arc<str>, Arc<Object>>;

#[derive(Default)]
pub(super) struct Store {
    pub objects: Objects,
    pub bytes: usize,
    /// The objects are complete up to this revision.
    pub position: u64,
    history: VecDeque<Arc<Event>>,
    history_weight: usize,
    /// No event after this revision is missing from the history, but for those in `forgotten`.
    floor: u64,
    /// The last event dropped in each namespace, so that one tenant's writes never expire another's watch.
    forgotten: HashMap<Box<str>, u64>,
}

impl Store {
    pub fn new(objects: Objects, revision: u64) -> Self {
        let bytes = objects.values().map(|object| object.size()).sum();
        Self { objects, bytes, position: revision, floor: revision, ..Self::default() }
    }

    pub fn apply(&mut self, change: Change, object: Arc<Object>) -> Arc<Event> {
        let previous = if change == Change::Deleted {
            self.objects.remove(&object.key)
        } else {
            self.bytes += object.size();
            self.objects.insert(object.key.clone(), object.clone())
        };
        self.bytes -= previous.as_ref().map_or(0, |previous| previous.size());
        self.position = object.revision;
        let event = Arc::new(Event { change, object, previous, frames: Frames::default(), received: Instant::now() });
        self.history_weight += event.weight();
        self.history.push_back(event.clone());
        event
    }

    pub fn trim_history(&mut self, max_weight: usize) {
        let now = Instant::now();
        while let Some(oldest) = self.history.front() {
            let aged = self.history.len() > MIN_HISTORY && now - oldest.received > HISTORY_AGE;
            if !aged && self.history_weight <= max_weight {
                break;
            }
            self.history_weight -= oldest.weight();
            self.forgotten.insert(oldest.object.namespace().into(), oldest.object.revision);
            if self.forgotten.len() > MAX_NAMESPACE_FLOORS {
                self.floor = oldest.object.revision;
                self.forgotten.clear();
            }
            self.history.pop_front();
        }
    }

    /// The events after `revision`, unless one that `share` may cover is no longer held.
    pub fn events_after(&self, revision: u64, share: &Share) -> Option<impl DoubleEndedIterator<Item = &Arc<Event>>> {
        let lost_in = |namespace: &str| self.forgotten.get(namespace).is_some_and(|lost| *lost > revision);
        let lost_anywhere = || {
            let mut lost = self.forgotten.iter().filter(|(_, lost)| **lost > revision);
            lost.any(|(namespace, _)| namespace.is_empty() || share.reaches(namespace))
        };
        let lost = revision < self.floor
            || share.namespaces().iter().any(|(namespace, _)| lost_in(namespace))
            || (!share.everywhere().is_empty() && lost_anywhere());
        let first = self.history.partition_point(|event| event.object.revision <= revision);
        (!lost).then(|| self.history.range(first..))
    }

    /// Cheap enough to take under the feed's lock. It is true only within `share`.
    pub fn snapshot(&self, revision: u64, share: &Share) -> Option<Snapshot> {
        let later = self.events_after(revision, share).filter(|_| revision <= self.position)?;
        let later = later.filter(|event| share.contains(event.object.namespace(), event.object.name()));
        Some(Snapshot { objects: self.objects.clone(), to_undo: later.rev().cloned().collect() })
    }
}

pub(super) struct Snapshot {
    objects: Objects,
    to_undo: Vec<Arc<Event>>,
}

impl Snapshot {
    /// The page's objects, and how many follow it: all of them without a filter, else at most one.
    pub fn select(mut self, share: &Share, filter: &Filter, page: Page<'_>) -> (Vec<Arc<Object>>, usize) {
        for event in &self.to_undo {
            match &event.previous {
                Some(previous) => self.objects.insert(previous.key.clone(), previous.clone()),
                None => self.objects.remove(&event.object.key),
            };
        }
        let after = page.after.unwrap_or_default();
        let namespaces = self.namespaces_of(share);
        let candidates = namespaces.iter().flat_map(|prefix| {
            let start = if after < prefix.as_str() { Bound::Included(prefix.as_str()) } else { Bound::Excluded(after) };
            self.objects.range::<_, str>((start, Bound::Unbounded)).take_while(move |(key, _)| key.starts_with(prefix))
        });
        let mut visible = candidates
            .map(|(_, object)| object)
            .filter(|object| share.contains(object.namespace(), object.name()) && filter.matches(object));
        let objects = visible.by_ref().take(page.limit.unwrap_or(usize::MAX)).cloned().collect();
        (objects, if filter.is_empty() { visible.count() } else { visible.take(1).count() })
    }

    /// The key prefixes that can hold the share's objects, in key order, so that other tenants' cost nothing.
    fn namespaces_of(&self, share: &Share) -> Vec<String> {
        let mut prefixes: Vec<_> = share.namespaces().iter().map(|(namespace, _)| format!("{namespace}/")).collect();
        let mut next = self.objects.values().next().filter(|_| !share.everywhere().is_empty());
        while let Some(namespace) = next.map(|object| object.namespace()) {
            if namespace.is_empty() || share.is_everything() {
                return vec![String::new()];
            }
            if share.reaches(namespace) {
                prefixes.push(format!("{namespace}/"));
            }
            // '0' follows '/', so this is the first key past the namespace.
            let past = format!("{namespace}0");
            let rest = (Bound::Included(past.as_str()), Bound::Unbounded);
            next = self.objects.range::<_, str>(rest).next().map(|(_, object)| object);
        }
        prefixes.sort_unstable();
        prefixes.dedup();
        prefixes
    }
}
