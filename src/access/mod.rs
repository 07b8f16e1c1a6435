//! Who may read what: keeps the RBAC index fed, issues scopes, and ends the streams whose scope has changed.

mod canary;
mod changes;
mod decide;
mod explain;
mod health;
mod leases;
mod ledger;
mod reviews;
mod sync;
mod view;

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

#[cfg(test)]
pub use decide::RESUME_CHECK;
pub use decide::{Grant, Terms};
pub use leases::{Lease, LeaseGuard};
pub use ledger::Receipt;
use parking_lot::Mutex;
use tokio::time::Instant;
pub use view::Question;

use self::{
    canary::Canary, changes::ChangeLog, health::Health, leases::Leases, ledger::Ledger, reviews::Reviews, view::World,
};
use crate::{
    api::Status,
    config::Config,
    feed::{Feed, Feeds, Issuer},
    metrics::Metrics,
    rbac::{Index, Subjects},
    tasks::Tasks,
    upstream::Upstream,
};

pub struct Access {
    issuer: Issuer,
    feeds: Arc<Feeds>,
    metrics: Arc<Metrics>,
    tasks: Tasks,
    /// One lock, so that a new world, its log entry and the ending of its streams appear together.
    state: Mutex<State>,
    ledger: Ledger,
    reviews: Reviews,
    canary: Canary,
    health: Health,
    rbac_feeds: OnceLock<Vec<Arc<Feed>>>,
    /// The highest revision known to exist. About a second old.
    revision: AtomicU64,
    /// The highest revision that was known before etcd was restored, else 0.
    lost_revision: AtomicU64,
}

struct State {
    world: Arc<World>,
    log: ChangeLog,
    leases: Leases,
}

impl Access {
    pub fn start(
        feeds: Arc<Feeds>,
        issuer: Issuer,
        upstream: Upstream,
        config: Arc<Config>,
        metrics: Arc<Metrics>,
        tasks: &Tasks,
    ) -> Arc<Self> {
        let world = Arc::new(World { index: Index::default(), config });
        let access = Arc::new(Self {
            issuer,
            feeds,
            reviews: Reviews::new(upstream, metrics.clone()),
            metrics,
            tasks: tasks.clone(),
            state: Mutex::new(State { world, log: ChangeLog::default(), leases: Leases::default() }),
            ledger: Ledger::default(),
            canary: Canary::default(),
            health: Health::new(),
            rbac_feeds: OnceLock::new(),
            revision: AtomicU64::new(0),
            lost_revision: AtomicU64::new(0),
        });
        access.start_feeds();
        tasks.vital("the monitor of RBAC", access.clone().monitor());
        tasks.vital("the canary", access.clone().run_canary());
        access
    }

    fn world(&self) -> Arc<World> {
        self.state.lock().world.clone()
    }

    pub fn revision(&self) -> u64 {
        self.revision.load(Relaxed)
    }

    /// The cluster's revision, read after this call began.
    pub async fn current_revision(&self) -> Result<u64, Status> {
        self.probe(0).await
    }

    /// Whether a restore of etcd has undone `revision`. A watch from it would skip every event until it recurs.
    pub async fn was_undone(&self, revision: u64) -> Result<bool, Status> {
        let known = self.revision();
        Ok(self.lost_revision.load(Relaxed) > known && revision > known && revision > self.current_revision().await?)
    }

    pub fn reconfigure(&self, config: Arc<Config>) {
        let mut state = self.state.lock();
        let world = World { index: state.world.index.clone(), config };
        state.leases.of(None).for_each(|lease| lease.reconsider_narrowing(&state.world, &world));
        self.change_world(&mut state, world, None, self.revision());
    }

    /// A change to `rbac` has the subjects whose rights may differ, and a moment before it was made.
    /// `None` is a new config, which concerns everybody.
    fn change_world(&self, state: &mut State, world: World, rbac: Option<(Subjects, Instant)>, revision: u64) {
        let (subjects, made_after) = rbac.unzip();
        let before = std::mem::replace(&mut state.world, Arc::new(world));
        state.leases.of(subjects.as_ref()).for_each(|lease| lease.reconsider(&state.world));
        if !self.health.is_synced() {
            state.log.start_no_earlier_than(revision);
        } else if subjects.as_ref().is_none_or(|subjects| subjects.len() > 0) {
            for evicted in state.log.record(before, subjects, made_after, revision, self.revision()) {
                state.leases.end_doubted(&evicted);
            }
        }
    }
}
