//! Who may read what: keeps the RBAC index fed, issues scopes, and tells the streams whose scope has changed.
//!
//! A request goes through `decide` to a `grant`, and a stream then holds a lease. A change comes from `sync` and goes
//! through `intake` and `apply` to the `world`, the `views` and the `leases`. `resume` judges watches that come back.

mod apply;
mod authorizers;
mod cadence;
mod canary;
mod decide;
mod effort;
mod explain;
mod grant;
mod health;
mod intake;
mod leases;
mod other_etcds;
mod outage;
mod pulse;
mod question;
mod resume;
mod reviews;
mod streams;
mod sync;
mod views;
mod world;

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use arc_swap::ArcSwap;
pub use authorizers::{ACCESS_REVIEWS, rbac_is_alone};
use dashmap::DashMap;
pub use decide::{Gettable, NoGrant};
#[cfg(test)]
pub use grant::RESUME_CHECK;
pub use grant::{Grant, Terms};
pub use leases::Lease;
use parking_lot::Mutex;
pub use question::Question;
#[cfg(test)]
pub use resume::MAX_LOG_BYTES;
pub use resume::{Client, Window};
pub use reviews::review_of;
pub use streams::LeaseGuard;

use self::{
    canary::Canary,
    health::Health,
    intake::Intake,
    leases::Leases,
    pulse::Pulse,
    resume::{Ledger, Timeline, Unsettled},
    reviews::Reviews,
    views::{Roster, Views},
    world::World,
};
use crate::{
    api::{Status, TypeKey},
    config::Config,
    feed::{Feed, Feeds, Issuer, ResourceType},
    metrics::Metrics,
    tasks::Tasks,
    upstream::Upstream,
};

pub struct Access {
    issuer: Issuer,
    feeds: Arc<Feeds>,
    upstream: Upstream,
    metrics: Arc<Metrics>,
    tasks: Tasks,
    world: ArcSwap<World>,
    views: Views,
    /// Held while the next world is built. Taken before `state`.
    intake: Mutex<Intake>,
    /// One lock, so that a new view or lease misses no change.
    state: Mutex<State>,
    ledger: Ledger,
    timelines: DashMap<TypeKey, (Arc<ResourceType>, Arc<Timeline>)>,
    reviews: Reviews,
    canary: Canary,
    health: Health,
    pulse: Arc<Pulse>,
    rbac_feeds: OnceLock<Vec<Arc<Feed>>>,
    /// The highest revision known to exist. As old as the last probe.
    revision: AtomicU64,
    /// The highest revision that was known before etcd was restored, else 0.
    lost_revision: AtomicU64,
}

#[derive(Default)]
struct State {
    roster: Roster,
    leases: Leases,
    unsettled: Unsettled,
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
        let pulse = Arc::new(Pulse::new());
        let access = Arc::new(Self {
            issuer,
            feeds,
            reviews: Reviews::new(upstream.clone(), metrics.clone()),
            upstream,
            views: Views::new(metrics.clone()),
            metrics,
            tasks: tasks.clone(),
            intake: Mutex::new(Intake::new(config.authorization.max_entries_per_namespace)),
            world: ArcSwap::from_pointee(World::new(config)),
            state: Mutex::default(),
            pulse: pulse.clone(),
            ledger: Ledger::default(),
            timelines: DashMap::new(),
            canary: Canary::default(),
            health: Health::new(),
            rbac_feeds: OnceLock::new(),
            revision: AtomicU64::new(0),
            lost_revision: AtomicU64::new(0),
        });
        access.start_feeds();
        tasks.vital("the pulse", async move { pulse.run().await });
        tasks.vital("the monitor of RBAC", access.clone().monitor());
        tasks.vital("the canary", access.clone().run_canary());
        access
    }

    fn world(&self) -> Arc<World> {
        self.world.load_full()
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
}
