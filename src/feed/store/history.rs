//! A feed's recent events, kept by namespace: a resume costs only its own, and the heaviest writer loses its own first.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use imbl::OrdMap;
use tokio::time::Instant;

use super::floors::Floors;
use crate::{feed::event::Event, rbac::Share};

/// As long as etcd keeps old revisions by default.
const MAX_AGE: Duration = Duration::from_secs(300);
/// A quiet type keeps this many events whatever their age.
const MIN_EVENTS: u64 = 100;

/// By revision and then by number of arrival, since events can share a revision.
type Events = OrdMap<(u64, u64), (Arc<Event>, Instant)>;

#[derive(Default)]
struct Trail {
    events: Events,
    weight: usize,
}

#[derive(Default)]
pub struct History {
    trails: HashMap<Arc<str>, Trail>,
    by_weight: BTreeSet<(usize, Arc<str>)>,
    /// No event after these revisions is missing.
    floors: Floors,
    /// The key of the last event.
    last: (u64, u64),
    pub weight: usize,
}

/// The events after one revision in some namespaces. It is cheap to take under a lock.
#[derive(Clone, Default)]
pub struct Recent {
    after: u64,
    trails: Vec<Events>,
}

impl Recent {
    pub fn in_order(&self) -> Vec<&Arc<Event>> {
        let mut events: Vec<_> = self.trails.iter().flat_map(|trail| trail.range((self.after + 1, 0)..)).collect();
        events.sort_by_key(|(key, _)| **key);
        events.into_iter().map(|(_, (event, _))| event).collect()
    }
}

impl History {
    pub fn starting_at(revision: u64) -> Self {
        Self { floors: Floors::at(revision), ..Self::default() }
    }

    pub fn push(&mut self, event: &Arc<Event>) {
        self.last = (event.object.revision, self.last.1 + 1);
        let key = self.last;
        self.change_trail(event.object.namespace(), |trail| {
            trail.weight += event.weight();
            trail.events.insert(key, (event.clone(), Instant::now()));
        });
    }

    fn change_trail<T>(&mut self, namespace: &str, change: impl FnOnce(&mut Trail) -> T) -> T {
        let (namespace, mut trail) =
            self.trails.remove_entry(namespace).unwrap_or_else(|| (namespace.into(), Trail::default()));
        self.by_weight.remove(&(trail.weight, namespace.clone()));
        self.weight -= trail.weight;
        let outcome = change(&mut trail);
        self.weight += trail.weight;
        if !trail.events.is_empty() {
            self.by_weight.insert((trail.weight, namespace.clone()));
            self.trails.insert(namespace, trail);
        }
        outcome
    }

    /// Forgets a namespace's oldest events, for as long as `is_unwanted` says so of their number and time.
    fn forget(&mut self, namespace: &str, mut is_unwanted: impl FnMut(u64, Instant) -> bool) {
        let forgotten = self.change_trail(namespace, |trail| {
            let mut forgotten = None;
            while let Some((key, (event, _))) =
                trail.events.get_min().filter(|(key, (_, at))| is_unwanted(key.1, *at)).cloned()
            {
                trail.events.remove(&key);
                trail.weight -= event.weight();
                forgotten = Some(key.0);
            }
            forgotten
        });
        forgotten.inspect(|revision| self.floors.set(namespace, *revision));
    }

    pub fn forget_all_of(&mut self, namespace: &str) {
        self.forget(namespace, |_, _| true);
    }

    pub fn trim_to(&mut self, max_weight: usize) {
        while let Some((_, heaviest)) = self.by_weight.last().filter(|_| self.weight > max_weight).cloned() {
            let mut is_first = true;
            self.forget(&heaviest, |_, _| std::mem::take(&mut is_first));
        }
    }

    pub fn forget_old(&mut self) {
        let (now, count) = (Instant::now(), self.last.1);
        for namespace in self.trails.keys().cloned().collect::<Vec<_>>() {
            self.forget(&namespace, |number, at| number + MIN_EVENTS <= count && now - at > MAX_AGE);
        }
    }

    pub fn weights(&self) -> impl Iterator<Item = (&str, usize)> {
        self.by_weight.iter().map(|(weight, namespace)| (&**namespace, *weight))
    }

    /// `None` if an event that `share` may cover is no longer held.
    pub fn after(&self, revision: u64, share: &Share) -> Option<Recent> {
        if !self.floors.admit(revision, share) {
            return None;
        }
        let trails: Vec<&Trail> = if revision >= self.last.0 {
            Vec::new()
        } else if !share.is_wide() && share.namespaces().len() < self.trails.len() {
            share.namespaces().iter().filter_map(|(namespace, _)| self.trails.get(&**namespace)).collect()
        } else {
            self.trails.iter().filter(|(namespace, _)| share.touches(namespace)).map(|(_, trail)| trail).collect()
        };
        let has_later = |trail: &&Trail| trail.events.get_max().is_some_and(|(key, _)| key.0 > revision);
        Some(Recent {
            after: revision,
            trails: trails.into_iter().filter(has_later).map(|it| it.events.clone()).collect(),
        })
    }
}
