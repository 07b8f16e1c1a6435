//! The keys that sign the cluster's ServiceAccount tokens, which tell whose a token is before its review.
//!
//! They decide in which line a token waits, and how its refusal is reported. Only a review can say that it is valid.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    jwt::KeySet,
    token::{TokenHash, hash},
};
use crate::upstream::{self, Lane, Upstream};

const KEYS_LIFE: Duration = Duration::from_secs(60);
const FAILURE_LIFE: Duration = Duration::from_secs(10);
/// Logins wait for the keys, and can do without them.
const FETCH_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_VERDICTS: u64 = 10_000;

type Keys = Option<Arc<Verifier>>;

struct Verifier {
    keys: KeySet,
    /// Clients retry a dead token for days, and no tenant's limit holds them back. So a retry must cost little.
    verdicts: moka::sync::Cache<TokenHash, bool>,
}

struct Life;

impl moka::Expiry<(), Keys> for Life {
    fn expire_after_create(&self, (): &(), keys: &Keys, _: std::time::Instant) -> Option<Duration> {
        Some(if keys.is_some() { KEYS_LIFE } else { FAILURE_LIFE })
    }
}

pub(super) struct ClusterKeys {
    upstream: Upstream,
    keys: moka::future::Cache<(), Keys>,
}

impl ClusterKeys {
    pub fn new(upstream: Upstream) -> Self {
        Self { upstream, keys: moka::future::Cache::builder().expire_after(Life).build() }
    }

    /// False too while the keys cannot be had.
    pub async fn signed(&self, token: &str) -> bool {
        let fetch = async { timeout(FETCH_TIMEOUT, self.fetch()).await.ok().flatten() };
        let Some(verifier) = self.keys.get_with((), fetch).await else { return false };
        verifier.verdicts.get_with(hash(token), || verifier.keys.signed(token))
    }

    async fn fetch(&self) -> Keys {
        let response = self.upstream.open(None, Lane::Call, "/openid/v1/jwks", "*/*").await.ok()?;
        let keys = KeySet::parse(&upstream::read_reply(response).await.ok()?.1).ok()?;
        Some(Arc::new(Verifier { keys, verdicts: moka::sync::Cache::new(MAX_VERDICTS) }))
    }
}
