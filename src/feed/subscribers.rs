//! The watchers of one feed, indexed by namespace so that an event costs only its recipients.
//!
//! The feed never waits for a watcher: one that falls too far behind is ended.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};

use super::{
    event::{Change, Event},
    filter::Filter,
    object::Object,
    scope::Scope,
};
use crate::{
    rbac::Names,
    stream::{Charge, Control, Ending},
};

/// When a tenant is over its budget, its watchers with less than this are keeping up and stay.
const HARMLESS_BACKLOG: usize = 64 * 1024;

pub(super) enum Item {
    Event(Arc<Event>, Change),
    Bookmark(u64),
}

/// Who wants events, and which.
pub struct Watcher {
    pub scope: Scope,
    pub filter: Filter,
    /// Only later events are wanted. It may be ahead of the feed.
    pub after: u64,
    pub bookmarks: bool,
    pub connection: u64,
    pub control: Arc<Control>,
}

pub(super) struct Subscriber {
    pub watcher: Watcher,
    /// Whether the index finds it only for objects in its scope, so that a delivery need not test that again.
    has_whole_namespaces: bool,
    mailbox: Mutex<Mailbox>,
}

struct Mailbox {
    /// From the history, which bounds it, so it is no backlog. The watcher's own task applies its selectors.
    replay: VecDeque<Arc<Event>>,
    queue: VecDeque<Item>,
    backlog: Charge,
    /// The revision of the last item that was queued.
    cursor: u64,
}

impl Subscriber {
    pub fn new(watcher: Watcher, replay: VecDeque<Arc<Event>>, backlog: Charge) -> Self {
        let cursor = watcher.after;
        let scope = &watcher.scope;
        let has_whole_namespaces = scope.is_everything()
            || (scope.everywhere().is_empty() && scope.namespaces().iter().all(|(_, names)| *names == Names::All));
        Self {
            watcher,
            has_whole_namespaces,
            mailbox: Mutex::new(Mailbox { replay, queue: VecDeque::new(), backlog, cursor }),
        }
    }

    /// Returns whether the event was queued.
    fn offer(&self, event: &Arc<Event>, max_backlog: usize) -> bool {
        let Watcher { scope, filter, after, control, .. } = &self.watcher;
        if event.object.revision <= *after || control.ending().is_some() {
            return false;
        }
        let in_scope = self.has_whole_namespaces || scope.contains(event.object.namespace(), event.object.name());
        let Some(seen) = in_scope.then(|| event.seen_through(filter)).flatten() else { return false };
        let mut mailbox = self.mailbox.lock();
        let backlog = mailbox.backlog.bytes();
        let within_budget = mailbox.backlog.add(event.object.size());
        if backlog > max_backlog || (!within_budget && backlog > HARMLESS_BACKLOG) {
            // Stopped before the queue is dropped, so that nothing can be sent past the gap.
            control.end(Ending::SlowReader);
            (mailbox.replay, mailbox.queue) = (VecDeque::new(), VecDeque::new());
            let held = mailbox.backlog.bytes();
            mailbox.backlog.release(held);
            return false;
        }
        mailbox.cursor = event.object.revision;
        mailbox.queue.push_back(Item::Event(event.clone(), seen));
        drop(mailbox);
        control.wake();
        true
    }

    /// Moves the watcher past the events that it did not get. The feed must be locked, and complete up to `position`.
    pub fn bookmark(&self, position: u64) {
        let mut mailbox = self.mailbox.lock();
        if self.watcher.bookmarks && position > mailbox.cursor && self.watcher.control.ending().is_none() {
            mailbox.cursor = position;
            mailbox.queue.push_back(Item::Bookmark(position));
            self.watcher.control.wake();
        }
    }

    /// The next item, and whether more may be waiting.
    pub fn take(&self) -> Option<(Item, bool)> {
        let mut mailbox = self.mailbox.lock();
        while let Some(event) = mailbox.replay.pop_front() {
            if mailbox.replay.is_empty() {
                mailbox.replay = VecDeque::new();
            }
            if let Some(seen) = MutexGuard::unlocked(&mut mailbox, || event.seen_through(&self.watcher.filter)) {
                return Some((Item::Event(event, seen), true));
            }
        }
        let item = mailbox.queue.pop_front()?;
        if let Item::Event(event, _) = &item {
            mailbox.backlog.release(event.object.size());
        }
        if mailbox.queue.is_empty() && mailbox.queue.capacity() > 16 {
            mailbox.queue = VecDeque::new();
        }
        Some((item, !mailbox.queue.is_empty()))
    }

    pub fn sees(&self, object: &Object) -> bool {
        self.watcher.scope.contains(object.namespace(), object.name()) && self.watcher.filter.matches(object)
    }
}

/// By connection first, so that a connection's watchers are woken together and their events leave in one write.
pub(super) type Id = (u64, u64);
type Group = BTreeMap<Id, Arc<Subscriber>>;

#[derive(Default)]
pub(super) struct Subscribers {
    all: Group,
    everywhere: Group,
    by_namespace: HashMap<String, Group>,
    last_id: u64,
}

impl Subscribers {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Subscriber>> {
        self.all.values()
    }

    pub fn insert(&mut self, subscriber: &Arc<Subscriber>) -> Id {
        self.last_id += 1;
        let id = (subscriber.watcher.connection, self.last_id);
        let scope = &subscriber.watcher.scope;
        if scope.everywhere().is_empty() {
            for (namespace, _) in scope.namespaces() {
                self.by_namespace.entry(namespace.clone()).or_default().insert(id, subscriber.clone());
            }
        } else {
            self.everywhere.insert(id, subscriber.clone());
        }
        self.all.insert(id, subscriber.clone());
        id
    }

    pub fn remove(&mut self, id: Id) {
        let Some(subscriber) = self.all.remove(&id) else { return };
        self.everywhere.remove(&id);
        for (namespace, _) in subscriber.watcher.scope.namespaces() {
            if self.by_namespace.get_mut(namespace).is_some_and(|group| group.remove(&id).is_some() && group.is_empty())
            {
                self.by_namespace.remove(namespace);
            }
        }
    }

    /// Those whose scope reaches into the object's namespace.
    pub fn near(&self, object: &Object) -> impl Iterator<Item = &Arc<Subscriber>> {
        self.by_namespace.get(object.namespace()).into_iter().chain([&self.everywhere]).flat_map(Group::values)
    }

    /// Returns the number of recipients.
    pub fn deliver(&self, event: &Arc<Event>, max_backlog: usize) -> u64 {
        self.near(&event.object).map(|subscriber| u64::from(subscriber.offer(event, max_backlog))).sum()
    }
}
