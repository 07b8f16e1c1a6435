//! The order in which one user's watches send a change of share.
//!
//! A controller that sees a ReplicaSet without its Pods creates more. So objects arrive after those that name their
//! kind as an owner, and leave before them.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};

use super::event::Change;

/// For the client to get one watch's events into its cache.
const PAUSE: Duration = Duration::from_millis(250);
/// Counted from the change. It leaves time for a barrier.
const LONGEST_WAIT: Duration = Duration::from_millis(2500);
/// What a watch that was itself late still waits.
const SHORTEST_PATIENCE: Duration = Duration::from_millis(500);

/// Objects of, or owned by, this kind that arrive (`true`) or leave.
type Topic = (bool, String);

/// The watches that a change has reached, and what they have yet to send.
#[derive(Default)]
struct Round {
    undeclared: usize,
    unsent: HashMap<Topic, usize>,
    sent: HashMap<Topic, Instant>,
}

type SharedRound = Arc<watch::Sender<Round>>;

/// Each user's latest round.
#[derive(Default)]
pub struct Processions(Mutex<HashMap<Box<str>, Weak<watch::Sender<Round>>>>);

impl Processions {
    /// A round takes newcomers until all its watches have declared, since one that has not may yet adopt their change.
    pub fn join(&self, user: &str) -> Ticket {
        let mut rounds = self.0.lock();
        let open = rounds.get(user).and_then(Weak::upgrade).filter(|round| round.borrow().undeclared > 0);
        let round = open.unwrap_or_else(|| {
            if rounds.len() == rounds.capacity() {
                rounds.retain(|_, round| round.strong_count() > 0);
            }
            let round = SharedRound::default();
            rounds.insert(user.into(), Arc::downgrade(&round));
            round
        });
        round.send_if_modified(|round| {
            round.undeclared += 1;
            false
        });
        Ticket { round, began: Instant::now(), is_declared: false, departure: None, arrival: None }
    }
}

/// One watch's place in a round.
pub struct Ticket {
    round: SharedRound,
    began: Instant,
    is_declared: bool,
    departure: Option<Turn>,
    arrival: Option<Turn>,
}

/// The kinds that own some objects, or `None` if there are no objects.
pub(super) type Owners = Option<BTreeSet<String>>;

impl Ticket {
    /// Says what the watch of `kind` is going to send. It may be said again.
    pub(super) fn declare(&mut self, kind: &str, of_lost: &Owners, of_gained: &Owners) {
        let topics = |arrives, owners: &BTreeSet<String>| {
            owners.iter().filter(|owner| *owner != kind).map(|owner| (arrives, owner.clone())).collect()
        };
        let own = |arrives| vec![(arrives, kind.to_owned())];
        self.departure = of_lost.as_ref().map(|owners| self.turn(own(false), topics(false, owners)));
        self.arrival = of_gained.as_ref().map(|owners| self.turn(topics(true, owners), own(true)));
        self.note_declared();
    }

    fn turn(&self, precedes: Vec<Topic>, follows: Vec<Topic>) -> Turn {
        self.round.send_if_modified(|round| {
            for topic in &precedes {
                *round.unsent.entry(topic.clone()).or_default() += 1;
            }
            false
        });
        Turn { round: self.round.clone(), latest: self.began + LONGEST_WAIT, precedes, follows }
    }

    fn note_declared(&mut self) {
        if !std::mem::replace(&mut self.is_declared, true) {
            self.round.send_if_modified(|round| {
                round.undeclared -= 1;
                round.undeclared == 0
            });
        }
    }

    pub(super) fn take_turn(&mut self, change: Change) -> Option<Turn> {
        if change == Change::Deleted { self.departure.take() } else { self.arrival.take() }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.note_declared();
    }
}

/// To be dropped once its objects have been written.
pub(super) struct Turn {
    round: SharedRound,
    latest: Instant,
    precedes: Vec<Topic>,
    follows: Vec<Topic>,
}

impl Turn {
    /// Finishes when the objects may be written.
    /// A watch that `is_behind` gets no extra time, or changes in quick succession would delay it without bound.
    pub fn cue(&self, is_behind: bool) -> BoxFuture<'static, ()> {
        let patience = if is_behind { Duration::ZERO } else { SHORTEST_PATIENCE };
        let (mut round, follows, latest) = (self.round.subscribe(), self.follows.clone(), self.latest);
        let in_order = async move {
            let is_next =
                |round: &Round| round.undeclared == 0 && !follows.iter().any(|it| round.unsent.contains_key(it));
            let last_sent = |round: &Round| follows.iter().filter_map(|topic| round.sent.get(topic)).max().copied();
            if let Some(sent) = round.wait_for(is_next).await.ok().and_then(|round| last_sent(&round)) {
                sleep_until(sent + PAUSE).await;
            }
        };
        Box::pin(async move { drop(timeout_at(latest.max(Instant::now() + patience), in_order).await) })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.round.send_if_modified(|round| {
            let before = round.unsent.len();
            for topic in self.precedes.drain(..) {
                match round.unsent.get_mut(&topic) {
                    Some(count @ 2..) => *count -= 1,
                    _ => drop(round.unsent.remove(&topic)),
                }
                round.sent.insert(topic, Instant::now());
            }
            round.unsent.len() < before
        });
    }
}
