//! The revisions that this replica handed out to each user, and under which view.
//!
//! When a user's view is found to be another, for whatever reason, nothing handed out before may be resumed from.
//! This catches what the change log cannot: a revision handed out just before a change was learned of, a user who
//! comes back with other groups, and another authorizer's change of mind.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Question, changes::Change, view::View};

/// Longer than a client's backoff, by far.
const MEMORY: Duration = Duration::from_secs(3600);
/// Counted in accounts plus the namespaces of their views, at some 200 bytes each.
const MAX_WEIGHT: usize = 750_000;
const MAX_VOUCHERS: usize = 8;

/// The time during which a user had one view.
pub(super) struct Epoch {
    pub view: View,
    highest: AtomicU64,
    over: AtomicBool,
    /// Shared by the account's epochs: above all that the earlier ones handed out.
    floor: Arc<AtomicU64>,
    /// Recent lists, by connection. A watch that follows one on its connection is known to hold this view.
    vouchers: Mutex<VecDeque<(u64, RangeInclusive<u64>)>>,
}

impl Epoch {
    fn new(view: View, floor: Arc<AtomicU64>) -> Arc<Self> {
        Arc::new(Self {
            view,
            highest: AtomicU64::new(0),
            over: AtomicBool::new(false),
            floor,
            vouchers: Mutex::default(),
        })
    }

    pub fn floor(&self) -> u64 {
        self.floor.load(SeqCst)
    }

    fn raise_floor_if_over(&self) {
        if self.over.load(SeqCst) {
            self.floor.fetch_max(self.highest.load(SeqCst) + 1, SeqCst);
        }
    }

    pub fn vouch(&self, connection: u64, revisions: RangeInclusive<u64>) {
        let mut vouchers = self.vouchers.lock();
        vouchers.truncate(MAX_VOUCHERS - 1);
        vouchers.push_front((connection, revisions));
    }

    pub fn redeem(&self, connection: u64, revision: u64) -> bool {
        let mut vouchers = self.vouchers.lock();
        let found = vouchers.iter().position(|voucher| voucher.0 == connection && voucher.1.contains(&revision));
        found.and_then(|index| vouchers.remove(index)).is_some()
    }
}

/// Records what one response hands out.
pub struct Receipt {
    pub(super) epoch: Arc<Epoch>,
    pub(super) doubts: Box<[Arc<Change>]>,
}

impl Receipt {
    pub fn hand_out(&self, revision: u64) {
        self.epoch.highest.fetch_max(revision, SeqCst);
        self.doubts.iter().for_each(|change| change.taint(revision));
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.epoch.raise_floor_if_over();
    }
}

/// Keyed by a secret hash of the user and the question: a collision could only cause a 410.
#[derive(Default)]
pub(super) struct Ledger {
    accounts: DashMap<u64, (Arc<Epoch>, Instant)>,
    hasher: RandomState,
}

impl Ledger {
    /// The current epoch, which is a new one if the view is another than last time.
    pub fn enter(&self, question: &Question, view: View) -> Arc<Epoch> {
        let Question { identity, kind, namespace, name } = question;
        let key = self.hasher.hash_one((identity.user(), &kind.key, namespace, name));
        let first = || (Epoch::new(view.clone(), Arc::default()), Instant::now());
        let mut account = self.accounts.entry(key).or_insert_with(first);
        let (epoch, last_used) = &mut *account;
        if epoch.view != view {
            epoch.over.store(true, SeqCst);
            epoch.raise_floor_if_over();
            *epoch = Epoch::new(view, epoch.floor.clone());
        }
        *last_used = Instant::now();
        epoch.clone()
    }

    pub fn forget_idle(&self) {
        let now = Instant::now();
        let weight: usize = self.accounts.iter().map(|account| 2 + account.0.view.list.namespaces().len()).sum();
        let memory = if weight > MAX_WEIGHT { Duration::ZERO } else { MEMORY };
        self.accounts.retain(|_, (epoch, last_used)| {
            if Arc::strong_count(epoch) > 1 {
                *last_used = now;
            }
            now - *last_used <= memory
        });
    }

    pub fn clear(&self) {
        self.accounts.clear();
    }
}
