//! One feed, as its readers and its runner share it.

mod barrier;
mod updates;

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{
    Filter, Listing, NoFeed, Object, Page, Presentation, ResourceType, Scope, Watcher,
    context::Context,
    probe::SharedProbe,
    store::{Objects, Store},
    subscribers::{Id, Subscriber, Subscribers},
};
use crate::{
    api::Status,
    stream::{Budget, Charge, Ending},
    upstream::{Affinity, Lane, UpstreamError},
};

/// Sees a feed's changes before any watcher does.
pub trait Observer: Send + Sync {
    /// Each change is an object, and whether it still exists.
    fn changed(&self, changes: &[(&Object, bool)], revision: u64);
    /// The feed has listed at `revision`. If `restored`, revisions went backwards.
    fn listed(&self, revision: u64, restored: bool);
    /// It has been shown every change that was made before `at`.
    fn was_complete(&self, at: Instant);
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
}

struct State {
    store: Store,
    memory: Charge,
    presentation: Arc<Presentation>,
    subscribers: Subscribers,
    started: bool,
    down_since: Option<Instant>,
    failure: Option<UpstreamError>,
    last_used: Instant,
    /// A feed that began in the past is not read before it gets here.
    readable_from: u64,
    /// The highest revision that a watch was too old to resume from.
    expired: u64,
    /// The revision that barriers are waiting for, and until when.
    wanted: Option<(u64, Instant)>,
    barrier_paused_until: Instant,
    restored: bool,
}

pub struct FeedStats {
    pub objects: usize,
    pub bytes: usize,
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
            memory: Charge::new(context.memory.clone()),
            presentation: Arc::default(),
            subscribers: Subscribers::default(),
            started: false,
            down_since: Some(Instant::now()),
            failure: None,
            last_used: Instant::now(),
            readable_from: 0,
            expired: 0,
            wanted: None,
            barrier_paused_until: Instant::now(),
            restored: false,
        };
        Self {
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

    pub fn stats(&self) -> FeedStats {
        let state = self.state.lock();
        FeedStats {
            objects: state.store.objects.len(),
            bytes: state.store.bytes,
            watchers: state.subscribers.len(),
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

    /// `None` if the page's revision is not held.
    pub fn list(&self, scope: &Scope, filter: &Filter, page: Page<'_>) -> Option<Listing> {
        let mut state = self.state.lock();
        state.last_used = Instant::now();
        let revision = page.revision.unwrap_or(state.store.position);
        let snapshot = state.store.snapshot(revision, scope).filter(|_| state.started)?;
        let presentation = state.presentation.clone();
        drop(state);
        let (objects, rest) = snapshot.select(scope, filter, page);
        let remaining = (rest > 0 && filter.is_empty()).then_some(rest);
        Some(Listing { revision, objects, has_more: rest > 0, remaining, presentation, charge: None })
    }

    pub(super) fn subscribe(&self, watcher: Watcher, budget: Arc<Budget>) -> (Id, Arc<Subscriber>) {
        let mut state = self.state.lock();
        let mut replay = VecDeque::new();
        match state.store.events_after(watcher.after, &watcher.scope) {
            _ if self.stopped.get().is_some() => watcher.control.end(Ending::FeedStopped),
            None => watcher.control.end(Ending::TooOld),
            Some(events) => {
                let in_scope =
                    events.filter(|event| watcher.scope.contains(event.object.namespace(), event.object.name()));
                replay.extend(in_scope.cloned());
            }
        }
        if watcher.control.ending() == Some(Ending::TooOld) {
            state.expired = state.expired.max(watcher.after);
        }
        let subscriber = Arc::new(Subscriber::new(watcher, replay, Charge::new(budget)));
        (state.subscribers.insert(&subscriber), subscriber)
    }

    /// Whether a watch from `revision` is too old, and some client may just have been told so.
    pub fn has_expired(&self, revision: u64, scope: &Scope) -> bool {
        let state = self.state.lock();
        revision <= state.expired && state.store.events_after(revision, scope).is_none()
    }

    pub(super) fn unsubscribe(&self, id: Id) {
        let mut state = self.state.lock();
        state.subscribers.remove(id);
        state.last_used = Instant::now();
    }

    pub(super) fn finish(&self, subscriber: &Subscriber, ending: Ending) {
        let state = self.state.lock();
        subscriber.bookmark(state.store.position);
        subscriber.watcher.control.end(ending);
    }

    pub(super) fn objects(&self) -> Objects {
        self.state.lock().store.objects.clone()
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
