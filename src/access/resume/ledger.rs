//! The revisions that this replica handed out to each user, and under which view.
//!
//! Nothing that was handed out under one view may be resumed from under another, whatever made them differ.
//! This catches what a view's history cannot: a revision handed out just before a change was learned of, a user who
//! comes back with other groups, and another authorizer's change of mind.

#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use dashmap::DashMap;
use tokio::time::Instant;

use super::{
    change::Change,
    vouchers::{Client, Voucher, Vouchers},
};
use crate::access::question::Question;

/// Longer than a client's backoff, by far.
const MEMORY: Duration = Duration::from_secs(300);
/// For how long what is left of an owner's accounts concerns that owner alone.
const REMAINS_LIFE: Duration = Duration::from_secs(3600);
/// At some 400 bytes each.
const MAX_ACCOUNTS: usize = 250_000;
/// For as many sets of groups with different views.
const MAX_EPOCHS: usize = 8;

/// The time during which a user has one view.
pub struct Epoch {
    view: u64,
    /// Above all that was handed out under it.
    end: AtomicU64,
    /// Raised by a resume that was refused as ambiguous.
    own_floor: AtomicU64,
    over: AtomicBool,
    past: Arc<Past>,
    shares_revisions: bool,
    vouchers: Vouchers,
}

/// What an account's epochs that are over have left to the others.
struct Past {
    /// Above all that they handed out.
    floor: AtomicU64,
    unredeemed: Vouchers,
}

impl Epoch {
    pub fn floor(&self) -> u64 {
        self.past.floor.load(SeqCst).max(self.own_floor.load(SeqCst))
    }

    pub fn has_reached(&self, revision: u64) -> bool {
        self.end.load(SeqCst) > revision
    }

    pub fn raise_floor(&self, revision: u64) {
        self.own_floor.fetch_max(revision, SeqCst);
    }

    pub fn issue(&self, voucher: Voucher) {
        self.vouchers.issue(voucher);
        self.pass_on_if_over();
    }

    pub fn redeem(&self, client: Client, revision: u64) -> Option<Voucher> {
        self.vouchers.redeem(client, revision, &self.past.unredeemed)
    }

    fn close(&self) {
        self.over.store(true, SeqCst);
        self.pass_on_if_over();
    }

    fn pass_on_if_over(&self) {
        if self.over.load(SeqCst) {
            self.past.floor.fetch_max(self.end.load(SeqCst), SeqCst);
            self.vouchers.move_to(&self.past.unredeemed);
        }
    }
}

/// Records what one response hands out.
pub struct Receipt {
    pub epoch: Arc<Epoch>,
    pub doubts: Box<[Arc<Change>]>,
}

impl Receipt {
    pub fn new(epoch: &Arc<Epoch>) -> Self {
        Self { epoch: epoch.clone(), doubts: Box::default() }
    }

    pub fn hand_out(&self, revision: u64) {
        self.epoch.end.fetch_max(revision.saturating_add(1), SeqCst);
        if self.epoch.shares_revisions {
            self.doubts.iter().for_each(|change| change.taint(revision));
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.epoch.pass_on_if_over();
    }
}

struct Account {
    /// Each with the groups that asked for it last, the least recent first.
    epochs: Vec<(u64, Arc<Epoch>)>,
    past: Arc<Past>,
    /// A ServiceAccount's namespace, else the user. Unlike a tenant, it does not depend on groups.
    owner: u64,
    last_used: Instant,
    /// False for a type in an etcd of its own.
    shares_revisions: bool,
}

/// Keyed by secret hashes: a collision could only cause a 410.
#[derive(Default)]
pub struct Ledger {
    accounts: DashMap<u64, Account>,
    hasher: RandomState,
    /// By owner: above all that its forgotten accounts handed out. Its new ones start there, as they may be those.
    remains: DashMap<u64, (u64, Instant)>,
    /// The same for all owners whose remains have grown old.
    forgotten: AtomicU64,
}

impl Ledger {
    /// The epoch of the view with this digest. The view that the same groups had before is over.
    ///
    /// Also returns a revision above all that was handed out under the user's other views.
    pub fn enter(&self, question: &Question, view: u64) -> (Arc<Epoch>, u64) {
        let Question { identity, kind, namespace, name, .. } = question;
        let key = self.hasher.hash_one((identity.user(), &kind.key, namespace, name));
        let mut account = self.accounts.entry(key).or_insert_with(|| self.open(question));
        let (groups, Account { epochs, past, last_used, .. }) =
            (self.hasher.hash_one(identity.groups()), &mut *account);
        let known = epochs.iter().position(|(_, epoch)| epoch.view == view).map(|index| epochs.remove(index).1);
        let outdated = epochs.iter().position(|(last, _)| *last == groups);
        if let Some(index) = outdated.or((epochs.len() == MAX_EPOCHS).then_some(0)) {
            epochs.remove(index).1.close();
        }
        let others = epochs.iter().map(|(_, epoch)| epoch.end.load(SeqCst)).max().unwrap_or_default();
        let epoch = known.unwrap_or_else(|| {
            let (end, own_floor, over, vouchers) = Default::default();
            Arc::new(Epoch {
                view,
                end,
                own_floor,
                over,
                past: past.clone(),
                shares_revisions: !kind.has_own_revisions(),
                vouchers,
            })
        });
        epochs.push((groups, epoch.clone()));
        *last_used = Instant::now();
        (epoch, others)
    }

    fn open(&self, Question { identity, kind, .. }: &Question) -> Account {
        let home = identity.service_account_namespace();
        let owner = self.hasher.hash_one((home.is_some(), home.unwrap_or(identity.user())));
        let floor = self.remains.get(&owner).map_or(0, |remains| remains.0).max(self.forgotten.load(SeqCst));
        let shares_revisions = !kind.has_own_revisions();
        let floor = if shares_revisions { floor } else { 0 }.into();
        let past = Arc::new(Past { floor, unredeemed: Vouchers::default() });
        Account { epochs: Vec::new(), past, owner, last_used: Instant::now(), shares_revisions }
    }

    /// `current` is the cluster's revision.
    pub fn forget_idle(&self, current: u64) {
        self.shrink_to(MAX_ACCOUNTS, current);
    }

    fn shrink_to(&self, max_accounts: usize, current: u64) {
        let (now, heaviest) = (Instant::now(), self.owners_of(self.accounts.len().saturating_sub(max_accounts)));
        self.accounts.retain(|_, account| {
            let in_use = account.epochs.iter().any(|(_, epoch)| Arc::strong_count(epoch) > 1);
            if in_use {
                account.last_used = now;
            }
            let stays = in_use || (now - account.last_used <= MEMORY && !heaviest.contains(&account.owner));
            if !stays && account.shares_revisions {
                account.epochs.iter().for_each(|(_, epoch)| epoch.close());
                let mut remains = self.remains.entry(account.owner).or_insert((0, now));
                *remains = (remains.0.max(account.past.floor.load(SeqCst).min(current)), now);
            }
            stays
        });
        self.remains.retain(|_, (floor, since)| {
            let stays = now - *since <= REMAINS_LIFE;
            self.forgotten.fetch_max(if stays { 0 } else { *floor }, SeqCst);
            stays
        });
    }

    /// The fewest owners who have `excess` accounts between them.
    fn owners_of(&self, mut excess: usize) -> HashSet<u64> {
        let mut counts = HashMap::<u64, usize>::new();
        if excess > 0 {
            self.accounts.iter().for_each(|account| *counts.entry(account.owner).or_default() += 1);
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_unstable_by_key(|(_, count)| std::cmp::Reverse(*count));
        let mut owners = HashSet::new();
        for (owner, count) in counts {
            if excess > 0 {
                owners.insert(owner);
            }
            excess = excess.saturating_sub(count);
        }
        owners
    }

    pub fn clear(&self) {
        self.forgotten.store(0, SeqCst);
        self.remains.clear();
        self.accounts.clear();
    }
}
