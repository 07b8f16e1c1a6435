//! A bounded log of changes to RBAC and the config, to judge cluster-wide watches that resume.
//!
//! A client that was away, or at another replica, may hold a view that is no longer its own. Each entry keeps the
//! world before it, so a resume is refused only if its view really was another.
//!
//! Replicas apply a change at different moments, so for a while even a later revision may come from the old view.
//! Such a resume is accepted in doubt. The change then settles: its boundary moves up to the present, and the
//! doubted watches get one 410. They fall silent as soon as any replica could have settled, so that they never carry
//! a client past that replica's boundary.

use std::{
    collections::{HashMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{health::longest_lag, view::World};
use crate::{
    api::Identity,
    rbac::{Subject, Subjects},
};

const MAX_CHANGES: usize = 2048;
const MAX_AGE: Duration = Duration::from_secs(300);
/// A change to a ClusterRole names the subjects of all its bindings.
const MAX_SUBJECTS: usize = 200_000;
/// A ConfigMap reaches the pods of different nodes up to this far apart.
const CONFIG_SPREAD: Duration = Duration::from_secs(120);

pub(super) struct Change {
    pub before: Arc<World>,
    /// `None` is everybody.
    pub subjects: Option<Subjects>,
    /// The lowest revision that may be resumed from.
    boundary: AtomicU64,
    /// Above every revision that a doubted watch was given.
    tainted: AtomicU64,
    settled: AtomicBool,
    /// When every replica has applied the change or stopped serving.
    deadline: Instant,
    /// No replica's deadline is earlier. Unknown for a config, which has no revision to date it by.
    first_deadline: Option<Instant>,
    revision_at_deadline: AtomicU64,
}

impl Change {
    pub fn is_settled(&self) -> bool {
        self.settled.load(Relaxed)
    }

    pub fn may_be_settled_elsewhere(&self) -> bool {
        self.first_deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    pub fn boundary(&self) -> u64 {
        self.boundary.load(Relaxed).max(if self.is_settled() { self.tainted.load(Relaxed) } else { 0 })
    }

    pub fn taint(&self, revision: u64) {
        self.tainted.fetch_max(revision + 1, Relaxed);
    }

    fn settle(&self, revision: u64) {
        self.boundary.fetch_max(revision, Relaxed);
        self.settled.store(true, Relaxed);
    }
}

#[derive(Default)]
pub(super) struct ChangeLog {
    /// Nothing is known of earlier changes.
    start: u64,
    changes: VecDeque<Arc<Change>>,
    subject_count: usize,
    /// What is left of evicted changes, so that one tenant's churn does not expire the others' watches.
    evicted: HashMap<Subject, u64>,
}

impl ChangeLog {
    pub fn restart(&mut self, revision: u64) {
        *self = Self { start: revision, ..Self::default() };
    }

    pub fn start_no_earlier_than(&mut self, revision: u64) {
        self.start = self.start.max(revision);
    }

    /// Returns the changes that had to settle early to make room.
    pub fn record(
        &mut self,
        before: Arc<World>,
        subjects: Option<Subjects>,
        made_after: Option<Instant>,
        at: u64,
        now: u64,
    ) -> Vec<Arc<Change>> {
        let bound = before.config.authorization.staleness_bound;
        let spread = if subjects.is_some() { longest_lag(bound) } else { CONFIG_SPREAD };
        self.subject_count += subjects.as_ref().map_or(0, Subjects::len);
        self.changes.push_back(Arc::new(Change {
            before,
            subjects,
            boundary: AtomicU64::new(at),
            tainted: AtomicU64::new(0),
            settled: AtomicBool::new(false),
            deadline: Instant::now() + spread,
            first_deadline: made_after.map(|moment| moment + spread),
            revision_at_deadline: AtomicU64::new(0),
        }));
        let mut settled_early = Vec::new();
        while (self.changes.len() > MAX_CHANGES || self.subject_count > MAX_SUBJECTS)
            && let Some(oldest) = self.changes.pop_front()
        {
            if !oldest.is_settled() {
                oldest.settle(now);
                settled_early.push(oldest.clone());
            }
            self.remember_evicted(&oldest);
        }
        settled_early
    }

    /// Each entry keeps a part of an old index alive, and few clients resume from so far back.
    pub fn forget_old(&mut self) {
        while let Some(oldest) = self.changes.pop_front_if(|it| it.is_settled() && it.deadline.elapsed() > MAX_AGE) {
            self.remember_evicted(&oldest);
        }
    }

    fn remember_evicted(&mut self, change: &Change) {
        let Some(subjects) = &change.subjects else { return self.start_no_earlier_than(change.boundary()) };
        self.subject_count -= subjects.len();
        let users = subjects.users.iter().cloned().map(Subject::User);
        for subject in users.chain(subjects.groups.iter().cloned().map(Subject::Group)) {
            let boundary = self.evicted.entry(subject).or_default();
            *boundary = change.boundary().max(*boundary);
        }
        if self.evicted.len() > MAX_SUBJECTS {
            self.start = self.evicted.drain().map(|(_, boundary)| boundary).fold(self.start, u64::max);
        }
    }

    /// Settles the changes that are due, given the `revision` of a probe that was sent at `asked`.
    ///
    /// It waits for the revision to move after the deadline, so that the current one is never refused.
    pub fn settle(&self, revision: u64, asked: Instant) -> Vec<Arc<Change>> {
        let due = self.changes.iter().filter(|change| !change.is_settled() && change.deadline <= asked);
        let moved = due.filter(|change| {
            change
                .revision_at_deadline
                .compare_exchange(0, revision, Relaxed, Relaxed)
                .is_err_and(|then| revision > then)
        });
        moved.inspect(|change| change.settle(revision)).cloned().collect()
    }

    /// The lowest revision that the log can judge, and the changes that may bear on `revision`, newest first.
    pub fn concerning(&self, identity: &Identity, revision: u64) -> (u64, Vec<Arc<Change>>) {
        let mut start = self.start;
        if !self.evicted.is_empty() {
            let groups = identity.groups().iter().map(|group| Subject::Group(group.as_str().into()));
            let subjects = groups.chain([Subject::User(identity.user().into())]);
            start = subjects.filter_map(|subject| self.evicted.get(&subject).copied()).fold(start, u64::max);
        }
        let changes = self.changes.iter().rev().filter(|change| {
            (!change.is_settled() || change.boundary() > revision)
                && change.subjects.as_ref().is_none_or(|subjects| subjects.includes(identity))
        });
        (start, changes.cloned().collect())
    }
}
