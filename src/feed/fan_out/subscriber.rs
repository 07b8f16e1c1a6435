//! One watcher, and the items that wait for its response to take them.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use super::delivery::Delivery;
use crate::{
    feed::{
        event::{Change, Event},
        filter::Filter,
        listing::Presentation,
    },
    rbac::Share,
    stream::{Budget, Charge, Control, Ending},
};

/// When a tenant is over its budget, its watchers with less than this are keeping up and stay.
const HARMLESS_BACKLOG: usize = 64 * 1024;

pub enum Item {
    Live(Arc<Delivery>, Change),
    /// From the history, which this does not keep from forgetting it.
    Past(Weak<Event>, Change),
    Bookmark(u64),
    /// Where the watcher's next transition belongs.
    Transition,
    /// The columns of a Table, where no feed knew them in advance.
    Columns(Arc<Presentation>),
}

impl Item {
    fn backlog(&self) -> usize {
        if let Self::Live(delivery, _) = self { delivery.event.object.size() } else { 0 }
    }
}

/// Who wants events, and which of those in its scope.
pub struct Watcher {
    pub filter: Filter,
    /// Only later events are wanted. It may be ahead of the feed.
    pub after: u64,
    pub bookmarks: bool,
    pub is_table: bool,
    pub connection: u64,
    pub control: Arc<Control>,
    pub budget: Arc<Budget>,
}

pub struct Subscriber {
    pub watcher: Watcher,
    mailbox: Mutex<Mailbox>,
    has_changed_share: AtomicBool,
}

struct Mailbox {
    queue: VecDeque<Item>,
    /// The size of the live events in the queue.
    backlog: usize,
    /// For the queue itself, and the selectors.
    charge: Charge,
    /// The revision of the last item that was queued.
    cursor: u64,
}

impl Mailbox {
    /// Returns whether the tenant is still within its budget.
    fn push(&mut self, item: Item) -> bool {
        self.backlog += item.backlog();
        self.queue.push_back(item);
        self.charge.add(size_of::<Item>())
    }
}

impl Subscriber {
    pub fn new(watcher: Watcher) -> Arc<Self> {
        let charge = Charge::of(watcher.budget.clone(), watcher.filter.excess_bytes());
        let mailbox = Mutex::new(Mailbox { queue: VecDeque::new(), backlog: 0, charge, cursor: watcher.after });
        Arc::new(Self { watcher, mailbox, has_changed_share: AtomicBool::new(false) })
    }

    /// Queues an event, or ends a watcher that is too far behind. Returns whether it was queued.
    pub fn offer(&self, item: Item, revision: u64, max_backlog: usize) -> bool {
        let control = &self.watcher.control;
        let mut mailbox = self.mailbox.lock();
        // The event that crosses the budget passes, or one that is larger than the budget never would.
        let unaffordable = if matches!(&item, Item::Live(delivery, _) if !delivery.fits) { item.backlog() } else { 0 };
        let (backlog, burden) = (mailbox.backlog, mailbox.backlog.max(mailbox.queue.len() * size_of::<Item>()));
        mailbox.cursor = revision;
        if (!mailbox.push(item) && burden + unaffordable > HARMLESS_BACKLOG) || backlog > max_backlog {
            drop(mailbox);
            self.end_as_slow();
            return false;
        }
        drop(mailbox);
        control.wake();
        true
    }

    pub fn end_as_slow(&self) {
        self.abandon(Ending::SlowReader);
    }

    fn abandon(&self, ending: Ending) {
        // Stopped before the queue is dropped, so that nothing can be sent past the gap.
        self.watcher.control.end(ending);
        let mut mailbox = self.mailbox.lock();
        (mailbox.queue, mailbox.backlog) = (VecDeque::new(), 0);
        mailbox.charge.set(0);
    }

    /// Moves the watcher past the events that it did not get. It must have been offered all up to `position`.
    pub fn bookmark(&self, position: u64) {
        let mut mailbox = self.mailbox.lock();
        if self.watcher.bookmarks && position > mailbox.cursor && self.watcher.control.ending().is_none() {
            mailbox.cursor = position;
            mailbox.push(Item::Bookmark(position));
            self.watcher.control.wake();
        }
    }

    /// Ends the watch with a last bookmark to resume from.
    pub fn finish(&self, position: u64, ending: Ending) {
        self.bookmark(position);
        self.watcher.control.end(ending);
    }

    /// Ends a watcher that has fallen behind on what it is losing. Returns the steps that it took.
    pub fn mark_transition(&self, new: &Share, revision: u64) -> usize {
        let mut mailbox = self.mailbox.lock();
        let events = mailbox.queue.iter().filter_map(|item| match item {
            Item::Live(delivery, _) => Some(delivery.event.clone()),
            Item::Past(event, _) => event.upgrade(),
            _ => None,
        });
        let revoked = events.filter(|event| !event.object.is_in(new));
        let (revoked_bytes, steps) = (revoked.map(|event| event.object.size()).sum::<usize>(), mailbox.queue.len());
        if revoked_bytes > HARMLESS_BACKLOG || self.watcher.control.ending().is_some() {
            drop(mailbox);
            self.abandon(Ending::ScopeChanged);
        } else {
            mailbox.cursor = revision.max(mailbox.cursor);
            mailbox.push(Item::Transition);
            self.watcher.control.wake();
        }
        steps
    }

    /// To be called as soon as its share changes.
    pub fn expect_transition(&self) {
        self.has_changed_share.store(true, Relaxed);
    }

    /// An event from before the watch's start is being skipped. A transition would show that version, which may have
    /// been written after a revocation, or would not know that the client holds it.
    pub fn note_late_event(&self) {
        if self.has_changed_share.load(Relaxed) {
            self.abandon(Ending::ScopeChanged);
        }
    }

    pub fn announce(&self, presentation: Presentation) {
        self.mailbox.lock().push(Item::Columns(Arc::new(presentation)));
    }

    /// The next item, and whether more are waiting.
    pub fn take(&self) -> Option<(Item, bool)> {
        let mut mailbox = self.mailbox.lock();
        let item = mailbox.queue.pop_front()?;
        mailbox.backlog -= item.backlog();
        mailbox.charge.release(size_of::<Item>());
        if mailbox.queue.is_empty() && mailbox.queue.capacity() > 16 {
            mailbox.queue = VecDeque::new();
        }
        Some((item, !mailbox.queue.is_empty()))
    }
}
