//! Roles and bindings, reduced to what authorization reads.

use std::{collections::BTreeSet, sync::Arc};

use serde::Deserialize;

use super::{
    marks::mark_of_subject,
    role::{Role, Target},
};
use crate::api::service_account_user;

/// A ServiceAccount is the user of its name.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub is_group: bool,
    pub name: Arc<str>,
}

impl Subject {
    pub(super) fn mark(&self) -> u64 {
        mark_of_subject(self.is_group, &self.name)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Binding {
    /// Empty for a ClusterRoleBinding.
    pub namespace: String,
    pub name: String,
    /// `namespace/name` of a Role, `/name` of a ClusterRole.
    pub role: Arc<str>,
}

/// An object of one of the four RBAC types, or with `None` its absence.
///
/// Its metadata is skipped unread, since the server stores bytes there that are not UTF-8.
pub enum Entry {
    Role(Option<Role>),
    Binding(Option<(Binding, BTreeSet<Subject>)>),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    kind: String,
    namespace: String,
    name: String,
}

impl Entry {
    pub fn absent(is_role: bool) -> Self {
        if is_role { Self::Role(None) } else { Self::Binding(None) }
    }

    pub fn parse(is_role: bool, namespace: &str, name: &str, json: &[u8]) -> serde_json::Result<Self> {
        if is_role { Self::parse_role(json) } else { Self::parse_binding(namespace, name, json) }
    }

    fn parse_role(json: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Wire {
            // An aggregated role needs nothing more: the controller manager fills these in.
            rules: Option<Vec<Rule>>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Rule {
            verbs: Option<BTreeSet<String>>,
            api_groups: Option<BTreeSet<String>>,
            resources: Option<BTreeSet<String>>,
            resource_names: Option<BTreeSet<String>>,
        }
        let Wire { rules } = serde_json::from_slice(json)?;
        Ok(Self::Role(Some(Role::new(rules.into_iter().flatten().map(|rule| {
            let [verbs, groups, resources, names] =
                [rule.verbs, rule.api_groups, rule.resources, rule.resource_names].map(Option::unwrap_or_default);
            (Target { verbs, groups, resources }, names)
        })))))
    }

    fn parse_binding(namespace: &str, name: &str, json: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Wire {
            role_ref: Reference,
            subjects: Option<Vec<Reference>>,
        }
        let Wire { role_ref, subjects } = serde_json::from_slice(json)?;
        let subjects = subjects.into_iter().flatten().filter_map(|subject| {
            let name = match subject.kind.as_str() {
                "User" | "Group" => subject.name,
                "ServiceAccount" => {
                    let home = [&*subject.namespace, namespace].into_iter().find(|home| !home.is_empty())?;
                    service_account_user(home, &subject.name)
                }
                _ => return None,
            };
            Some(Subject { is_group: subject.kind == "Group", name: name.into() })
        });
        let role = format!("{}/{}", if role_ref.kind == "Role" { namespace } else { "" }, role_ref.name).into();
        let binding = Binding { namespace: namespace.to_owned(), name: name.to_owned(), role };
        Ok(Self::Binding(Some((binding, subjects.collect()))))
    }
}
