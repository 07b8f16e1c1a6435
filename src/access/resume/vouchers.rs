//! Proof that one client holds exactly the present view at a revision.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, Hash, RandomState},
    ops::RangeInclusive,
    sync::LazyLock,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

/// Clients redeem theirs within milliseconds.
const MAX_VOUCHERS: usize = 64;
/// Longer than a client's backoff. One that has not watched by then only wanted the list.
const AWAITED_FOR: Duration = Duration::from_secs(120);

/// One informer, as far as the proxy can tell: a connection that is known to be one client's, and a request's selectors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Client {
    connection: u64,
    selectors: u64,
}

impl Client {
    pub fn new(connection: u64, selectors: impl Hash) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self { connection, selectors: HASHER.hash_one(selectors) }
    }
}

/// Left by a list, or by a watch that ended in order.
pub struct Voucher {
    pub client: Client,
    pub revisions: RangeInclusive<u64>,
    /// Passed from a watch to the next, which is only as well known as its predecessor.
    pub unvouched_resume: Option<Instant>,
}

/// Each with the time of its issue, the latest first.
#[derive(Default)]
pub struct Vouchers(Mutex<VecDeque<(Voucher, Instant)>>);

impl Vouchers {
    pub fn issue(&self, voucher: Voucher) {
        let mut vouchers = self.0.lock();
        vouchers.truncate(MAX_VOUCHERS - 1);
        vouchers.push_front((voucher, Instant::now()));
    }

    pub fn move_to(&self, outdated: &Self) {
        let moved = std::mem::take(&mut *self.0.lock());
        let mut outdated = outdated.0.lock();
        moved.into_iter().rev().for_each(|entry| outdated.push_front(entry));
        outdated.truncate(MAX_VOUCHERS);
    }

    /// Informers can share a connection and selectors. While one that got `revision` under an `outdated` view has yet to
    /// watch, nothing tells it from one that got it under this view, so neither is vouched for.
    pub fn redeem(&self, client: Client, revision: u64, outdated: &Self) -> Option<Voucher> {
        let fits = |voucher: &Voucher| voucher.client == client && voucher.revisions.contains(&revision);
        let rival = outdated.take(|voucher, issued| {
            voucher.client == client && *voucher.revisions.start() == revision && issued.elapsed() < AWAITED_FOR
        });
        if rival.is_some() {
            self.0.lock().retain(|(voucher, _)| !fits(voucher));
        }
        self.take(|voucher, _| fits(voucher))
    }

    fn take(&self, is_wanted: impl Fn(&Voucher, Instant) -> bool) -> Option<Voucher> {
        let mut vouchers = self.0.lock();
        let found = vouchers.iter().position(|(voucher, issued)| is_wanted(voucher, *issued))?;
        Some(vouchers.remove(found)?.0)
    }
}
