//! One feed, as its readers and its runner share it.

mod barrier;
mod comparison;
mod loading;
mod memory;
mod reads;
mod sibling;
mod updates;

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

#[cfg(test)]
pub use self::comparison::COMPARISON;
pub(super) use self::memory::Part;
use super::{
    NoFeed, Object, Presentation, ResourceType, context::Context, fan_out::Audiences, origin::RecentLists,
    probe::SharedProbe, rounds::Rounds, store::Store,
};
use crate::{
    api::Status,
    stream::Charge,
    upstream::{Affinity, Lane, UpstreamError},
};

const LONGEST_RBAC_DELAY: Duration = Duration::from_secs(2);

/// Sees a feed's changes before any watcher does.
pub trait Observer: Send + Sync {
    /// Each change is an object, and whether it still exists.
    fn changed(&self, changes: &[(&Arc<Object>, bool)], revision: u64);
    /// The feed has listed at `revision`. If `restored`, revisions went backwards.
    fn listed(&self, revision: u64, restored: bool);
    /// It has been shown every change that the server's watch cache had before `at`.
    fn was_complete(&self, at: Instant);
    /// That cache had every change that was made before `at`.
    fn source_was_current(&self, at: Instant);
    /// How soon the next watch has to end, if it cares.
    fn watch_length(&self) -> Option<Duration>;
}

pub struct Feed {
    pub kind: Arc<ResourceType>,
    pub(super) context: Arc<Context>,
    pub(super) observer: Option<Arc<dyn Observer>>,
    affinity: Affinity,
    /// Tells the runner to look at `State::wanted` and `State::restored`.
    pub(super) nudge: Notify,
    pub(super) stopped: OnceLock<NoFeed>,
    state: Mutex<State>,
    /// Changes when the position moves, the feed comes up or it stops.
    progress: watch::Sender<()>,
    probe: SharedProbe,
    rounds: Arc<Rounds>,
}

struct State {
    store: Store,
    /// The objects of a list that is in progress.
    loading: loading::Loading,
    memory: Charge,
    presentation: Arc<Presentation>,
    audiences: Audiences,
    /// Whether the revision of its first list is fixed.
    anchored: bool,
    started: bool,
    /// When it was made, or last got an object of a list.
    last_loaded: Instant,
    down_since: Option<Instant>,
    failure: Option<UpstreamError>,
    last_used: Instant,
    /// A feed that began in the past is not read before it gets here.
    readable_from: u64,
    /// Where the type's other feed was being read when this one began, which is then recent enough for this one too.
    siblings_position: Option<u64>,
    recent_lists: RecentLists,
    /// The highest revision that a watch was too old to resume from.
    expired: u64,
    /// The revision that barriers are waiting for, and until when.
    wanted: Option<(u64, Instant)>,
    barrier_paused_until: Instant,
    bookmarks_due: BTreeSet<Instant>,
    restored: bool,
}

impl State {
    fn update_charge(&mut self) {
        self.memory.set(self.store.weight() + self.loading.new_bytes());
    }
}

pub struct FeedStats {
    pub objects: usize,
    pub bytes: usize,
    pub namespaces_left_out: usize,
    pub watchers: usize,
    pub position: u64,
    pub started: bool,
    pub down_for: Option<Duration>,
    pub unused_for: Duration,
}

impl Feed {
    pub(super) fn new(kind: Arc<ResourceType>, context: Arc<Context>, observer: Option<Arc<dyn Observer>>) -> Self {
        let state = State {
            store: Store::default(),
            loading: loading::Loading::default(),
            memory: Charge::new(if observer.is_some() { &context.rbac_memory } else { &context.memory }.clone()),
            presentation: Arc::default(),
            audiences: Audiences::default(),
            anchored: false,
            started: false,
            last_loaded: Instant::now(),
            down_since: Some(Instant::now()),
            failure: None,
            last_used: Instant::now(),
            readable_from: 0,
            siblings_position: None,
            recent_lists: RecentLists::default(),
            expired: 0,
            wanted: None,
            barrier_paused_until: Instant::now(),
            bookmarks_due: BTreeSet::new(),
            restored: false,
        };
        Self {
            rounds: Rounds::new(kind.clone(), context.clone()),
            kind,
            context,
            observer,
            affinity: Affinity::default(),
            nudge: Notify::new(),
            stopped: OnceLock::new(),
            state: Mutex::new(state),
            progress: watch::Sender::new(()),
            probe: SharedProbe::default(),
        }
    }

    pub(super) fn lane(&self) -> Lane {
        Lane::Feed(self.affinity.clone())
    }

    /// All tenants are held up while RBAC is in doubt, so its feeds cannot stay away for as long as the server may ask.
    pub(super) fn in_own_time(&self, error: UpstreamError) -> UpstreamError {
        if self.observer.is_some() { error.hurried(LONGEST_RBAC_DELAY) } else { error }
    }

    pub fn stats(&self) -> FeedStats {
        let state = self.state.lock();
        FeedStats {
            objects: state.store.shelf.len,
            bytes: state.store.shelf.bytes,
            namespaces_left_out: state.store.left_out.len(),
            watchers: state.audiences.watchers,
            position: state.store.position,
            started: state.started,
            down_for: state.down_since.map(|since| since.elapsed()),
            unused_for: state.last_used.elapsed(),
        }
    }

    /// The revision at which the feed can be read, if it has reached the present that it started in.
    pub fn position(&self) -> Option<u64> {
        let state = self.state.lock();
        (state.started && state.store.position >= state.readable_from).then_some(state.store.position)
    }

    /// Why the feed is down.
    pub fn failure(&self) -> Option<UpstreamError> {
        self.state.lock().failure.clone()
    }

    pub fn presentation(&self) -> Arc<Presentation> {
        self.state.lock().presentation.clone()
    }

    /// Fails once the feed has been without its watch for longer than the staleness bound.
    pub fn check_fresh(&self) -> Result<(), Status> {
        let bound = self.context.config.load().authorization.staleness_bound;
        if self.stopped.get().is_some() || self.state.lock().down_since.is_some_and(|since| since.elapsed() > bound) {
            return Err(Status::unavailable(format!("the proxy's watch of {} is down", self.kind.key)));
        }
        Ok(())
    }

    /// Returns once a list that begins now cannot be older than the feed's first.
    pub(super) async fn until_anchored(&self) {
        self.until(|state| state.anchored || state.started).await;
    }

    pub(super) async fn until_started(&self) -> Result<(), NoFeed> {
        self.until(|state| state.started).await;
        self.stopped.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) async fn until_stopped(&self) {
        self.until(|_| false).await;
    }

    /// Also returns when the feed stops.
    async fn until(&self, holds: impl Fn(&State) -> bool) {
        let mut progress = self.progress.subscribe();
        while self.stopped.get().is_none() && !holds(&self.state.lock()) && progress.changed().await.is_ok() {}
    }
}
