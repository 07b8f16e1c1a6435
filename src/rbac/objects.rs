//! Roles and bindings, reduced to what authorization reads.

use std::sync::Arc;

use serde::Deserialize;

use super::Names;
use crate::api::{Attributes, RequestInfo, TypeKey};

/// Rules for non-resource URLs are left out, as those requests are always forwarded.
#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    verbs: Option<Vec<String>>,
    api_groups: Option<Vec<String>>,
    resources: Option<Vec<String>>,
    resource_names: Option<Vec<String>>,
}

impl Rule {
    fn applies_to(&self, verb: &str, kind: &TypeKey, subresource: &str) -> bool {
        let has =
            |listed: &Option<Vec<String>>, wanted: &str| listed.iter().flatten().any(|it| it == "*" || it == wanted);
        let covers = |listed: &String| match (listed.as_str(), subresource) {
            ("*", _) => true,
            (resource, "") => resource == kind.resource,
            (path, _) => {
                let parent = path.strip_suffix(subresource).and_then(|rest| rest.strip_suffix('/'));
                parent.is_some_and(|parent| parent == "*" || parent == kind.resource)
            }
        };
        has(&self.verbs, verb) && has(&self.api_groups, &kind.group) && self.resources.iter().flatten().any(covers)
    }

    fn names(&self) -> &[String] {
        self.resource_names.as_deref().unwrap_or_default()
    }

    pub fn allows(&self, request: &Attributes) -> bool {
        self.applies_to(request.verb, &request.kind, &request.subresource)
            && (self.names().is_empty() || self.names().contains(&request.name))
    }

    /// The objects of `kind` that this rule opens to `verb`.
    pub fn opens(&self, verb: &str, kind: &TypeKey) -> Names {
        if !self.applies_to(verb, kind, "") {
            return Names::default();
        }
        // The empty name is that of a list or watch without a name selector, which shows everything.
        if self.names().is_empty() || (verb != "get" && self.names().iter().any(String::is_empty)) {
            return Names::All;
        }
        Names::Only(self.names().iter().filter(|name| RequestInfo::is_object_name(name)).cloned().collect())
    }
}

/// A ServiceAccount is the user of its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    User(Arc<str>),
    Group(Arc<str>),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Binding {
    /// Empty for a ClusterRoleBinding.
    pub namespace: String,
    pub name: String,
    /// `namespace/name` of a Role, `/name` of a ClusterRole.
    pub role: Arc<str>,
    pub subjects: Vec<Subject>,
}

/// An object of one of the four RBAC types.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Role(Arc<[Rule]>),
    Binding(Arc<Binding>),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    kind: String,
    namespace: String,
    name: String,
}

impl Entry {
    pub fn parse(namespace: &str, name: &str, json: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Wire {
            // An aggregated role needs nothing more: the controller manager fills these in.
            rules: Option<Vec<Rule>>,
            role_ref: Option<Reference>,
            subjects: Option<Vec<Reference>>,
        }
        let Wire { rules, role_ref, subjects } = serde_json::from_slice(json)?;
        let Some(role) = role_ref else { return Ok(Self::Role(rules.unwrap_or_default().into())) };
        let subjects = subjects.into_iter().flatten().filter_map(|subject| match subject.kind.as_str() {
            "User" => Some(Subject::User(subject.name.into())),
            "Group" => Some(Subject::Group(subject.name.into())),
            "ServiceAccount" => {
                let home = [&*subject.namespace, namespace].into_iter().find(|home| !home.is_empty())?;
                Some(Subject::User(format!("system:serviceaccount:{home}:{}", subject.name).into()))
            }
            _ => None,
        });
        Ok(Self::Binding(Arc::new(Binding {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            role: format!("{}/{}", if role.kind == "Role" { namespace } else { "" }, role.name).into(),
            subjects: subjects.collect(),
        })))
    }
}
