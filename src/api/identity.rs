//! Who a request is from, in a form that is safe to put in headers.

use std::collections::BTreeMap;

use serde::Serialize;

const AUTHENTICATED: &str = "system:authenticated";
const UNAUTHENTICATED: &str = "system:unauthenticated";

/// Serializes as Kubernetes' `UserInfo`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Identity {
    #[serde(rename = "username")]
    user: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<String>,
    groups: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    extra: BTreeMap<String, Vec<String>>,
}

#[derive(Debug, thiserror::Error)]
#[error("the {part} {text:?} is empty, or has control characters or outer spaces")]
pub struct InvalidIdentity {
    part: &'static str,
    text: String,
}

impl Identity {
    /// Refuses text that a header would change: the server would then see somebody else, or the proxy itself.
    /// Adds the group that the server adds, so that both evaluate RBAC for the same groups.
    pub fn new(
        user: String,
        uid: Option<String>,
        mut groups: Vec<String>,
        extra: BTreeMap<String, Vec<String>>,
    ) -> Result<Self, InvalidIdentity> {
        let uid = uid.filter(|uid| !uid.is_empty());
        check("user", &user)?;
        uid.iter().try_for_each(|uid| check("UID", uid))?;
        groups.iter().try_for_each(|group| check("group", group))?;
        for (key, values) in &extra {
            check("extra key", key)?;
            values.iter().filter(|value| !value.is_empty()).try_for_each(|value| check("extra value", value))?;
        }
        let implied = if user == "system:anonymous" { UNAUTHENTICATED } else { AUTHENTICATED };
        if !groups.iter().any(|group| group == implied || group == UNAUTHENTICATED) {
            groups.push(implied.to_owned());
        }
        Ok(Self { user, uid, groups, extra })
    }

    /// A user with only the groups that follow from its name.
    pub fn of_user(user: &str) -> Result<Self, InvalidIdentity> {
        let of_account =
            |(namespace, _)| ["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")];
        let groups = split_service_account(user).into_iter().flat_map(of_account).collect();
        Self::new(user.to_owned(), None, groups, BTreeMap::new())
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn uid(&self) -> Option<&str> {
        self.uid.as_deref()
    }

    pub fn groups(&self) -> &[String] {
        &self.groups
    }

    pub fn extra(&self) -> &BTreeMap<String, Vec<String>> {
        &self.extra
    }

    pub fn service_account_namespace(&self) -> Option<&str> {
        split_service_account(&self.user).map(|(namespace, _)| namespace)
    }
}

fn check(part: &'static str, text: &str) -> Result<(), InvalidIdentity> {
    // HTTP strips only ASCII spaces and tabs, so a no-break space arrives.
    if text.is_empty() || text.trim_ascii() != text || text.chars().any(char::is_control) {
        return Err(InvalidIdentity { part, text: text.to_owned() });
    }
    Ok(())
}

/// The namespace and name in a ServiceAccount's user name. With an invalid part it is an ordinary user.
pub fn split_service_account(user: &str) -> Option<(&str, &str)> {
    let (namespace, name) = user.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    is_service_account(namespace, name).then_some((namespace, name))
}

pub fn service_account_user(namespace: &str, name: &str) -> String {
    format!("system:serviceaccount:{namespace}:{name}")
}

pub(super) fn is_service_account(namespace: &str, name: &str) -> bool {
    namespace.len() <= 63 && is_dns_label(namespace) && is_dns_subdomain(name)
}

fn is_dns_label(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && !text.ends_with('-')
        && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
}

pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}
