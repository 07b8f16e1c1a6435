//! The sessions of accepted tokens, bounded in bytes. When they are too many, the heaviest tenant's oldest go.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;

use super::{error::AuthnError, session::Session, token::TokenHash};
use crate::accounts::Accounts;

const IDLE_LIFE: Duration = Duration::from_secs(300);

type Charges = Mutex<Accounts<Arc<str>, u64, TokenHash>>;

pub(super) struct Sessions {
    max_bytes: usize,
    by_token: moka::future::Cache<TokenHash, Arc<Kept>>,
    charges: Arc<Charges>,
    last_number: AtomicU64,
}

/// Charged to its tenant until it is dropped, however it leaves the cache.
struct Kept {
    session: Arc<Session>,
    tenant: Arc<str>,
    number: u64,
    charges: Arc<Charges>,
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.charges.lock().remove(&self.tenant, self.number);
    }
}

impl Sessions {
    pub fn new(max_bytes: usize, review_interval: Duration) -> Self {
        let by_token = moka::future::Cache::builder().time_to_idle(IDLE_LIFE.max(2 * review_interval)).build();
        Self { max_bytes, by_token, charges: Arc::default(), last_number: AtomicU64::new(0) }
    }

    pub async fn get(&self, hash: &TokenHash) -> Option<Arc<Session>> {
        self.by_token.get(hash).await.map(|kept| kept.session.clone())
    }

    /// Counts as a use, so that the session is not forgotten as idle.
    pub async fn touch(&self, hash: &TokenHash) {
        self.by_token.get(hash).await;
    }

    /// Runs one `check` for all who bring the same token. It gives the session with its tenant.
    pub async fn get_or_check(
        &self,
        hash: TokenHash,
        check: impl Future<Output = Result<(Arc<str>, Arc<Session>), AuthnError>>,
    ) -> Result<Arc<Session>, AuthnError> {
        let keep = async {
            let (tenant, session) = check.await?;
            Ok::<_, AuthnError>(self.make_room(hash, tenant, session).await)
        };
        self.by_token.try_get_with(hash, keep).await.map(|kept| kept.session.clone()).map_err(Arc::unwrap_or_clone)
    }

    pub async fn insert(&self, hash: TokenHash, tenant: Arc<str>, session: Arc<Session>) {
        self.by_token.insert(hash, self.make_room(hash, tenant, session).await).await;
    }

    pub async fn remove(&self, hash: &TokenHash) {
        self.by_token.invalidate(hash).await;
    }

    pub fn all(&self) -> impl Iterator<Item = Arc<Session>> {
        self.by_token.iter().map(|(_, kept)| kept.session.clone())
    }

    pub async fn forget_expired(&self) {
        self.by_token.run_pending_tasks().await;
    }

    async fn make_room(&self, hash: TokenHash, tenant: Arc<str>, session: Arc<Session>) -> Arc<Kept> {
        let number = self.last_number.fetch_add(1, Relaxed);
        self.charges.lock().insert(&tenant, number, hash, session.bytes());
        let kept = Arc::new(Kept { session, tenant, number, charges: self.charges.clone() });
        while let Some(surplus) = self.pop_surplus() {
            self.remove(&surplus).await;
        }
        kept
    }

    fn pop_surplus(&self) -> Option<TokenHash> {
        let mut charges = self.charges.lock();
        if charges.total() > self.max_bytes { charges.pop_heaviest() } else { None }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::{super::session::Credential, *};
    use crate::api::Identity;

    #[tokio::test]
    async fn a_tenant_with_many_tokens_evicts_only_its_own() {
        let identity = Identity::new("user".into(), None, Vec::new(), BTreeMap::new()).unwrap();
        let session = Arc::new(Session::new(identity, Credential::Token("token".into()), None));
        let sessions = Sessions::new(5 * session.bytes(), Duration::ZERO);
        for token in 0..100 {
            let tenant = if token < 2 { "quiet" } else { "greedy" };
            sessions.get_or_check([token; 32], async { Ok((tenant.into(), session.clone())) }).await.unwrap();
        }
        let mut kept: Vec<_> = sessions.by_token.iter().map(|(hash, _)| hash[0]).collect();
        kept.sort_unstable();
        assert_eq!(kept, [0, 1, 97, 98, 99]);
    }
}
