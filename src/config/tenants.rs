//! The entries of `tenants`.

use std::collections::HashSet;

use super::{
    error::ConfigError,
    fields::Fields,
    limits::LimitOverrides,
    members::Members,
    namespaces::{NamespacePatterns, is_dns_label},
    yaml::Node,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Tenant {
    /// A unique DNS label, and never `other`.
    pub name: String,
    pub members: Members,
    /// As written, so perhaps with `{namespace}`.
    pub(super) namespaces: Option<NamespacePatterns>,
    pub(super) policy: Policy,
}

impl Tenant {
    /// Its `namespaces` for a `user` that it matches. For any other text, `{namespace}` stays in them.
    pub fn narrowing(&self, user: &str) -> Option<NamespacePatterns> {
        let written = self.namespaces.as_ref()?;
        Some(self.members.namespace_of(user).map_or_else(|| written.clone(), |home| written.filled_with(home)))
    }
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
        let members = fields.required("match", Members::read)?;
        let namespaces = fields.optional("namespaces", |node| NamespacePatterns::read(node, members.are_patterns()))?;
        Ok(Tenant { name, members, namespaces, policy: Policy::read(&fields)? })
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
