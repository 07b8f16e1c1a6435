//! The sections that apply to the whole proxy: `cache`, `authorization`, `authentication` and `forwarding`.

use std::time::Duration;

use super::{
    error::ConfigError,
    jwt::{self, JwtAuthenticator},
    yaml::Node,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Cache {
    pub max_types: usize,
    pub max_bytes: usize,
    pub idle_timeout: Duration,
    pub history_bytes: usize,
    pub watch_backlog_bytes: usize,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            max_types: 500,
            max_bytes: 2 << 30,
            idle_timeout: Duration::from_mins(10),
            history_bytes: 32 << 20,
            watch_backlog_bytes: 16 << 20,
        }
    }
}

impl Cache {
    pub(super) fn read(node: &Node) -> Result<Self, ConfigError> {
        let fields = node.fields(&["maxTypes", "maxBytes", "idleTimeout", "historyBytes", "watchBacklogBytes"])?;
        let idle_timeout = |node: &Node| node.duration(Duration::from_secs(1)..=Duration::from_hours(7 * 24));
        let default = Self::default();
        Ok(Self {
            max_types: fields.optional("maxTypes", Node::count)?.unwrap_or(default.max_types),
            max_bytes: fields.optional("maxBytes", Node::bytes)?.unwrap_or(default.max_bytes),
            idle_timeout: fields.optional("idleTimeout", idle_timeout)?.unwrap_or(default.idle_timeout),
            history_bytes: fields.optional("historyBytes", Node::bytes)?.unwrap_or(default.history_bytes),
            watch_backlog_bytes: fields
                .optional("watchBacklogBytes", Node::bytes)?
                .unwrap_or(default.watch_backlog_bytes),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Authorization {
    pub confirm: bool,
    pub staleness_bound: Duration,
    pub max_entries_per_namespace: usize,
}

impl Default for Authorization {
    fn default() -> Self {
        Self { confirm: false, staleness_bound: Duration::from_secs(10), max_entries_per_namespace: 20_000 }
    }
}

impl Authorization {
    pub(super) fn read(node: &Node) -> Result<Self, ConfigError> {
        let fields = node.fields(&["confirm", "stalenessBound", "maxEntriesPerNamespace"])?;
        // The upper end keeps a reload from switching the bound off in effect.
        let staleness_bound = |node: &Node| node.duration(Duration::from_secs(2)..=Duration::from_mins(5));
        let default = Self::default();
        Ok(Self {
            confirm: fields.optional("confirm", Node::boolean)?.unwrap_or(default.confirm),
            staleness_bound: fields.optional("stalenessBound", staleness_bound)?.unwrap_or(default.staleness_bound),
            max_entries_per_namespace: fields
                .optional("maxEntriesPerNamespace", Node::count)?
                .unwrap_or(default.max_entries_per_namespace),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Authentication {
    /// The audience of tokens that only the proxy accepts.
    pub audience: String,
    pub review_interval: Duration,
    pub jwt: Vec<JwtAuthenticator>,
}

impl Default for Authentication {
    fn default() -> Self {
        Self { audience: "tenantmux".to_owned(), review_interval: Self::DEFAULT_REVIEW_INTERVAL, jwt: Vec::new() }
    }
}

impl Authentication {
    pub const DEFAULT_REVIEW_INTERVAL: Duration = Duration::from_secs(30);

    pub(super) fn read(node: &Node) -> Result<Self, ConfigError> {
        let fields = node.fields(&["audience", "reviewInterval", "jwt"])?;
        // The upper end keeps a reload from switching revocation off in effect.
        let review_interval = |node: &Node| node.duration(Duration::from_secs(1)..=Duration::from_mins(5));
        let default = Self::default();
        Ok(Self {
            audience: fields.optional("audience", Node::name)?.unwrap_or(default.audience),
            review_interval: fields.optional("reviewInterval", review_interval)?.unwrap_or(default.review_interval),
            jwt: fields.optional("jwt", jwt::read)?.unwrap_or_default(),
        })
    }
}

/// How a request goes to the API server as its caller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Forwarding {
    /// With the proxy's credential and `Impersonate-*` headers.
    #[default]
    Impersonate,
    /// With the caller's own token, and no credential of the proxy's.
    Token,
}

impl Forwarding {
    pub(super) fn read(node: &Node) -> Result<Self, ConfigError> {
        node.choice(&[("impersonate", Self::Impersonate), ("token", Self::Token)])
    }
}
