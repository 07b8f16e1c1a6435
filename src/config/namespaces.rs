//! The namespaces that a tenant's cluster-wide views are narrowed to.

use std::{fmt, sync::Arc};

use serde::Serialize;

use super::{error::ConfigError, yaml::Node};

/// Exact names, and prefixes that end in `*`. Kept sorted, so that reordering the file changes no scope.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(transparent)]
pub struct NamespacePatterns(Arc<[String]>);

impl NamespacePatterns {
    pub(super) fn read(node: &Node) -> Result<Self, ConfigError> {
        let mut patterns = node.list(|item| {
            let wanted = "a namespace's name, or a prefix that ends in *";
            item.scalar(wanted, |text| is_pattern(text).then(|| text.to_owned()))
        })?;
        if patterns.is_empty() {
            return Err(node.error("is empty; name a namespace, or remove the key to narrow nothing"));
        }
        patterns.sort_unstable();
        patterns.dedup();
        Ok(Self(patterns.into()))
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
