//! The config file: what it may say, how it is read, and when a changed file is taken.
//!
//! A `Config` is always complete and valid. Whatever looks like a slip is refused with its position, because a
//! setting that silently does nothing could widen a tenant's view or put Secrets in memory.

mod error;
mod fields;
mod file;
mod jwt;
mod limits;
mod members;
mod namespaces;
mod resources;
mod scalars;
mod settings;
mod tenants;
#[cfg(test)]
mod tests;
mod yaml;

use std::{path::Path, sync::Arc};

use arc_swap::ArcSwap;

pub use self::{
    error::ConfigError,
    file::ConfigFile,
    jwt::{JwtAuthenticator, PrefixedClaim},
    limits::Limits,
    members::{Members, account_in_pattern},
    namespaces::NamespacePatterns,
    resources::CacheMode,
    settings::{Authentication, Authorization, Cache, Forwarding},
    tenants::{ShareChanges, Tenant, Unreadable},
};
use self::{members::MemberIndex, resources::Resources, tenants::Policy};
use crate::api::Identity;

/// The running config, replaced as a whole on a reload.
pub type SharedConfig = Arc<ArcSwap<Config>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// In the file's order. Indexed when parsed, so not to be edited afterwards.
    pub tenants: Vec<Tenant>,
    pub cache: Cache,
    pub authorization: Authorization,
    pub authentication: Authentication,
    pub forwarding: Forwarding,
    defaults: Policy,
    resources: Resources,
    index: MemberIndex,
}

impl Config {
    pub fn parse(bytes: &[u8]) -> Result<Self, ConfigError> {
        let text = yaml::decode(bytes)?;
        let root = yaml::parse(&text).map_err(|error| namespaces::unquoted_placeholder(&text).unwrap_or(error));
        let config = root.and_then(|root| Self::read(&root));
        config.map_err(|error| yaml::misplaced_no_break_space(&text).unwrap_or(error))
    }

    fn read(root: &yaml::Node) -> Result<Self, ConfigError> {
        let fields = root.fields(&[
            "tenants",
            "defaults",
            "resources",
            "cache",
            "authorization",
            "authentication",
            "forwarding",
        ])?;
        let tenants = fields.optional("tenants", tenants::read)?.unwrap_or_default();
        Ok(Self {
            index: MemberIndex::new(tenants.iter().map(|entry| &entry.members)),
            tenants,
            defaults: fields.optional("defaults", Policy::read_defaults)?.unwrap_or_default(),
            resources: fields.optional("resources", Resources::read)?.unwrap_or_default(),
            cache: fields.optional("cache", Cache::read)?.unwrap_or_default(),
            authorization: fields.optional("authorization", Authorization::read)?.unwrap_or_default(),
            authentication: fields.optional("authentication", Authentication::read)?.unwrap_or_default(),
            forwarding: fields.optional("forwarding", Forwarding::read)?.unwrap_or_default(),
        })
    }

    pub fn load(path: &Path) -> anyhow::Result<Self> {
        ConfigFile::open(path.to_owned()).map(|(_, config)| config)
    }

    /// The first entry that names the user or one of the groups, else the first with a pattern that the user matches.
    pub fn tenant_of(&self, user: &str, groups: &[String]) -> Option<&Tenant> {
        self.tenants.get(self.index.first_match(user, groups)?)
    }

    /// `ENTRY`, `ENTRY/NAMESPACE` for a pattern, and without an entry `namespace:NAME` or `user:NAME`.
    /// An entry's name has no slash or colon, so they never collide.
    pub fn tenant_name(&self, identity: &Identity) -> Arc<str> {
        match (self.tenant_of(identity.user(), identity.groups()), identity.service_account_namespace()) {
            (Some(entry), Some(namespace)) if entry.members.are_patterns() => {
                format!("{}/{namespace}", entry.name).into()
            }
            (Some(entry), _) => entry.name.as_str().into(),
            (None, Some(namespace)) => format!("namespace:{namespace}").into(),
            (None, None) => format!("user:{}", identity.user()).into(),
        }
    }

    /// The namespaces that the identity's cluster-wide views are confined to.
    pub fn narrowing(&self, identity: &Identity) -> Option<NamespacePatterns> {
        self.tenant_of(identity.user(), identity.groups())?.narrowing(identity.user())
    }

    pub fn limits(&self, tenant: Option<&Tenant>) -> Limits {
        let defaults = self.defaults.limits.over(Limits::default());
        tenant.map_or(defaults, |tenant| tenant.policy.limits.over(defaults))
    }

    pub fn unreadable(&self, tenant: Option<&Tenant>) -> Unreadable {
        tenant.and_then(|tenant| tenant.policy.unreadable).or(self.defaults.unreadable).unwrap_or_default()
    }

    pub fn share_changes(&self, tenant: Option<&Tenant>) -> ShareChanges {
        tenant.and_then(|tenant| tenant.policy.share_changes).or(self.defaults.share_changes).unwrap_or_default()
    }

    pub fn cache_mode(&self, group: &str, resource: &str) -> CacheMode {
        self.resources.mode(group, resource)
    }

    /// Each key of `resources` with its mode, ending with `*`.
    pub fn cache_modes(&self) -> Vec<(String, CacheMode)> {
        self.resources.all()
    }

    /// The types to feed before the proxy is ready, as (group, resource).
    pub fn warm_types(&self) -> Vec<(String, String)> {
        self.resources.warm()
    }
}
