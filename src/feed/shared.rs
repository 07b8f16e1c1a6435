//! One feed, as its readers and its runner share it.

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock},
    time::Duration,
};

use imbl::ordmap::DiffItem;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

use super::{
    Filter, Listing, NoFeed, Object, Page, ResourceType, Scope, Subscription, Watcher,
    probe::{self, SharedProbe},
    registry::Context,
    store::{Change, Objects, Store},
    subscribers::{Subscriber, Subscribers},
    wire::Presentation,
};
use crate::{
    api::Status,
    stream::{Budget, Charge, Ending},
    upstream::{Affinity, Lane},
};

/// On a busy type the feed passes a probed revision by itself within this time.
const BARRIER_GRACE: Duration = Duration::from_millis(25);
/// A bookmark takes up to 2.3 s, and may have to wait for an earlier one.
const BARRIER_TIMEOUT: Duration = Duration::from_secs(5);
/// After a barrier fails, as all do on an old etcd, reads skip it for this long.
const BARRIER_PAUSE: Duration = Duration::from_secs(60);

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
    pub(super) affinity: Affinity,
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
    presentation: Arc<Presentation>,
    subscribers: Subscribers,
    started: bool,
    down_since: Option<Instant>,
    failure: Option<Status>,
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

/// For readers.
impl Feed {
    pub(super) fn new(kind: Arc<ResourceType>, context: Arc<Context>, observer: Option<Arc<dyn Observer>>) -> Self {
        let state = State {
            store: Store::default(),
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
    pub fn failure(&self) -> Option<Status> {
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

    /// Ends the watcher's control at once if the events that it needs are gone.
    pub fn subscribe(self: &Arc<Self>, watcher: Watcher, budget: Arc<Budget>) -> Subscription {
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
        Subscription { feed: self.clone(), id: state.subscribers.insert(&subscriber), subscriber }
    }

    /// Whether a watch from `revision` is too old, and some client may just have been told so.
    pub fn has_expired(&self, revision: u64, scope: &Scope) -> bool {
        let state = self.state.lock();
        revision <= state.expired && state.store.events_after(revision, scope).is_none()
    }

    pub(super) fn unsubscribe(&self, id: u64) {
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

    /// The cluster's current revision, read after this call began from the API server that the feed watches.
    pub async fn probe(&self) -> Result<u64, Status> {
        self.probe
            .run(async {
                let position = self.state.lock().store.position;
                let lane = Lane::Feed(self.affinity.clone());
                let revision = probe::current_revision(&self.context.upstream, lane, &self.kind).await?;
                if revision < position {
                    self.state.lock().restored = true;
                    self.nudge.notify_one();
                    return Err(Status::unavailable("the cluster's revision went backwards, as after a restore"));
                }
                Ok(revision)
            })
            .await
    }

    /// The barrier: returns whether the feed has proven that it holds every write that preceded this call.
    pub async fn catch_up(&self) -> Result<bool, Status> {
        let asked = Instant::now();
        let revision = self.probe().await?;
        let reached = |state: &State| state.store.position >= revision;
        if timeout(BARRIER_GRACE, self.until(reached)).await.is_err() {
            {
                let mut state = self.state.lock();
                if !self.kind.has_bookmarks() || Instant::now() < state.barrier_paused_until {
                    return Ok(false);
                }
                let highest = state.wanted.map_or(revision, |(wanted, _)| wanted.max(revision));
                state.wanted = Some((highest, Instant::now() + BARRIER_TIMEOUT));
            }
            self.nudge.notify_one();
            if timeout(BARRIER_TIMEOUT, self.until(reached)).await.is_err() {
                self.state.lock().barrier_paused_until = Instant::now() + BARRIER_PAUSE;
            }
        }
        let proven = reached(&self.state.lock());
        if proven {
            self.mark_complete(asked);
        }
        self.context.metrics.barriers.count(if proven { "proven" } else { "failed" });
        Ok(proven)
    }
}

/// For the runner and the registry.
impl Feed {
    pub(super) fn wants_bookmark(&self) -> bool {
        let state = self.state.lock();
        state.wanted.is_some_and(|(revision, until)| state.store.position < revision && Instant::now() < until)
    }

    pub(super) fn was_restored(&self) -> bool {
        self.state.lock().restored
    }

    pub(super) fn mark_up(&self) {
        let mut state = self.state.lock();
        state.started = true;
        (state.down_since, state.failure) = (None, None);
        self.progress.send_replace(());
    }

    pub(super) fn mark_complete(&self, at: Instant) {
        self.observer.as_ref().inspect(|observer| observer.was_complete(at));
    }

    pub(super) fn mark_down(&self, failure: Option<&Status>) {
        let mut state = self.state.lock();
        state.down_since.get_or_insert_with(Instant::now);
        state.failure = failure.cloned().or(state.failure.take());
    }

    /// For a failure that showed only some time after it began.
    pub(super) fn mark_down_since(&self, since: Instant) {
        self.state.lock().down_since.get_or_insert(since);
    }

    pub(super) fn apply(&self, change: Change, object: Arc<Object>) {
        if let Some(observer) = &self.observer {
            observer.changed(&[(&object, change != Change::Deleted)], object.revision);
        }
        let config = self.context.config.load();
        let mut state = self.state.lock();
        let shares_revision = self.kind.may_share_revision(change);
        // A watch that was reopened in the middle of a revision repeats its first part.
        if shares_revision && !state.store.objects.contains_key(object.key()) {
            return;
        }
        let event = state.store.apply(change, object);
        state.store.position -= u64::from(shares_revision);
        state.store.trim_history(config.cache.history_bytes);
        let recipients = state.subscribers.deliver(&event, config.cache.watch_backlog_bytes);
        self.progress.send_replace(());
        self.context.metrics.feed_events.inc();
        self.context.metrics.deliveries.inc_by(recipients);
    }

    pub(super) fn advance(&self, revision: u64) {
        let mut state = self.state.lock();
        state.store.position = state.store.position.max(revision);
        self.progress.send_replace(());
    }

    /// Swaps in a new list. A watcher stays open only if it provably missed nothing that lasted.
    pub(super) fn replace(&self, objects: &Objects, revision: u64, readable_from: u64, presentation: Presentation) {
        let old = self.objects();
        let mut differences: Vec<(&Object, bool)> = Vec::new();
        for difference in old.diff(objects) {
            match difference {
                DiffItem::Add(_, new) => differences.push((new, true)),
                DiffItem::Remove(_, old) => differences.push((old, false)),
                DiffItem::Update { old: (_, old), new: (_, new) } => differences.extend([(&**old, false), (new, true)]),
            }
        }
        let restored = self.was_restored() || revision < self.stats().position;
        if let Some(observer) = &self.observer {
            let lasting = differences.iter().filter(|(object, exists)| *exists || !objects.contains_key(object.key()));
            observer.changed(&lasting.copied().collect::<Vec<_>>(), revision);
            observer.listed(revision, restored);
        }
        let store = Store::new(objects.clone(), revision);

        let mut state = self.state.lock();
        for (object, _) in &differences {
            let affected = state.subscribers.near(object).filter(|subscriber| subscriber.sees(object));
            affected.filter(|it| it.watcher.after < revision).for_each(|it| it.watcher.control.end(Ending::Relisted));
        }
        let other_columns = state.presentation.columns != presentation.columns;
        for subscriber in state.subscribers.iter() {
            // One that began between the two lists has seen a state that neither of them shows.
            let began_in_gap = (state.store.position + 1..revision).contains(&subscriber.watcher.after);
            if restored || other_columns || began_in_gap {
                subscriber.watcher.control.end(Ending::Relisted);
            }
            subscriber.bookmark(revision);
        }
        let old_store = std::mem::replace(&mut state.store, store);
        state.presentation = Arc::new(presentation);
        state.readable_from = readable_from;
        state.restored = false;
        state.wanted = None;
        drop((state, old_store));
        self.progress.send_replace(());
        self.context.metrics.feed_lists.inc();
    }

    pub(super) fn send_bookmarks(&self) {
        let mut state = self.state.lock();
        state.store.trim_history(self.context.config.load().cache.history_bytes);
        state.subscribers.iter().for_each(|subscriber| subscriber.bookmark(state.store.position));
    }

    pub(super) fn stop(&self, reason: NoFeed) {
        let state = self.state.lock();
        let _ = self.stopped.set(reason);
        state.subscribers.iter().for_each(|subscriber| subscriber.watcher.control.end(Ending::FeedStopped));
        self.progress.send_replace(());
    }
}
