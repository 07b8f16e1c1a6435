//! Keeps failed logins from flooding TokenReview, without making valid tokens wait behind them.
//!
//! Only a token that this replica has never accepted comes here. It takes a permit for its review, and a failure keeps
//! the permit for a while longer, so only failures are slowed. A connection that has just failed gets a narrow lane
//! of its own. When a lane is full, a token that the cluster has signed skips it.

use std::{net::IpAddr, sync::Arc, time::Duration};

use http::StatusCode;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};

use super::jwt::{self, KeySet};
use crate::{
    api::Status,
    upstream::{self, Lane, Upstream},
};

/// With the permits below, this allows 96 failed reviews a second in all, and 40 from one address.
const PENALTY: Duration = Duration::from_millis(250);
const PERMITS: usize = 22;
const PERMITS_PER_ADDRESS: usize = 8;
const PERMITS_PER_CONNECTION: usize = 4;
const SUSPECT_PERMITS: usize = 2;
const SUSPECT_FOR: Duration = Duration::from_secs(10);
const WAIT: Duration = Duration::from_secs(8);
const SUSPECT_WAIT: Duration = Duration::from_secs(1);
const KEYS_LIFE: Duration = Duration::from_secs(60);

pub(super) struct Gate {
    upstream: Upstream,
    all: Arc<Semaphore>,
    suspects: Arc<Semaphore>,
    by_address: moka::sync::Cache<IpAddr, Arc<Semaphore>>,
    cluster_keys: moka::future::Cache<(), Option<Arc<KeySet>>>,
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
            tokio::spawn(async move {
                tokio::time::sleep(PENALTY).await;
                drop(permits);
            });
        }
    }
}

impl Gate {
    pub fn new(upstream: Upstream) -> Self {
        Self {
            upstream,
            all: Arc::new(Semaphore::new(PERMITS)),
            suspects: Arc::new(Semaphore::new(SUSPECT_PERMITS)),
            by_address: moka::sync::Cache::builder().max_capacity(10_000).time_to_idle(SUSPECT_FOR).build(),
            cluster_keys: moka::future::Cache::builder().time_to_live(KEYS_LIFE).build(),
        }
    }

    pub async fn admit<T>(
        &self,
        token: &str,
        address: IpAddr,
        attempts: &Attempts,
        review: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        // A token that gets its permits within this time needs no other proof.
        let patience = async {
            tokio::time::sleep(PENALTY / 5).await;
            if !self.cluster_signed(token).await {
                tokio::time::sleep(WAIT).await;
                return None;
            }
            Some(Vec::new())
        };
        let permits = tokio::select! {
            biased;
            permits = self.permits(address, attempts) => permits,
            permits = patience => permits,
        };
        let flood = || Status::too_many_requests("login_flood", "too many failed logins; try again shortly");
        let mut deposit = Deposit(permits.ok_or_else(flood)?);
        let outcome = review.await;
        if outcome.as_ref().is_err_and(|status| status.code == StatusCode::UNAUTHORIZED) {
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

    /// Only decides who waits. Whether the token is valid is still the review's to say.
    async fn cluster_signed(&self, token: &str) -> bool {
        let fetch = async {
            let response = self.upstream.open(None, Lane::Call, "/openid/v1/jwks", "*/*").await.ok()?;
            KeySet::parse(&upstream::read_reply(response).await.ok()?.1).ok().map(Arc::new)
        };
        let fetch = async { timeout(WAIT, fetch).await.ok().flatten() };
        jwt::peek(token).is_some() && self.cluster_keys.get_with((), fetch).await.is_some_and(|keys| keys.signed(token))
    }
}
