//! All feeds: finding a type's, and starting it on first need.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{
    Feed, Issuer, NoFeed, Observer, ResourceType,
    context::Context,
    origin::ORIGIN_LIFE,
    places::Places,
    probe,
    procession::Processions,
    room::{self, Room},
    runner,
    slot::{Berth, Slot},
};
use crate::{
    api::{Encoding, Status, TypeKey},
    config::{CacheMode, SharedConfig},
    metrics::Metrics,
    rbac::Share,
    tasks::Tasks,
    upstream::{Lane, Upstream, UpstreamError},
};

const DESCRIPTION_LIFE: Duration = Duration::from_secs(5);
const START_WAIT: Duration = Duration::from_secs(30);

/// What a feed is wanted for.
#[derive(Clone, Copy)]
pub enum Demand {
    List,
    /// If the feed has to be started, it gets the events after `from` where the server still has them.
    Watch {
        from: Option<u64>,
    },
}

pub struct Feeds {
    pub(super) context: Arc<Context>,
    pub processions: Processions,
    pub(super) relays: Places,
    pub(super) room: Arc<Room>,
    starting: Mutex<()>,
    pub(super) tasks: Tasks,
    slots: Mutex<BTreeMap<TypeKey, Slot>>,
}

impl Feeds {
    pub fn start(
        upstream: Upstream,
        config: SharedConfig,
        metrics: Arc<Metrics>,
        tasks: &Tasks,
    ) -> (Arc<Self>, Issuer) {
        let descriptions = moka::future::Cache::builder().max_capacity(10_000).time_to_live(DESCRIPTION_LIFE).build();
        let (storage, censuses, memory, rbac_memory) = Default::default();
        let context =
            Arc::new(Context { upstream, config, metrics, descriptions, storage, censuses, rbac_memory, memory });
        let room = Arc::new(Room::new(context.clone()));
        let feeds = Arc::new(Self {
            context,
            processions: Processions::default(),
            relays: Places::default(),
            room,
            starting: Mutex::new(()),
            tasks: tasks.clone(),
            slots: Mutex::default(),
        });
        tasks.vital("the upkeep of feeds", feeds.clone().tend());
        tasks.vital("the return of namespaces to the cache", feeds.clone().take_back_namespaces());
        (feeds, Issuer(()))
    }

    /// Starts a feed that never stops and shows `observer` every object.
    pub fn observe(&self, _: &Issuer, kind: ResourceType, observer: Arc<dyn Observer>) -> Arc<Feed> {
        let feed = Arc::new(Feed::new(Arc::new(kind), self.context.clone(), Some(observer)));
        self.with_berth(&feed.kind, |berth| berth.feed = Some(feed.clone()));
        // A panic may leave the observer half-way through a change, which no new list would mend.
        self.tasks.vital("an RBAC feed", runner::run(feed.clone(), self.room.clone(), None));
        feed
    }

    /// The type as a running feed has it, in the `preferred` encoding if there is a choice.
    pub(super) fn running_type(&self, key: &TypeKey, preferred: Encoding) -> Option<Arc<ResourceType>> {
        let slots = self.slots.lock();
        let running = slots.get(key)?.feeds().filter(|feed| feed.stopped.get().is_none());
        running.max_by_key(|feed| feed.kind.encoding == preferred).map(|feed| feed.kind.clone())
    }

    fn with_slot<T>(&self, key: &TypeKey, action: impl FnOnce(&mut Slot) -> T) -> T {
        let mut slots = self.slots.lock();
        let slot = match slots.get_mut(key) {
            Some(slot) => slot,
            None => slots.entry(key.clone()).or_insert_with(Slot::new),
        };
        slot.last_used = Instant::now();
        slot.clear_stopped();
        action(slot)
    }

    fn with_berth<T>(&self, kind: &ResourceType, action: impl FnOnce(&mut Berth) -> T) -> T {
        self.with_slot(&kind.key, |slot| action(&mut slot.berths[kind.encoding as usize]))
    }

    /// Why `kind` cannot have a feed at present.
    pub fn obstacle(&self, kind: &ResourceType) -> Option<NoFeed> {
        if let Some(reason) = kind.uncacheable {
            return Some(NoFeed::Uncached(reason));
        }
        if self.mode(kind) == CacheMode::Forward {
            return Some(NoFeed::Uncached("the proxy's config says `cache: forward` for it"));
        }
        self.with_berth(kind, |berth| berth.paused.clone().map(|(reason, _)| reason))
    }

    /// Whether a feed holds all of `share` or soon could, so that a list may count on one.
    pub fn can_hold(&self, kind: &ResourceType, share: &Share) -> bool {
        self.obstacle(kind).is_none()
            && !self.with_berth(kind, |berth| berth.feed.clone()).is_some_and(|feed| feed.is_stuck())
            && self.existing(kind).is_none_or(|feed| feed.holds(share, None))
    }

    pub(super) fn mode(&self, kind: &ResourceType) -> CacheMode {
        self.context.config.load().cache_mode(&kind.key.group, &kind.key.resource)
    }

    /// The feed of `kind`, if it is running already.
    pub fn existing(&self, kind: &ResourceType) -> Option<Arc<Feed>> {
        let feed = self.with_berth(kind, |berth| berth.feed.clone())?;
        (self.mode(kind) != CacheMode::Forward && *feed.kind == *kind && feed.stats().started).then_some(feed)
    }

    /// Whether a watch from `revision` could be served in each encoding that has a feed.
    pub fn all_reach_back_to(&self, kind: &ResourceType, revision: u64, share: &Share) -> bool {
        let feeds: Vec<_> = self.with_slot(&kind.key, |slot| slot.feeds().cloned().collect());
        feeds.iter().all(|feed| feed.kind.encoding == kind.encoding || feed.reaches_back_to(revision, share))
    }

    /// The feed of `kind`, which is started if need be.
    pub async fn feed(&self, kind: &Arc<ResourceType>, demand: Demand) -> Result<Arc<Feed>, NoFeed> {
        if let Some(feed) = self.existing(kind) {
            return Ok(feed);
        }
        if let Some(obstacle) = self.obstacle(kind) {
            return Err(obstacle);
        }
        let origin = self.with_slot(&kind.key, |slot| slot.origin.clone());
        let origin = origin.lock().await.filter(|(_, taken)| taken.elapsed() < 2 * ORIGIN_LIFE);
        let from = if let Demand::Watch { from } = demand { from } else { None };
        let origin = origin.and_then(|(revision, _)| revision).into_iter().chain(from).fold(u64::MAX, u64::min);
        let feed = self.start_feed(kind, origin, demand)?;
        let late = || NoFeed::Failed(Status::unavailable(format!("the proxy is still loading {}", kind.key)));
        tokio::select! {
            biased;
            started = timeout(START_WAIT, feed.until_started()) => started.map_err(|_| late())??,
            () = feed.until_stuck(), if matches!(demand, Demand::List) => return Err(late()),
        }
        if feed.kind == *kind { Ok(feed) } else { Err(NoFeed::Redefined) }
    }

    /// Starts a feed for each encoding that the type has.
    pub async fn start_all_encodings(&self, kind: &ResourceType) -> Result<(), NoFeed> {
        for encoding in Encoding::ALL {
            let kind = self.describe(&kind.key, encoding).await.map_err(|error| NoFeed::Failed(error.into()))?;
            self.feed(&kind, Demand::Watch { from: None }).await?;
        }
        Ok(())
    }

    pub fn has_all_encodings(&self, kind: &Arc<ResourceType>) -> bool {
        let has_feed = |encoding| self.with_berth(&kind.in_encoding(encoding), |berth| berth.feed.is_some());
        Encoding::ALL.into_iter().all(has_feed)
    }

    fn start_feed(&self, kind: &Arc<ResourceType>, origin: u64, demand: Demand) -> Result<Arc<Feed>, NoFeed> {
        let _one_at_a_time = self.starting.lock();
        if let Some(feed) = self.with_berth(kind, |berth| berth.feed.clone()) {
            return Ok(feed);
        }
        // A list can do without a feed, so it leaves those alone that other lists are using.
        let unused_for = if matches!(demand, Demand::List) { room::IN_USE } else { Duration::ZERO };
        let max_types = self.context.config.load().cache.max_types;
        if !room::make_way(&self.lazy(), &kind.key, max_types, unused_for) && self.mode(kind) != CacheMode::Warm {
            return Err(NoFeed::Uncached("the proxy holds cache.maxTypes types already"));
        }
        let sibling = self.with_slot(&kind.key, |slot| slot.feeds().next().cloned());
        let feed = Arc::new(Feed::new(kind.clone(), self.context.clone(), None));
        self.room.admit(&feed);
        self.with_berth(kind, |berth| berth.feed = Some(feed.clone()));
        let crashed = feed.clone();
        let running = runner::run_beside(feed.clone(), sibling, self.room.clone(), origin);
        Tasks::recoverable(running, move || crashed.stop(NoFeed::Crashed));
        Ok(feed)
    }

    /// To be called before a list that no feed serves. Whichever watch then starts a feed, in either encoding, the feed
    /// reaches back to that list, so the watch that follows the list does not get 410.
    pub async fn expect_watch(&self, kind: &ResourceType) {
        if self.obstacle(kind).is_some() {
            return;
        }
        let (origin, feeds) =
            self.with_slot(&kind.key, |slot| (slot.origin.clone(), slot.feeds().cloned().collect::<Vec<_>>()));
        for feed in &feeds {
            let _ = timeout(START_WAIT, feed.until_anchored()).await;
            feed.expect_watch();
        }
        if !feeds.is_empty() {
            return;
        }
        let mut origin = origin.lock().await;
        if origin.is_none_or(|(_, taken)| taken.elapsed() > ORIGIN_LIFE) {
            // A failure is remembered too, so that lists do not queue up behind one failing probe each.
            *origin = Some((self.probe(kind).await.ok(), Instant::now()));
        }
    }

    /// The current revision of the etcd that holds `kind`.
    pub async fn probe(&self, kind: &ResourceType) -> Result<u64, UpstreamError> {
        match self.existing(kind) {
            Some(feed) => feed.probe().await,
            None => probe::current_revision(&self.context.upstream, Lane::Call, kind).await,
        }
    }

    /// Whether a reader may have this many upstream lists of its own.
    pub fn can_afford(&self, kind: &ResourceType, lists: u32) -> bool {
        self.with_slot(&kind.key, |slot| slot.direct_lists.take(lists))
    }

    pub fn running(&self) -> Vec<Arc<Feed>> {
        let slots = self.slots.lock();
        slots.values().flat_map(Slot::feeds).filter(|feed| feed.stopped.get().is_none()).cloned().collect()
    }

    pub(super) fn lazy(&self) -> Vec<Arc<Feed>> {
        self.running().into_iter().filter(|feed| feed.observer.is_none()).collect()
    }

    /// What counts toward `cache.maxBytes`.
    pub fn cached_bytes(&self) -> usize {
        self.context.cached_bytes()
    }

    /// Forgets the types that have had no feed and no reader for a while.
    pub(super) fn forget_unused(&self) {
        self.slots.lock().retain(|_, slot| {
            slot.clear_stopped();
            slot.berths.iter().any(|berth| berth.feed.is_some() || berth.paused.is_some())
                || slot.last_used.elapsed() < 2 * ORIGIN_LIFE
        });
    }
}
