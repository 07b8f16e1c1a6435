//! Permission to serve one read, and what is recorded of the answer.

use std::{ops::RangeInclusive, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Access,
    leases::{Claim, Lease, Watch},
    question::{Elsewhere, Question},
    resume::{Client, Epoch, Facts, History, Receipt, Timeline, Verdict, Voucher},
    streams::LeaseGuard,
    views::{Standing, View},
    world::World,
};
use crate::{
    api::{Attributes, Identity, Status},
    feed::Scope,
    rbac::Share,
    stream::{Control, Ending},
};

#[cfg(test)]
thread_local! {
    /// The simulation turns this off, to show that it notices.
    pub static RESUME_CHECK: std::cell::Cell<bool> = const { std::cell::Cell::new(true) };
}

pub struct Grant {
    /// Empty only for a tenant that asked for empty answers.
    pub scope: Scope,
    pub terms: Terms,
    pub(super) access: Arc<Access>,
    pub(super) world: Arc<World>,
    pub(super) identity: Arc<Identity>,
    pub(super) began: Instant,
    pub(super) basis: Basis,
}

/// How a grant relates to what the server would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// Whether the server would give the same answer, so that the request can be forwarded instead.
    pub exact: bool,
    /// Whether the config, not RBAC, keeps objects out. Forwarding such a request would bring them back.
    pub narrowed: bool,
    /// Whether the caller may list all of the scope. The server lets it list the `parts`, but knows of no criteria.
    pub listable: bool,
}

pub(super) enum Basis {
    Namespaced(Attributes),
    ClusterWide(Viewed),
}

pub(super) struct Viewed {
    pub standing: Arc<Standing>,
    /// The standing view when it was decided.
    pub granted: View,
    /// What is left of that after reviews.
    pub served: View,
    pub epoch: Arc<Epoch>,
    pub other_groups: u64,
    /// For a type in an etcd of its own.
    pub timeline: Option<Arc<Timeline>>,
    pub is_guess: bool,
}

impl Grant {
    fn viewed(&self) -> Option<&Viewed> {
        if let Basis::ClusterWide(viewed) = &self.basis { Some(viewed) } else { None }
    }

    /// What the caller may list but not watch. An informer that resumed without it would go silently stale.
    pub fn unwatchable(&self) -> Option<Share> {
        let View { list, watch, .. } = &self.viewed()?.served;
        (!Arc::ptr_eq(list, watch)).then(|| list.without(watch)).filter(|gap| !gap.is_empty())
    }

    /// Whether the scope is still what a new request would get.
    pub fn is_current(&self) -> bool {
        let world = self.access.world();
        !self.access.pulse.has_paused_since(self.began)
            && match &self.basis {
                Basis::Namespaced(request) => {
                    Arc::ptr_eq(&world, &self.world) || world.index.allows(&self.identity, request)
                }
                Basis::ClusterWide(viewed) => viewed.standing.now().view == viewed.granted,
            }
    }

    /// The grant that the same cluster-wide read would get now.
    pub async fn decide_again(&self, verb: &'static str) -> Result<Option<Self>, Status> {
        let Some(Viewed { standing, .. }) = self.viewed() else { return Ok(None) };
        let (identity, elsewhere) = (self.identity.clone(), Elsewhere::default());
        Ok(self.access.decide_cluster_wide(Question { identity, elsewhere, ..standing.question.clone() }, verb).await?)
    }

    /// The lowest revision, at or above `revision`, that a list may carry for a watch to resume from.
    pub fn resumable_from(&self, revision: u64) -> u64 {
        let floor = |viewed: &Viewed| viewed.facts(&self.access, &viewed.standing.now().history).floor();
        self.viewed().map_or(0, floor).max(revision)
    }

    /// Whether a watch from `revision` is beyond doubt even without a voucher.
    pub fn accepts_any_resume_from(&self, revision: u64) -> bool {
        let judge = |viewed: &Viewed| viewed.facts(&self.access, &viewed.standing.now().history).judge(revision, false);
        self.viewed().is_none_or(|viewed| judge(viewed) == Verdict::Accept)
    }

    /// Notes a list whose revision is among `revisions`.
    pub fn hand_out_list(&self, revisions: RangeInclusive<u64>, client: Option<Client>) {
        if let Some(Viewed { epoch, .. }) = self.viewed() {
            Receipt::new(epoch).hand_out(*revisions.start());
            if let Some(client) = client {
                epoch.issue(Voucher { client, revisions, unvouched_resume: None });
            }
        }
    }

    /// Makes this the grant of an open watch, whose transition to it is ready.
    pub fn renew(self, lease: &Lease) -> Option<()> {
        let Basis::ClusterWide(viewed) = self.basis else { return None };
        lease.adopt(viewed.watch())?;
        self.access.metrics.share_changes.inc();
        Some(())
    }

    /// Ties a watch to this grant. It is ended at once if it resumes from a revision of another view.
    pub fn into_lease(self, resumes_from: Option<u64>, client: Option<Client>, control: &Arc<Control>) -> LeaseGuard {
        #[cfg(test)]
        let resumes_from = resumes_from.filter(|_| RESUME_CHECK.get());
        let claim = match self.basis {
            Basis::Namespaced(request) => Claim::right(true, request, Box::default()),
            Basis::ClusterWide(viewed) => {
                let mut watch = viewed.watch();
                if resumes_from.is_some_and(|revision| !viewed.resume(&self.access, &mut watch, revision, client)) {
                    control.end(Ending::ScopeChanged);
                }
                Claim::Watch(Mutex::new(watch))
            }
        };
        self.access.register(Lease::new(self.identity, claim, control.clone()), &self.world)
    }
}

impl Viewed {
    fn watch(&self) -> Watch {
        Watch {
            standing: self.standing.clone(),
            granted: self.granted.clone(),
            served: self.served.clone(),
            receipt: Receipt::new(&self.epoch),
            unvouched_resume: None,
            is_guess: self.is_guess,
            pending: None,
        }
    }

    fn facts(&self, access: &Access, history: &History) -> Facts {
        let facts = Facts {
            // Read first: a change that settles in between has then raised its boundary.
            unsettled: history.unsettled().next().is_some(),
            changed: history.boundary(),
            listed: access.world().log.listed(),
            earlier_views: self.epoch.floor(),
            other_groups: self.other_groups,
        };
        let Some(timeline) = &self.timeline else { return facts };
        facts.in_own_revisions(|revision| timeline.own_at(revision), |own| self.epoch.has_reached(own))
    }

    /// Carries out the verdict on a resume, and returns whether it may be served.
    fn resume(&self, access: &Access, watch: &mut Watch, revision: u64, client: Option<Client>) -> bool {
        let voucher = client.and_then(|client| self.epoch.redeem(client, revision));
        // A watch that was open would have been ended by a list of RBAC.
        let voucher = voucher.filter(|it| it.unvouched_resume.is_none() || revision >= access.world().log.listed());
        let vouched = voucher.is_some();
        watch.unvouched_resume = voucher.map_or(Some(Instant::now()), |voucher| voucher.unvouched_resume);
        let history = &self.standing.now().history;
        let doubts = history.unsettled().cloned().collect();
        match self.facts(access, history).judge(revision, vouched) {
            Verdict::Accept => {}
            Verdict::Doubt => watch.receipt.doubts = doubts,
            Verdict::Refuse => return false,
            Verdict::Ambiguous => {
                self.epoch.raise_floor(self.other_groups);
                return false;
            }
        }
        true
    }
}
