//! Sharing censuses between a feed's readers, within a budget of the API server's CPU.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use super::{
    census::{Census, Counter},
    context::Context,
    kind::ResourceType,
    store::Shelf,
};
use crate::{rate::RateLimit, rbac::Share, stream::Budget, tasks::Tasks};

// Costs are in microseconds of the API server's CPU.
const REQUEST_COST: usize = 600;
/// With `BYTES_PER_COST`, about 5 for a usual object. Whole objects are counted, as their metadata may be most of them.
const OBJECT_COST: usize = 1;
/// Custom resources are converted first, and Events are read from etcd.
const SLOW_OBJECT_COST: usize = 40;
const BYTES_PER_COST: usize = 512;
const MAX_COST: usize = 100_000;
/// Cheaper rounds overlap, since the server can keep each waiting for 100 ms. Dearer ones gather more readers instead.
const OVERLAPPING_COST: usize = 5000;
const MAX_ROUNDS: usize = 8;
const MAX_PAGING: usize = 16;
/// A second.
const FEED_BUDGET: u32 = 300_000;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// The lists that a census would take.
struct Order {
    /// The empty one stands for all.
    namespaces: Vec<Box<str>>,
    cost: usize,
    bytes: usize,
}

/// What the feed holds, to estimate costs by.
#[derive(Default)]
pub(super) struct Held {
    pub shelf: Shelf,
    /// If a namespace is left out, nothing says how large the whole type is.
    pub is_all: bool,
}

type Reader = (Order, oneshot::Sender<Arc<Census>>);

pub(super) struct Rounds {
    kind: Arc<ResourceType>,
    context: Arc<Context>,
    cpu: RateLimit,
    queue: Mutex<Queue>,
    /// The last ones that a first page was served by, each with the digest of its share.
    paging: Mutex<VecDeque<(u64, Arc<Census>)>>,
}

struct Queue {
    readers: Vec<Reader>,
    /// From when the last of them came.
    held: Held,
    running: usize,
    paused_until: Instant,
}

impl Rounds {
    pub fn new(kind: Arc<ResourceType>, context: Arc<Context>) -> Arc<Self> {
        let queue = Queue { readers: Vec::new(), held: Held::default(), running: 0, paused_until: Instant::now() };
        Arc::new(Self {
            kind,
            context,
            cpu: RateLimit::per_second(FEED_BUDGET),
            queue: Mutex::new(queue),
            paging: Mutex::default(),
        })
    }

    /// A census that covers `share`, from after this call began. `None` if it is too dear, or fails.
    pub async fn census(self: &Arc<Self>, share: &Share, held: Held, budget: &Budget) -> Option<Arc<Census>> {
        let is_wide = !self.kind.namespaced || share.is_wide() || share.namespaces().len() * REQUEST_COST > MAX_COST;
        let namespaces = share.namespaces().iter().map(|(namespace, _)| namespace.as_str().into());
        let order = self.cheapest(if is_wide { [Box::default()].into() } else { namespaces.collect() }, &held);
        if order.cost > MAX_COST || !budget.spend_upstream(order.cost) {
            return None;
        }
        let (sender, census) = oneshot::channel();
        {
            let mut queue = self.queue.lock();
            queue.held = held;
            let may_overlap = order.cost < OVERLAPPING_COST;
            queue.readers.push((order, sender));
            if queue.running == 0 || (queue.running < MAX_ROUNDS && may_overlap) {
                queue.running += 1;
                let crashed = self.clone();
                Tasks::recoverable(self.clone().run(), move || crashed.give_up());
            }
        }
        census.await.ok()
    }

    pub fn keep_for_later_pages(&self, share: &Share, census: Arc<Census>) {
        let (digest, mut paging) = (share.digest(), self.paging.lock());
        // A share that lists again and again takes two places at most.
        let own = paging.iter().enumerate().filter(|(_, (other, _))| *other == digest).nth(1).map(|(index, _)| index);
        paging.remove(own.unwrap_or(MAX_PAGING - 1));
        paging.push_front((digest, census));
    }

    pub fn kept(&self, share: &Share, revision: u64) -> Option<Arc<Census>> {
        let (digest, paging) = (share.digest(), self.paging.lock());
        paging.iter().find(|(other, census)| *other == digest && census.revision == revision).map(|(_, it)| it.clone())
    }

    fn give_up(&self) {
        let mut queue = self.queue.lock();
        queue.running -= 1;
        queue.readers.clear();
    }

    /// A round's requests are sent after its readers were taken from the queue, and so after they came.
    async fn run(self: Arc<Self>) {
        loop {
            let (mut readers, held) = {
                let mut queue = self.queue.lock();
                if queue.readers.is_empty() {
                    return queue.running -= 1;
                }
                (std::mem::take(&mut queue.readers), std::mem::take(&mut queue.held))
            };
            readers.sort_by_key(|(order, _)| order.cost);
            let order = loop {
                let namespaces = readers.iter().flat_map(|(order, _)| order.namespaces.iter().cloned());
                match self.cheapest(namespaces.collect(), &held) {
                    // The dearer half find another way.
                    order if order.cost > MAX_COST && readers.len() > 1 => readers.truncate(readers.len() / 2),
                    order => break order,
                }
            };
            drop(held);
            if let Some(census) = self.take(order).await {
                for (_, sender) in readers {
                    let _ = sender.send(census.clone());
                }
            }
        }
    }

    /// Lists these namespaces one by one, or else the whole type at once.
    fn cheapest(&self, namespaces: BTreeSet<Box<str>>, Held { shelf, is_all }: &Held) -> Order {
        let is_slow = self.kind.definition.is_some() || !self.kind.has_bookmarks();
        let order = |namespaces: Vec<Box<str>>, (objects, bytes): (usize, usize)| {
            let of_objects = objects * if is_slow { SLOW_OBJECT_COST } else { OBJECT_COST };
            Order { cost: namespaces.len() * REQUEST_COST + of_objects + bytes / BYTES_PER_COST, namespaces, bytes }
        };
        let mut whole = order(vec![Box::default()], (shelf.len, shelf.bytes));
        if !is_all {
            whole.cost = usize::MAX;
        }
        if namespaces.contains("") {
            return whole;
        }
        let held = namespaces.iter().filter_map(|namespace| shelf.compartment(namespace));
        let size = held.fold((0, 0), |(objects, bytes), held| (objects + held.len(), bytes + held.bytes));
        let each = order(namespaces.into_iter().collect(), size);
        if each.cost <= whole.cost { each } else { whole }
    }

    async fn take(&self, order: Order) -> Option<Arc<Census>> {
        let Context { upstream, censuses: allowance, .. } = &*self.context;
        // The feed may be behind.
        let max_bytes = order.bytes + (256 << 10);
        let _memory = allowance.memory.try_acquire_many(u32::try_from(max_bytes / 1024).ok()?).ok()?;
        let cost = u32::try_from(order.cost).ok()?;
        if Instant::now() < self.queue.lock().paused_until || !self.cpu.take(cost) || !allowance.cpu.take(cost) {
            return None;
        }
        let counted = Counter { upstream, kind: &self.kind, max_bytes }.count(order.namespaces).await;
        if let Err(error) = &counted {
            tracing::debug!(resource = %self.kind.key, %error, "a census has failed");
            self.queue.lock().paused_until = Instant::now() + error.delay().unwrap_or(PAUSE_AFTER_FAILURE);
        }
        counted.ok().map(Arc::new)
    }
}
