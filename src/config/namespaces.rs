//! The namespaces that a tenant's cluster-wide views are narrowed to.

use std::{fmt, sync::Arc};

use serde::Serialize;

use super::{
    error::{ConfigError, Position},
    yaml::{Node, Value},
};

/// Stands for the namespace that the `*` of an entry's `match.users` matched.
pub(super) const PLACEHOLDER: &str = "{namespace}";

/// Exact names, and prefixes that end in `*`. Kept sorted, so that reordering the file changes no scope.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(transparent)]
pub struct NamespacePatterns(Arc<[String]>);

impl NamespacePatterns {
    pub(super) fn read(node: &Node, has_namespace: bool) -> Result<Self, ConfigError> {
        let patterns = node.list(|item| {
            let pattern = read_pattern(item)?;
            if pattern.contains(PLACEHOLDER) && !has_namespace {
                return Err(item.error(format!(
                    "{PLACEHOLDER} has no value here; it needs a pattern in match.users, \
                     such as system:serviceaccount:*:argocd"
                )));
            }
            Ok(pattern)
        })?;
        if patterns.is_empty() {
            return Err(node.error("is empty; name a namespace, or remove the key to narrow nothing"));
        }
        Ok(Self::new(patterns))
    }

    fn new(mut patterns: Vec<String>) -> Self {
        patterns.sort_unstable();
        patterns.dedup();
        Self(patterns.into())
    }

    /// Equal to the same patterns written out, so that moving a tenant between the two forms changes no view.
    pub(super) fn filled_with(&self, namespace: &str) -> Self {
        if !self.0.iter().any(|pattern| pattern.contains(PLACEHOLDER)) {
            return self.clone();
        }
        Self::new(self.0.iter().map(|pattern| pattern.replace(PLACEHOLDER, namespace)).collect())
    }

    pub fn matches(&self, namespace: &str) -> bool {
        self.0.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => namespace.starts_with(prefix),
            None => namespace == pattern,
        })
    }
}

impl fmt::Display for NamespacePatterns {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.join(", "))
    }
}

fn read_pattern(node: &Node) -> Result<String, ConfigError> {
    // Without quotes, YAML reads the placeholder as a mapping, which Helm then writes as `namespace: null`.
    if let Ok([only]) = node.entries()
        && only.key == "namespace"
        && matches!(only.node.value, Value::Null)
    {
        return Ok(PLACEHOLDER.to_owned());
    }
    let wanted = format!("a namespace's name, or a prefix that ends in *; either may hold {PLACEHOLDER}");
    node.scalar(&wanted, |text| is_pattern(&text.replace(PLACEHOLDER, "a")).then(|| text.to_owned()))
}

/// A placeholder that is part of a longer, unquoted name in `text`, which is not YAML. The parser's error would mislead.
pub(super) fn unquoted_placeholder(text: &str) -> Option<ConfigError> {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '*');
    text.match_indices(PLACEHOLDER).find_map(|(offset, _)| {
        let (before, after) = (&text[..offset], &text[offset + PLACEHOLDER.len()..]);
        let line = before.rsplit('\n').next().unwrap_or_default();
        let is_bare = !line.contains('#') && line.matches(['"', '\'']).count() % 2 == 0;
        let breaks = if line.ends_with(is_in_name) { line.contains('[') } else { after.starts_with(is_in_name) };
        (is_bare && breaks).then(|| Position::after(before).error(format!("put a name with {PLACEHOLDER} in quotes")))
    })
}

fn is_pattern(text: &str) -> bool {
    match text.strip_suffix('*') {
        Some(prefix) => is_dns_label(prefix) || is_dns_label(&format!("{prefix}a")),
        None => is_dns_label(text),
    }
}

pub(super) fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !text.starts_with('-')
        && !text.ends_with('-')
}
