//! What every feed needs.

use std::sync::Arc;

use super::kind::ResourceType;
use crate::{api::TypeKey, config::SharedConfig, metrics::Metrics, stream::Budget, upstream::Upstream};

pub(super) struct Context {
    pub upstream: Upstream,
    pub config: SharedConfig,
    pub metrics: Arc<Metrics>,
    pub descriptions: moka::future::Cache<TypeKey, Arc<ResourceType>>,
    /// The bytes that all feeds hold.
    pub memory: Arc<Budget>,
}

impl Context {
    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.memory.used() + bytes <= self.config.load().cache.max_bytes
    }
}
