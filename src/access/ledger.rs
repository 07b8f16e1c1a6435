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
const MEMORY: Duration = Duration::from_secs(300);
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

struct Account {
    epoch: Arc<Epoch>,
    last_used: Instant,
    /// False for a type in an etcd of its own.
    shares_revisions: bool,
}

/// Keyed by a secret hash of the user and the question: a collision could only cause a 410.
#[derive(Default)]
pub(super) struct Ledger {
    accounts: DashMap<u64, Account>,
    hasher: RandomState,
    /// Above all that forgotten accounts handed out. A new account starts here, as it may be one of those.
    forgotten: AtomicU64,
}

impl Ledger {
    /// The current epoch, which is a new one if the view is another than last time.
    pub fn enter(&self, question: &Question, view: View) -> Arc<Epoch> {
        let Question { identity, kind, namespace, name } = question;
        let key = self.hasher.hash_one((identity.user(), &kind.key, namespace, name));
        let mut account = self.accounts.entry(key).or_insert_with(|| {
            let shares_revisions = !kind.own_revisions;
            let floor = if shares_revisions { self.forgotten.load(SeqCst) } else { 0 };
            Account {
                epoch: Epoch::new(view.clone(), Arc::new(floor.into())),
                last_used: Instant::now(),
                shares_revisions,
            }
        });
        let Account { epoch, last_used, .. } = &mut *account;
        if epoch.view != view {
            epoch.over.store(true, SeqCst);
            epoch.raise_floor_if_over();
            *epoch = Epoch::new(view, epoch.floor.clone());
        }
        *last_used = Instant::now();
        epoch.clone()
    }

    /// `current` is the cluster's revision.
    pub fn forget_idle(&self, current: u64) {
        let now = Instant::now();
        let weight: usize = self.accounts.iter().map(|account| 2 + account.epoch.view.list.namespaces().len()).sum();
        let memory = if weight > MAX_WEIGHT { Duration::ZERO } else { MEMORY };
        self.accounts.retain(|_, Account { epoch, last_used, shares_revisions }| {
            if Arc::strong_count(epoch) > 1 {
                *last_used = now;
            }
            let stays = now - *last_used <= memory;
            if !stays && *shares_revisions {
                self.forgotten.fetch_max(epoch.floor().max(epoch.highest.load(SeqCst) + 1).min(current), SeqCst);
            }
            stays
        });
    }

    pub fn clear(&self) {
        self.forgotten.store(0, SeqCst);
        self.accounts.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::{
        api::{Identity, TypeKey},
        feed::ResourceType,
        rbac::Share,
    };

    #[tokio::test(start_paused = true)]
    async fn a_forgotten_user_cannot_resume_from_what_it_was_handed() {
        let identity = Identity::new("alice".into(), None, Vec::new(), BTreeMap::new()).unwrap();
        let kind = ResourceType::built_in(TypeKey::new("", "v1", "pods"), "Pod", true);
        let question = Question::new(Arc::new(identity), Arc::new(kind), "", None);
        let view = View { list: Arc::new(Share::everything()), watch: Arc::default(), answers_empty: false };
        let ledger = Ledger::default();
        let receipt = Receipt { epoch: ledger.enter(&question, view.clone()), doubts: Box::default() };
        receipt.hand_out(40);

        tokio::time::advance(2 * MEMORY).await;
        ledger.forget_idle(90);
        assert_eq!(ledger.enter(&question, view.clone()).floor(), 0, "an open watch keeps its account");
        drop(receipt);
        tokio::time::advance(2 * MEMORY).await;
        ledger.forget_idle(90);
        assert!(ledger.accounts.is_empty());
        assert_eq!(ledger.enter(&question, view).floor(), 41);
    }
}
