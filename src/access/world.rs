//! Everything that decisions depend on, at one moment. Readers load it without a lock.

use std::sync::Arc;

use super::resume::ChangeLog;
use crate::{api::Identity, config::Config, rbac::Index};

/// A clone is cheap.
#[derive(Clone)]
pub(super) struct World {
    pub index: Index,
    pub config: Arc<Config>,
    /// How it came to be.
    pub log: ChangeLog,
}

impl World {
    pub fn new(config: Arc<Config>) -> Self {
        Self { index: Index::default(), config, log: ChangeLog::default() }
    }

    /// Who pays for what `identity` asks.
    pub fn tenant_of(&self, identity: &Identity) -> Arc<str> {
        self.config.tenant_name(identity)
    }
}
