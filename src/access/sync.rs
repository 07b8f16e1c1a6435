//! Feeding the RBAC index, and knowing whether it is current.

#[cfg(test)]
mod tests;

use std::{
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::{join_all, try_join_all};
use tokio::time::{Instant, sleep, timeout_at};

use super::{Access, cadence::SLOW_PROBE};
use crate::{
    api::{Status, TypeKey},
    feed::{Feed, Object, Observer, ResourceType},
};

/// The revisions of the first are "the cluster's".
const RBAC_TYPES: [(&str, &str, bool); 4] = [
    ("rolebindings", "RoleBinding", true),
    ("clusterrolebindings", "ClusterRoleBinding", false),
    ("roles", "Role", true),
    ("clusterroles", "ClusterRole", false),
];
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// For how long after its trust has lapsed reads wait for the index. A move to another API server takes no longer.
const GRACE: Duration = Duration::from_secs(3);
const GRACE_POLL: Duration = Duration::from_millis(25);

struct Indexer {
    /// Weak, because `Access` holds the feed that holds this.
    access: Weak<Access>,
    /// Its place in `RBAC_TYPES`.
    feed: usize,
    are_roles: bool,
}

impl Observer for Indexer {
    fn changed(&self, changes: &[(&Arc<Object>, bool)], revision: u64) {
        let Some(access) = self.access.upgrade() else { return };
        let revision = access.shares_revisions(self.feed).then_some(revision);
        access.revision.fetch_max(revision.unwrap_or(0), Relaxed);
        // A list's revision says nothing about when its differences came about.
        let is_live = access.rbac_feeds().get(self.feed).is_some_and(|feed| feed.stats().down_for.is_none());
        let made_after = access.health.moment_before(self.feed, revision.filter(|_| is_live));
        access.change_rbac(changes, self.are_roles, revision.unwrap_or(access.revision()), made_after);
    }

    fn listed(&self, revision: u64, restored: bool) {
        let Some(access) = self.access.upgrade() else { return };
        let revision = if access.shares_revisions(self.feed) { revision } else { access.revision() };
        if restored {
            tracing::warn!(revision, "the cluster's revision went backwards, so every client has to list again");
            access.lost_revision.fetch_max(access.revision.swap(revision, Relaxed), Relaxed);
            access.start_over(revision);
            for feed in access.feeds.running() {
                access.tasks.vital("a probe after a restore", async move { drop(feed.probe().await) });
            }
        } else {
            access.note_list(revision, access.health.moment_before(self.feed, None));
        }
    }

    fn was_complete(&self, at: Instant) {
        let Some(access) = self.access.upgrade() else { return };
        access.health.feed_was_complete(self.feed, at, access.world().config.authorization.staleness_bound);
    }

    fn source_was_current(&self, at: Instant) {
        let Some(access) = self.access.upgrade() else { return };
        access.health.cache_was_current(self.feed, at, access.world().config.authorization.staleness_bound);
    }

    fn watch_length(&self) -> Option<Duration> {
        let access = self.access.upgrade()?;
        Some(access.health.watch_length(self.feed, access.world().config.authorization.staleness_bound))
    }
}

impl Access {
    pub(super) fn start_feeds(self: &Arc<Self>) {
        let feeds = RBAC_TYPES.into_iter().enumerate().map(|(feed, (resource, kind, namespaced))| {
            let key = TypeKey::new("rbac.authorization.k8s.io", "v1", resource);
            let indexer = Arc::new(Indexer { access: Arc::downgrade(self), feed, are_roles: kind.ends_with("Role") });
            self.feeds.observe(&self.issuer, ResourceType::built_in(key, kind, namespaced), indexer)
        });
        let _ = self.rbac_feeds.set(feeds.collect());
    }

    fn rbac_feeds(&self) -> &[Arc<Feed>] {
        self.rbac_feeds.get().map_or(&[], Vec::as_slice)
    }

    /// Whether a feed's revisions are known to be the cluster's. If not, its changes are dated by the latest of those.
    fn shares_revisions(&self, feed: usize) -> bool {
        feed == 0 || (self.is_synced() && !self.rbac_feeds()[feed].kind.has_own_revisions())
    }

    /// Stays true through an outage, or every replica would leave its Service at once.
    pub fn is_synced(&self) -> bool {
        self.health.is_synced()
    }

    /// Whether RBAC is in doubt, so that open streams must hold their data.
    pub fn is_holding(&self) -> bool {
        self.health.failing.load(Relaxed) || self.is_unproven()
    }

    fn is_unproven(&self) -> bool {
        let now = Instant::now();
        self.health.has_lapsed(now) || self.pulse.needs_proof(now)
    }

    pub fn staleness(&self) -> Duration {
        self.health.staleness()
    }

    /// Fails if the index is too old to serve a new read from.
    pub fn check_fresh(&self) -> Result<(), Status> {
        if !self.is_synced() {
            return Err(Status::unavailable("the proxy has not loaded the cluster's RBAC yet"));
        }
        if self.is_unproven() {
            return Err(Status::unavailable("the proxy cannot confirm that its copy of the cluster's RBAC is current"));
        }
        Ok(())
    }

    /// The same, but it waits out a lapse that has only just begun.
    pub async fn until_fresh(&self) -> Result<(), Status> {
        while self.is_synced() && self.is_unproven() && self.is_in_grace() {
            Box::pin(sleep(GRACE_POLL)).await;
        }
        self.check_fresh()
    }

    fn is_in_grace(&self) -> bool {
        (self.health.trusted_until()..self.health.trusted_until() + GRACE).contains(&Instant::now())
    }

    /// Probes a feed, and returns the cluster's revision.
    pub(super) async fn probe(&self, feed: usize) -> Result<u64, Status> {
        let mut revision = self.rbac_feeds()[feed].probe().await?;
        if !self.shares_revisions(feed) {
            revision = self.rbac_feeds()[0].probe().await?;
        }
        self.revision.fetch_max(revision, Relaxed);
        Ok(revision)
    }

    fn feeds_are_up(&self) -> bool {
        self.rbac_feeds().iter().all(|feed| feed.stats().down_for.is_none())
    }

    /// An API server that is cut off from etcd still answers pings, so this asks it for the current revision.
    /// Each type has a watch cache of its own, so they take turns.
    pub(super) async fn monitor(self: Arc<Self>) {
        let mut swept = Instant::now();
        loop {
            let bound = self.world().config.authorization.staleness_bound;
            self.upstream.check_servers_every(bound / 2);
            let now = self.pulse.beat();
            let (feed, due) = self.health.next_probe(self.health.cadence(bound));
            if now >= due || self.is_in_a_hurry(now) {
                self.check(feed, now, bound).await;
            }
            if swept.elapsed() > SWEEP_INTERVAL {
                swept = Instant::now();
                self.forget_idle();
            }
            let cadence = self.health.cadence(bound);
            let next = if self.is_holding() {
                Instant::now() + Duration::from_millis(if self.is_synced() { 200 } else { 20 })
            } else {
                self.health.next_probe(cadence).1.min(now + cadence.brisk_pause())
            };
            let _ = timeout_at(next, self.pulse.next_pause()).await;
        }
    }

    /// Probes end a doubt, settle changes, and date those of a type in another etcd.
    fn is_in_a_hurry(&self, now: Instant) -> bool {
        self.is_holding()
            || !self.feeds_are_up()
            || !(0..RBAC_TYPES.len()).all(|feed| self.shares_revisions(feed))
            || self.state.lock().unsettled.awaits_probe(now)
    }

    async fn check(self: &Arc<Self>, feed: usize, asked: Instant, bound: Duration) {
        let (was_synced, was_holding) = (self.is_synced(), self.is_holding());
        let confirmed = self.confirm(feed).await;
        if was_synced && (was_holding || asked.elapsed() > SLOW_PROBE) {
            self.health.note_trouble();
        }
        let Some(revision) = confirmed else { return self.set_holding(true) };
        if !was_synced {
            self.note_list(revision, asked);
        }
        self.health.probed(asked, revision, bound);
        self.pulse.prove(asked);
        self.health.synced.store(true, Relaxed);
        self.set_holding(self.is_unproven());
        self.settle(revision, asked);
    }

    async fn confirm(&self, feed: usize) -> Option<u64> {
        if !self.feeds_are_up() {
            return None;
        }
        if !self.is_synced() {
            try_join_all(self.rbac_feeds().iter().map(|feed| self.feeds.locate(&feed.kind))).await.ok()?;
        }
        let revision = self.probe(feed).await.ok()?;
        if self.is_holding() && self.is_synced() {
            // Changes from an outage or a pause may still be on their way. Where no barrier can finish, the wait has to do.
            let barriers = join_all(self.rbac_feeds().iter().map(|feed| feed.catch_up_or_wait())).await;
            barriers.into_iter().collect::<Result<Vec<_>, _>>().ok()?;
        }
        self.feeds_are_up().then_some(revision)
    }

    fn set_holding(&self, holding: bool) {
        if self.health.failing.swap(holding, Relaxed) == holding {
            return;
        }
        if holding {
            tracing::warn!("RBAC may be out of date, so open streams hold their events");
        } else {
            tracing::info!("RBAC is current");
        }
    }
}
