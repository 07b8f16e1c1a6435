//! The keys that sign the cluster's ServiceAccount tokens, which tell whose a token is before its review.
//!
//! They decide only in which line a token waits. Whether it is valid is still the review's to say.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::timeout;

use super::jwt::{self, KeySet};
use crate::{
    api::Identity,
    upstream::{self, Lane, Upstream},
};

const KEYS_LIFE: Duration = Duration::from_secs(60);
const FAILURE_LIFE: Duration = Duration::from_secs(10);
/// Logins wait for the keys, and can do without them.
const FETCH_TIMEOUT: Duration = Duration::from_secs(2);

type Keys = Option<Arc<KeySet>>;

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

    /// The ServiceAccount that the cluster signed this token for.
    pub async fn account_of(&self, token: &str) -> Option<Identity> {
        jwt::peek(token)?;
        let fetch = async { timeout(FETCH_TIMEOUT, self.fetch()).await.ok().flatten() };
        let user = self.keys.get_with((), fetch).await?.subject_of(token)?;
        let (namespace, _) = user.strip_prefix("system:serviceaccount:")?.split_once(':')?;
        let groups = vec!["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")];
        Identity::new(user, None, groups, BTreeMap::new()).ok()
    }

    async fn fetch(&self) -> Keys {
        let response = self.upstream.open(None, Lane::Call, "/openid/v1/jwks", "*/*").await.ok()?;
        KeySet::parse(&upstream::read_reply(response).await.ok()?.1).ok().map(Arc::new)
    }
}
