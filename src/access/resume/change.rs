//! When a change to RBAC or the config took effect.
//!
//! Replicas apply a change at different moments, so during its window even a later revision may come from the old view.
//! Such a resume is accepted in doubt. The change then settles: its boundary moves up to the present, and the
//! doubted watches get one 410. They fall silent as soon as any replica could have settled, so that they never carry
//! a client past that replica's boundary.

use std::{
    collections::VecDeque,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::time::Instant;

/// Past this, the oldest settles early.
const MAX_UNSETTLED: usize = 8192;
/// The watches that doubted a change have long stopped by then.
const LAST_TAINT: Duration = Duration::from_secs(1);
/// A cluster's revision moves every 10 s, unless its RoleBindings have an etcd of their own.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(15);

/// The time in which every replica refuses or doubts the resumes that a change concerns.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// The earliest moment at which any replica could settle the change.
    pub ends: Instant,
    pub length: Duration,
}

pub struct Change {
    /// The lowest revision that may be resumed from.
    boundary: AtomicU64,
    /// Above every revision that a doubted watch was given.
    tainted: AtomicU64,
    learned: Instant,
    /// This long after it was learned, every replica has applied it or stopped serving.
    window: Duration,
    /// No replica's window ends earlier. Unknown for a config, which has no revision to date it by.
    first_deadline: Option<Instant>,
    revision_at_deadline: AtomicU64,
    settled: OnceLock<Instant>,
}

impl Change {
    /// `made_after` is a moment before it was made.
    pub fn new(revision: u64, window: Duration, made_after: Option<Instant>) -> Self {
        Self {
            boundary: AtomicU64::new(revision),
            tainted: AtomicU64::new(0),
            learned: Instant::now(),
            window,
            first_deadline: made_after.map(|moment| moment + window),
            revision_at_deadline: AtomicU64::new(0),
            settled: OnceLock::new(),
        }
    }

    /// One that refuses and doubts whatever any of `changes` does.
    pub(super) fn merged<'a>(changes: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let open: Vec<_> = changes.clone().filter(|change| !change.is_settled()).collect();
        let mut merged = Self::new(changes.map(Self::boundary).max().unwrap_or_default(), Duration::ZERO, None);
        if let Some(last) = open.iter().max_by_key(|change| change.deadline()) {
            (merged.learned, merged.window) = (last.learned, last.window);
            merged.first_deadline = open.iter().filter_map(|change| change.first_deadline).min();
            merged.tainted = open.iter().map(|change| change.tainted.load(SeqCst)).max().unwrap_or_default().into();
        } else {
            merged.settle(0);
        }
        merged
    }

    fn deadline(&self) -> Instant {
        self.learned + self.window
    }

    pub fn window(&self) -> Window {
        Window { ends: self.first_deadline.unwrap_or(self.deadline()), length: self.window }
    }

    /// Whether at `moment` another replica may already have served what this one had yet to learn.
    pub fn may_have_been_served_at(&self, moment: Instant) -> bool {
        moment + self.window >= self.learned
    }

    pub fn is_settled(&self) -> bool {
        self.settled.get().is_some()
    }

    pub(super) fn has_been_settled_for(&self, time: Duration) -> bool {
        self.settled.get().is_some_and(|at| at.elapsed() > time)
    }

    pub fn may_be_settled_elsewhere(&self) -> bool {
        self.first_deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    pub(super) fn boundary(&self) -> u64 {
        let tainted = if self.is_settled() { self.tainted.load(SeqCst) } else { 0 };
        self.boundary.load(SeqCst).max(tainted)
    }

    pub(super) fn taint(&self, revision: u64) {
        self.tainted.fetch_max(revision + 1, SeqCst);
    }

    fn settle(&self, revision: u64) {
        self.boundary.fetch_max(revision, SeqCst);
        let _ = self.settled.set(Instant::now());
    }
}

/// The changes to one view. Of those that are long settled, only the highest boundary is kept.
#[derive(Clone, Default)]
pub struct History {
    floor: u64,
    recent: Vec<Arc<Change>>,
}

impl History {
    pub fn since(floor: u64) -> Self {
        Self { floor, recent: Vec::new() }
    }

    pub fn extend<'a>(&mut self, changes: impl IntoIterator<Item = &'a Arc<Change>>) {
        self.recent.extend(changes.into_iter().cloned());
        let past = self.recent.extract_if(.., |change| change.has_been_settled_for(LAST_TAINT));
        self.floor = past.map(|change| change.boundary()).fold(self.floor, u64::max);
    }

    pub fn boundary(&self) -> u64 {
        self.recent.iter().map(|change| change.boundary()).fold(self.floor, u64::max)
    }

    pub fn unsettled(&self) -> impl Iterator<Item = &Arc<Change>> {
        self.recent.iter().filter(|change| !change.is_settled())
    }
}

/// The changes that have yet to settle, for as long as a view or the log refers to them.
#[derive(Default)]
pub struct Unsettled(VecDeque<Weak<Change>>);

impl Unsettled {
    /// Returns whether another had to settle early, at the current `revision`.
    pub fn add(&mut self, change: &Arc<Change>, revision: u64) -> bool {
        self.0.push_back(Arc::downgrade(change));
        let oldest = if self.0.len() > MAX_UNSETTLED { self.0.pop_front() } else { None };
        oldest.and_then(|change| change.upgrade()).inspect(|change| change.settle(revision)).is_some()
    }

    /// Whether the window of any is over.
    pub fn awaits_probe(&self, now: Instant) -> bool {
        self.0.iter().filter_map(Weak::upgrade).any(|change| change.deadline() <= now)
    }

    /// Settles those that are due, given the `revision` of a probe that was sent at `asked`. Returns whether any was.
    ///
    /// It waits for the revision to move after the deadline, so that the current one is never refused.
    pub fn settle(&mut self, revision: u64, asked: Instant) -> bool {
        let mut any = false;
        self.0.retain(|change| {
            let Some(change) = change.upgrade().filter(|change| !change.is_settled()) else { return false };
            let noted = || change.revision_at_deadline.compare_exchange(0, revision, SeqCst, SeqCst);
            let is_due = |then: &u64| revision > *then || change.deadline() + LONGEST_STANDSTILL <= asked;
            if let Some(then) = (change.deadline() <= asked).then(noted).and_then(Result::err).filter(is_due) {
                change.settle(revision.max(then + 1));
                any = true;
            }
            !change.is_settled()
        });
        any
    }
}
