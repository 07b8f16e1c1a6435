//! What all actors share: the cluster, and the state of each replica's way to it.

use std::{ops::Range, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use super::cluster::{Cluster, Kind, Spec};

pub const REPLICAS: usize = 2;

/// How a fault ends the watches that are open.
#[derive(Clone, Copy, Debug)]
pub enum Break {
    /// Half an event, then a reset.
    Reset,
    /// Half an event, then a clean end.
    Truncate,
    Expire,
}

/// Between one replica and the API server. The arrays are by kind.
#[derive(Default)]
pub struct Link {
    pub refuses_until: Option<Instant>,
    /// Requests get no answer.
    pub silent_until: Option<Instant>,
    /// Watches deliver nothing, not even their end.
    pub stalled_until: [Option<Instant>; Kind::COUNT],
    pub breaks: [Vec<Break>; Kind::COUNT],
    pub own_watches: [usize; Kind::COUNT],
}

/// Takes a client's choices from chance, for a scripted interleaving.
#[derive(Clone, Copy)]
pub struct Steering {
    /// With `None`, the client stays away.
    pub replica: Option<usize>,
    pub watch_seconds: u64,
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a switch of its own")]
pub struct State {
    pub cluster: Cluster,
    pub links: [Link; REPLICAS],
    /// Set once the faults are over, so that clients stop adding their own.
    pub calm: bool,
    /// Whether the cache is so small that watches may need upstream watches of their own.
    pub may_relay: bool,
    pub transitions: [u64; REPLICAS],
    /// Makes grants and revocations common and lost connections rare, so that many watches live to adopt a share.
    pub favours_transitions: bool,
    /// Makes the run one about volumes, and the views of them that roles grant.
    pub has_views: bool,
    pub steering: Option<Steering>,
    pub violation: Option<String>,
}

#[derive(Default)]
pub struct Network {
    state: Mutex<State>,
    /// By kind.
    pub news: [Notify; Kind::COUNT],
}

impl Network {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn write(&self, kind: Kind, namespace: &'static str, name: &'static str, spec: Option<Spec>) {
        self.state().cluster.write(kind, namespace, name, spec);
        self.news[kind as usize].notify_waiters();
    }

    pub fn stall(&self, replica: usize, kinds: &[Kind], until: Instant) {
        note!("replica {replica}'s watches of {kinds:?} stall");
        for kind in kinds {
            let stalled_until = &mut self.state().links[replica].stalled_until[*kind as usize];
            *stalled_until = Some(until).max(*stalled_until);
        }
    }

    pub fn break_watches(&self, replica: usize, kinds: &[Kind], how: Break) {
        note!("replica {replica}'s watches of {kinds:?} end with {how:?}");
        for kind in kinds {
            self.state().links[replica].breaks[*kind as usize].push(how);
            self.news[*kind as usize].notify_waiters();
        }
    }

    /// The first one fails the seed.
    pub fn violated(&self, what: String) {
        note!("VIOLATION: {what}");
        self.state().violation.get_or_insert(what);
    }

    pub async fn until_audible(&self, replica: usize) {
        let silent_until = self.state().links[replica].silent_until;
        if let Some(until) = pending(silent_until) {
            sleep_until(until).await;
        }
    }
}

pub fn pending(until: Option<Instant>) -> Option<Instant> {
    until.filter(|until| *until > Instant::now())
}

pub fn millis(random: &mut fastrand::Rng, range: Range<u64>) -> Duration {
    Duration::from_millis(random.u64(range))
}

pub fn pick<T: Copy>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// True once in `times`.
pub fn one_in(random: &mut fastrand::Rng, times: u32) -> bool {
    random.u32(..times) == 0
}
