//! Whom an entry of `tenants` matches, and which entry a caller belongs to.

use std::collections::HashMap;

use super::{error::ConfigError, namespaces::PLACEHOLDER, yaml::Node};
use crate::api::split_service_account;

/// A pattern is this and a ServiceAccount's name.
const ANY_NAMESPACE: &str = "system:serviceaccount:*:";

/// Either names or patterns, never both.
#[derive(Clone, Debug, PartialEq)]
pub struct Members {
    pub users: Vec<String>,
    pub groups: Vec<String>,
}

impl Members {
    pub(super) fn read(node: &Node) -> Result<Self, ConfigError> {
        let fields = node.fields(&["users", "groups"])?;
        let users = fields.optional("users", |node| node.list(read_user))?.unwrap_or_default();
        let groups = fields.optional("groups", |node| node.list(read_name))?.unwrap_or_default();
        let patterns = users.iter().filter_map(|user| account_in_pattern(user)).count();
        match users.len() + groups.len() {
            0 => Err(node.error("matches nobody; name at least one user or group")),
            all if (1..all).contains(&patterns) => Err(node.error(
                "a pattern makes a tenant for each namespace, so plain users and groups need an entry of their own",
            )),
            _ => Ok(Self { users, groups }),
        }
    }

    /// Whether each namespace that matches is a tenant of its own.
    pub fn are_patterns(&self) -> bool {
        self.users.first().is_some_and(|user| account_in_pattern(user).is_some())
    }

    /// The namespace that a pattern's `*` stood for, given a `user` that matched.
    pub(super) fn namespace_of<'a>(&self, user: &'a str) -> Option<&'a str> {
        split_service_account(user).filter(|_| self.are_patterns()).map(|(namespace, _)| namespace)
    }
}

/// The ServiceAccount's name, if this entry of `match.users` is a pattern.
pub fn account_in_pattern(user: &str) -> Option<&str> {
    user.strip_prefix(ANY_NAMESPACE)
}

fn read_user(node: &Node) -> Result<String, ConfigError> {
    let user = node.name()?;
    match account_in_pattern(&user).filter(|account| !account.contains('*')) {
        Some(_) if split_service_account(&user.replace('*', "a")).is_some() => Ok(user),
        Some(account) => Err(node.error(format!("{account:?} is not a ServiceAccount's name"))),
        None => read_name(node),
    }
}

fn read_name(node: &Node) -> Result<String, ConfigError> {
    let name = node.name()?;
    if name.contains('*') {
        return Err(node.error(format!(
            "{name:?} is not a pattern; the only one is the user {ANY_NAMESPACE}NAME, where * stands for a whole \
             namespace, and the group system:serviceaccounts:NAMESPACE holds all of a namespace's accounts"
        )));
    }
    if name.contains(PLACEHOLDER) {
        return Err(node.error(format!(
            "{PLACEHOLDER} stands only in namespaces; to match an account in each namespace, name the user \
             {ANY_NAMESPACE}NAME"
        )));
    }
    Ok(name)
}

/// For each user, group and pattern, the position of the first entry that has it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct MemberIndex {
    users: HashMap<String, usize>,
    groups: HashMap<String, usize>,
    /// By the ServiceAccount's name.
    patterns: HashMap<String, usize>,
}

impl MemberIndex {
    pub fn new<'a>(entries: impl Iterator<Item = &'a Members>) -> Self {
        let mut index = Self::default();
        for (position, members) in entries.enumerate() {
            for user in &members.users {
                match account_in_pattern(user) {
                    Some(account) => index.patterns.entry(account.to_owned()).or_insert(position),
                    None => index.users.entry(user.clone()).or_insert(position),
                };
            }
            for group in &members.groups {
                index.groups.entry(group.clone()).or_insert(position);
            }
        }
        index
    }

    /// Patterns come last. A tenant names its own accounts, and could otherwise leave the entry that limits it.
    pub fn first_match(&self, user: &str, groups: &[String]) -> Option<usize> {
        let by_name = groups.iter().filter_map(|group| self.groups.get(group)).chain(self.users.get(user)).min();
        by_name.or_else(|| self.patterns.get(split_service_account(user)?.1)).copied()
    }
}
