//! One stream's claim, and what a change does to it.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::{
    access::{
        question::Elsewhere,
        resume::{Change, Receipt, Window},
        reviews::Selectors,
        views::{Standing, View},
    },
    api::{Attributes, Identity},
    config::Config,
    stream::{Control, Ending, Recheck},
};

pub(in crate::access) enum Claim {
    Right(Box<Right>),
    /// Behind a lock, so that it can be replaced while the stream stays open.
    Watch(Mutex<Watch>),
}

/// One permission.
pub(in crate::access) struct Right {
    pub request: Attributes,
    pub selectors: Selectors,
    /// False while only the server is known to allow it.
    by_rbac: AtomicBool,
    pub reviewed: AtomicBool,
}

/// A cluster-wide watch that the proxy serves.
pub(in crate::access) struct Watch {
    pub standing: Arc<Standing>,
    /// The standing view that it was granted.
    pub granted: View,
    /// What is left of that after reviews.
    pub served: View,
    pub receipt: Receipt,
    /// When it resumed, if nothing vouched for it.
    pub unvouched_resume: Option<Instant>,
    /// Whether an authorizer that might allow more was failing.
    pub is_guess: bool,
    /// Set by a change of view that its follower has not taken up yet.
    pub pending: Option<Window>,
}

pub struct Lease {
    pub(in crate::access) identity: Arc<Identity>,
    pub(in crate::access) claim: Claim,
    pub(in crate::access) recheck: Recheck,
    pub(super) control: Arc<Control>,
    /// Starts the move to a new view. A watch without one is ended instead.
    pub(super) follower: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Claim {
    pub fn right(by_rbac: bool, request: Attributes, selectors: Selectors) -> Self {
        Self::Right(Box::new(Right { request, selectors, by_rbac: by_rbac.into(), reviewed: by_rbac.into() }))
    }
}

impl Right {
    fn is_cluster_wide_watch(&self) -> bool {
        self.request.verb == "watch" && self.request.namespace.is_empty()
    }
}

impl Lease {
    pub(in crate::access) fn new(identity: Arc<Identity>, claim: Claim, control: Arc<Control>) -> Self {
        Self { identity, claim, recheck: Recheck::new(), control, follower: OnceLock::new() }
    }

    pub(in crate::access) fn right(&self) -> Option<&Right> {
        if let Claim::Right(right) = &self.claim { Some(right) } else { None }
    }

    pub(in crate::access) fn watch(&self) -> Option<MutexGuard<'_, Watch>> {
        if let Claim::Watch(watch) = &self.claim { Some(watch.lock()) } else { None }
    }

    /// Notes that the client was given `revision` to resume from.
    pub fn hand_out(&self, revision: u64) {
        if let Some(watch) = self.watch() {
            watch.receipt.hand_out(revision);
        }
    }

    /// Whether a watch that resumed in doubt has to wait for its 410 in silence.
    pub fn must_hold(&self) -> bool {
        self.doubts_any(Change::may_be_settled_elsewhere)
    }

    /// Only such a lease can ever hold its stream.
    pub fn is_doubted(&self) -> bool {
        self.doubts_any(|_| true)
    }

    pub(super) fn doubts_any(&self, is_such: impl Fn(&Change) -> bool) -> bool {
        self.watch().is_some_and(|watch| watch.receipt.doubts.iter().any(|change| is_such(change)))
    }

    pub(in crate::access) fn rests_on_rbac(&self) -> bool {
        match &self.claim {
            Claim::Right(right) => right.by_rbac.load(Relaxed),
            Claim::Watch(watch) => watch.lock().standing.question.elsewhere == Elsewhere::default(),
        }
    }

    pub(in crate::access) fn end(&self) {
        self.control.end(Ending::ScopeChanged);
    }

    /// Takes the index's present answer to the right that it claims.
    pub(super) fn rbac_answers(&self, right: &Right, allowed: bool) {
        let was_allowed = right.by_rbac.fetch_or(allowed, Relaxed);
        // A cluster-wide watch that was forwarded ahead of its grant has skipped the resume check.
        if if was_allowed { !allowed } else { allowed && right.is_cluster_wide_watch() } {
            self.end();
        }
    }

    /// A forwarded cluster-wide watch has no view to compare, so any change to its tenant's narrowing ends it.
    pub(in crate::access) fn reconsider_narrowing(&self, configs: [&Config; 2]) {
        if self.right().is_some_and(Right::is_cluster_wide_watch) {
            let [before, now] = configs.map(|config| config.narrowing(&self.identity));
            if before != now {
                self.end();
            }
        }
    }

    /// The server's "yes", or what a resuming client got from another replica, may have rested on a binding whose coming
    /// and going the index has missed.
    pub(in crate::access) fn distrust_others(&self, gap_began: Instant) {
        if self.watch().is_some_and(|watch| watch.unvouched_resume.is_some_and(|at| at >= gap_began)) {
            self.end();
        }
        if let Some(right) = self.right().filter(|right| !right.by_rbac.load(Relaxed)) {
            right.reviewed.store(false, Relaxed);
            if right.request.verb == "watch" {
                self.end();
            }
        }
    }
}
