//! Proof that one client holds exactly the present view at a revision.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, Hash, RandomState},
    ops::RangeInclusive,
    sync::LazyLock,
};

use parking_lot::Mutex;
use tokio::time::Instant;

/// Clients redeem theirs within milliseconds.
const MAX_VOUCHERS: usize = 64;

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

#[derive(Default)]
pub struct Vouchers(Mutex<VecDeque<Voucher>>);

impl Vouchers {
    pub fn issue(&self, voucher: Voucher) {
        let mut vouchers = self.0.lock();
        vouchers.truncate(MAX_VOUCHERS - 1);
        vouchers.push_front(voucher);
    }

    pub fn redeem(&self, client: Client, revision: u64) -> Option<Voucher> {
        let mut vouchers = self.0.lock();
        let found = vouchers.iter().position(|it| it.client == client && it.revisions.contains(&revision))?;
        vouchers.remove(found)
    }
}
