//! How an open cluster-wide watch comes to hold another view.

use std::sync::Arc;

use super::lease::{Lease, Watch};
use crate::{
    access::resume::{Change, Client, Voucher, Window},
    config::{Config, ShareChanges},
    stream::ViewState,
};

impl Watch {
    /// Whether its client is known to hold the granted view and nothing else, so that a difference can be sent.
    fn is_known_at(&self, change: &Change) -> bool {
        // One that came from a replica which was ahead may hold objects that have since been deleted.
        self.receipt.doubts.is_empty() && !self.unvouched_resume.is_some_and(|at| change.may_have_been_served_at(at))
    }
}

impl Lease {
    /// Has `follower` called, under the lock of all leases, in place of the 410.
    pub fn follow_changes(&self, follower: impl Fn() + Send + Sync + 'static) {
        let _ = self.follower.set(Box::new(follower));
    }

    /// Silences the watch until its follower has prepared a transition, or ends it.
    pub(super) fn view_changed(&self, change: &Change, config: &Config) {
        let tenant = config.tenant_of(self.identity.user(), self.identity.groups());
        let follower = self.follower.get().filter(|_| config.share_changes(tenant) == ShareChanges::Live);
        let (Some(follower), Some(mut watch)) = (follower, self.watch().filter(|watch| watch.is_known_at(change)))
        else {
            return self.end();
        };
        self.control.set_view(ViewState::Changing);
        let (earlier, window) = (watch.pending, change.window());
        watch.pending = Some(earlier.filter(|earlier| earlier.ends < window.ends).unwrap_or(window));
        drop(watch);
        if earlier.is_none() {
            follower();
        }
    }

    pub(in crate::access) fn take_pending(&self) -> Option<Window> {
        self.watch()?.pending.take()
    }

    /// For a transition at `revision`. In an etcd of its own, the change's boundary may have been read before that revision.
    pub fn hand_out_before_change(&self, revision: u64) {
        if let Some(watch) = self.watch().filter(|watch| watch.standing.question.kind.has_own_revisions()) {
            watch.receipt.hand_out(revision);
        }
    }

    /// The watch stays silent if its view has changed again. Fails if it is filed under another view.
    pub(in crate::access) fn adopt(&self, new: Watch) -> Option<()> {
        let mut watch = self.watch().filter(|watch| Arc::ptr_eq(&watch.standing, &new.standing))?;
        *watch = Watch { unvouched_resume: watch.unvouched_resume, pending: watch.pending, ..new };
        if watch.pending.is_none() {
            self.control.set_view(ViewState::Changed);
        }
        Some(())
    }

    /// Lets `client` go on from `revision`, where its watch has ended in order, as if it had not.
    pub fn vouch(&self, client: Client, revision: u64) {
        let is_settled = |watch: &Watch| watch.receipt.doubts.is_empty() && self.control.view() == ViewState::Same;
        if let Some(watch) = self.watch().filter(|watch| is_settled(watch)) {
            let voucher = Voucher { client, revisions: revision..=revision, unvouched_resume: watch.unvouched_resume };
            watch.receipt.epoch.issue(voucher);
        }
    }
}
