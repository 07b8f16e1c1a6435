//! The configured tenants, and which of them a caller belongs to.

use std::collections::{HashMap, HashSet};

use super::{
    error::ConfigError,
    fields::Fields,
    limits::LimitOverrides,
    namespaces::{NamespacePatterns, is_dns_label},
    yaml::Node,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Tenant {
    /// A unique DNS label, and never `other`.
    pub name: String,
    pub users: Vec<String>,
    pub groups: Vec<String>,
    pub namespaces: Option<NamespacePatterns>,
    pub(super) policy: Policy,
}

/// The answer to a cluster-wide read of a type that the caller may read nowhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Unreadable {
    #[default]
    Forbidden,
    Empty,
}

/// What an open cluster-wide watch gets when its share changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ShareChanges {
    /// The objects that come and go, as events.
    #[default]
    Live,
    /// A 410.
    Relist,
}

/// The settings that a tenant shares with `defaults`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Policy {
    pub unreadable: Option<Unreadable>,
    pub share_changes: Option<ShareChanges>,
    pub limits: LimitOverrides,
}

impl Policy {
    pub fn read_defaults(node: &Node) -> Result<Self, ConfigError> {
        Self::read(&node.fields(&["unreadable", "shareChanges", "limits"])?)
    }

    fn read(fields: &Fields<'_>) -> Result<Self, ConfigError> {
        let answers = [("forbidden", Unreadable::Forbidden), ("empty", Unreadable::Empty)];
        let changes = [("live", ShareChanges::Live), ("relist", ShareChanges::Relist)];
        Ok(Self {
            share_changes: fields.optional("shareChanges", |node| node.choice(&changes))?,
            unreadable: fields.optional("unreadable", |node| node.choice(&answers))?,
            limits: fields.optional("limits", LimitOverrides::read)?.unwrap_or_default(),
        })
    }
}

pub(super) fn read(node: &Node) -> Result<Vec<Tenant>, ConfigError> {
    let mut names = HashSet::new();
    node.list(|entry| {
        let fields = entry.fields(&["name", "match", "namespaces", "unreadable", "shareChanges", "limits"])?;
        let name = fields.required("name", |node| read_name(node, &mut names))?;
        let (users, groups) = fields.required("match", read_match)?;
        let namespaces = fields.optional("namespaces", NamespacePatterns::read)?;
        Ok(Tenant { name, users, groups, namespaces, policy: Policy::read(&fields)? })
    })
}

fn read_name(node: &Node, taken: &mut HashSet<String>) -> Result<String, ConfigError> {
    let wanted = "up to 63 lower-case letters, digits and inner dashes";
    let name = node.scalar(wanted, |text| is_dns_label(text).then(|| text.to_owned()))?;
    if name == "other" {
        return Err(node.error("\"other\" is reserved: in metrics it stands for every unlisted tenant"));
    }
    if !taken.insert(name.clone()) {
        return Err(node.error(format!("there is already a tenant called {name:?}")));
    }
    Ok(name)
}

fn read_match(node: &Node) -> Result<(Vec<String>, Vec<String>), ConfigError> {
    let fields = node.fields(&["users", "groups"])?;
    let users = fields.optional("users", |node| node.list(read_subject))?.unwrap_or_default();
    let groups = fields.optional("groups", |node| node.list(read_subject))?.unwrap_or_default();
    if users.is_empty() && groups.is_empty() {
        return Err(node.error("matches nobody; name at least one user or group"));
    }
    Ok((users, groups))
}

fn read_subject(node: &Node) -> Result<String, ConfigError> {
    let name = node.name()?;
    if name.contains('*') {
        return Err(node.error(format!(
            "{name:?} is not a pattern, as users and groups match exactly; \
             the group system:serviceaccounts:NAMESPACE holds all of a namespace's accounts"
        )));
    }
    Ok(name)
}

/// For each user and group, the position of the first tenant that names it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct TenantIndex {
    users: HashMap<String, usize>,
    groups: HashMap<String, usize>,
}

impl TenantIndex {
    pub fn new(tenants: &[Tenant]) -> Self {
        let mut index = Self::default();
        // Backwards, so that earlier entries overwrite later ones.
        for (position, tenant) in tenants.iter().enumerate().rev() {
            index.users.extend(tenant.users.iter().map(|user| (user.clone(), position)));
            index.groups.extend(tenant.groups.iter().map(|group| (group.clone(), position)));
        }
        index
    }

    pub fn first_match(&self, user: &str, groups: &[String]) -> Option<usize> {
        groups.iter().filter_map(|group| self.groups.get(group)).chain(self.users.get(user)).min().copied()
    }
}
