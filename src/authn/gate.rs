//! Keeps failed logins from flooding TokenReview, without making valid tokens wait behind them.
//!
//! Only a token that this replica has never accepted, and that the cluster has not signed, comes here. It takes a
//! permit for its review, and a failure keeps the permit for a while longer, so only failures are slowed. A connection
//! that has just failed gets a narrow lane of its own.

use std::{net::IpAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};

use super::error::AuthnError;
use crate::{api::Status, tasks::Tasks};

/// With the permits below, this allows 96 failed reviews a second in all, and 40 from one address.
const PENALTY: Duration = Duration::from_millis(250);
const PERMITS: usize = 22;
const PERMITS_PER_ADDRESS: usize = 8;
const PERMITS_PER_CONNECTION: usize = 4;
const SUSPECT_PERMITS: usize = 2;
const SUSPECT_FOR: Duration = Duration::from_secs(10);
const WAIT: Duration = Duration::from_secs(8);
const SUSPECT_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Gate {
    all: Arc<Semaphore>,
    suspects: Arc<Semaphore>,
    by_address: moka::sync::Cache<IpAddr, Arc<Semaphore>>,
}

/// One connection's logins.
pub(super) struct Attempts {
    permits: Arc<Semaphore>,
    last_failure: Mutex<Option<Instant>>,
}

impl Default for Attempts {
    fn default() -> Self {
        Self { permits: Arc::new(Semaphore::new(PERMITS_PER_CONNECTION)), last_failure: Mutex::new(None) }
    }
}

impl Attempts {
    fn is_suspect(&self) -> bool {
        self.last_failure.lock().is_some_and(|failed| failed.elapsed() < SUSPECT_FOR)
    }
}

/// Permits that are kept for the penalty unless the review is seen to succeed, so that hanging up gains nothing.
struct Deposit(Vec<OwnedSemaphorePermit>);

impl Drop for Deposit {
    fn drop(&mut self) {
        let permits = std::mem::take(&mut self.0);
        if !permits.is_empty() {
            Tasks::expendable(async move {
                tokio::time::sleep(PENALTY).await;
                drop(permits);
            });
        }
    }
}

impl Gate {
    pub fn new() -> Self {
        Self {
            all: Arc::new(Semaphore::new(PERMITS)),
            suspects: Arc::new(Semaphore::new(SUSPECT_PERMITS)),
            by_address: moka::sync::Cache::builder().max_capacity(10_000).time_to_idle(SUSPECT_FOR).build(),
        }
    }

    pub async fn admit<T>(
        &self,
        address: IpAddr,
        attempts: &Attempts,
        review: impl Future<Output = Result<T, AuthnError>>,
    ) -> Result<T, AuthnError> {
        let permits = timeout(WAIT, self.permits(address, attempts)).await.ok().flatten();
        let flood = || {
            AuthnError::Throttled(Status::too_many_requests("login_flood", "too many failed logins; try again shortly"))
        };
        let mut deposit = Deposit(permits.ok_or_else(flood)?);
        let outcome = review.await;
        if matches!(outcome, Err(AuthnError::Invalid)) {
            *attempts.last_failure.lock() = Some(Instant::now());
        } else {
            deposit.0.clear();
        }
        outcome
    }

    async fn permits(&self, address: IpAddr, attempts: &Attempts) -> Option<Vec<OwnedSemaphorePermit>> {
        let own = attempts.permits.clone().acquire_owned().await.ok()?;
        if attempts.is_suspect() {
            drop(own);
            return Some(vec![timeout(SUSPECT_WAIT, self.suspects.clone().acquire_owned()).await.ok()?.ok()?]);
        }
        let of_address = self.by_address.get_with(address, || Arc::new(Semaphore::new(PERMITS_PER_ADDRESS)));
        Some(vec![own, of_address.acquire_owned().await.ok()?, self.all.clone().acquire_owned().await.ok()?])
    }
}
