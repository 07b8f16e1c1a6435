//! What every feed needs.

use std::sync::Arc;

use super::{census::Allowance, kind::ResourceType, storage::Storage};
use crate::{api::TypeKey, config::SharedConfig, metrics::Metrics, stream::Budget, upstream::Upstream};

pub(super) struct Context {
    pub upstream: Upstream,
    pub config: SharedConfig,
    pub metrics: Arc<Metrics>,
    pub descriptions: moka::future::Cache<TypeKey, Arc<ResourceType>>,
    pub storage: Storage,
    pub censuses: Allowance,
    /// The objects, history and lists in progress of the RBAC feeds, and of all others.
    pub rbac_memory: Arc<Budget>,
    pub memory: Arc<Budget>,
}

impl Context {
    pub fn max_bytes(&self) -> usize {
        self.config.load().cache.max_bytes
    }

    /// RBAC has to be held whole. It counts for at most half of the limit, so that Roles cannot push all else out.
    pub fn cached_bytes(&self) -> usize {
        self.memory.used() + self.rbac_memory.used().min(self.max_bytes() / 2)
    }
}
