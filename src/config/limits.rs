//! A tenant's limits, and how each level of the config inherits them.

use std::num::NonZeroU32;

use super::{error::ConfigError, yaml::Node};

/// A level that sets a rate and no burst gets this many seconds' worth.
const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(5).unwrap();
const DEFAULT_RATE: NonZeroU32 = NonZeroU32::new(1000).unwrap();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub watches: usize,
    pub requests_per_second: NonZeroU32,
    pub burst: NonZeroU32,
    pub concurrent_lists: usize,
    pub buffered_bytes: usize,
}

impl Default for Limits {
    /// Far above ordinary use: an Argo CD start opens about 300 lists and watches at once.
    fn default() -> Self {
        Self {
            watches: 10_000,
            requests_per_second: DEFAULT_RATE,
            burst: DEFAULT_RATE.saturating_mul(BURST_SECONDS),
            concurrent_lists: 1000,
            buffered_bytes: 256 << 20,
        }
    }
}

/// The limits that one level of the config sets itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct LimitOverrides {
    watches: Option<usize>,
    requests_per_second: Option<NonZeroU32>,
    burst: Option<NonZeroU32>,
    concurrent_lists: Option<usize>,
    buffered_bytes: Option<usize>,
}

impl LimitOverrides {
    pub fn read(node: &Node) -> Result<Self, ConfigError> {
        let fields = node.fields(&["watches", "requestsPerSecond", "burst", "concurrentLists", "bufferedBytes"])?;
        Ok(Self {
            watches: fields.optional("watches", Node::count)?,
            requests_per_second: fields.optional("requestsPerSecond", Node::positive)?,
            burst: fields.optional("burst", Node::positive)?,
            concurrent_lists: fields.optional("concurrentLists", Node::count)?,
            buffered_bytes: fields.optional("bufferedBytes", Node::bytes)?,
        })
    }

    pub fn over(self, inherited: Limits) -> Limits {
        let implied_burst = self.requests_per_second.map(|rate| rate.saturating_mul(BURST_SECONDS));
        Limits {
            watches: self.watches.unwrap_or(inherited.watches),
            requests_per_second: self.requests_per_second.unwrap_or(inherited.requests_per_second),
            burst: self.burst.or(implied_burst).unwrap_or(inherited.burst),
            concurrent_lists: self.concurrent_lists.unwrap_or(inherited.concurrent_lists),
            buffered_bytes: self.buffered_bytes.unwrap_or(inherited.buffered_bytes),
        }
    }
}
