//! How each resource type is cached.

use std::{collections::BTreeMap, fmt};

use super::{
    error::{ConfigError, nearest},
    namespaces::is_dns_label,
    yaml::Node,
};

/// Every listable type whose group has no dot. A CRD's group must have one, so any other such key is a slip.
const BUILT_IN: &[&str] = &[
    "componentstatuses",
    "configmaps",
    "endpoints",
    "events",
    "limitranges",
    "namespaces",
    "nodes",
    "persistentvolumeclaims",
    "persistentvolumes",
    "pods",
    "podtemplates",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "serviceaccounts",
    "services",
    "controllerrevisions.apps",
    "daemonsets.apps",
    "deployments.apps",
    "replicasets.apps",
    "statefulsets.apps",
    "horizontalpodautoscalers.autoscaling",
    "cronjobs.batch",
    "jobs.batch",
    "poddisruptionbudgets.policy",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum CacheMode {
    /// Fed from its first use until it is idle.
    #[default]
    Lazy,
    /// Fed before the proxy is ready, and never freed.
    Warm,
    /// Never held in memory.
    Forward,
}

impl fmt::Display for CacheMode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Lazy => "lazy",
            Self::Warm => "warm",
            Self::Forward => "forward",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Resources {
    /// By group, then resource, so that a lookup builds no key.
    named: BTreeMap<String, BTreeMap<String, CacheMode>>,
    others: CacheMode,
}

impl Resources {
    pub fn read(node: &Node) -> Result<Self, ConfigError> {
        let modes = [("lazy", CacheMode::Lazy), ("warm", CacheMode::Warm), ("forward", CacheMode::Forward)];
        let mut resources = Self::default();
        for entry in node.entries()? {
            check_key(&entry.key).map_err(|problem| node.key_error(entry, problem))?;
            let mode = entry.node.fields(&["cache"])?.required("cache", |node| node.choice(&modes))?;
            if entry.key != "*" {
                let (resource, group) = entry.key.split_once('.').unwrap_or((&entry.key, ""));
                resources.named.entry(group.to_owned()).or_default().insert(resource.to_owned(), mode);
            } else if mode == CacheMode::Warm {
                return Err(node.key_error(entry, "\"*\" cannot be warm; name each type to keep warm"));
            } else {
                resources.others = mode;
            }
        }
        Ok(resources)
    }

    pub fn mode(&self, group: &str, resource: &str) -> CacheMode {
        self.named.get(group).and_then(|modes| modes.get(resource)).copied().unwrap_or(self.others)
    }

    pub fn all(&self) -> Vec<(String, CacheMode)> {
        let mut all = Vec::new();
        for (group, modes) in &self.named {
            let dot = if group.is_empty() { "" } else { "." };
            all.extend(modes.iter().map(|(resource, mode)| (format!("{resource}{dot}{group}"), *mode)));
        }
        all.push(("*".to_owned(), self.others));
        all
    }

    pub fn warm(&self) -> Vec<(String, String)> {
        let mut types = Vec::new();
        for (group, modes) in &self.named {
            let warm = modes.iter().filter(|(_, mode)| **mode == CacheMode::Warm);
            types.extend(warm.map(|(resource, _)| (group.clone(), resource.clone())));
        }
        types
    }
}

/// A key that matches no type would leave that type cached without a word, so the sure slips are refused.
fn check_key(key: &str) -> Result<(), String> {
    let labels: Vec<&str> = key.split('.').collect();
    let has_custom_group = labels.len() > 2 && labels.iter().all(|label| is_dns_label(label)) && !has_version(&labels);
    if key == "*" || has_custom_group || BUILT_IN.contains(&key) {
        return Ok(());
    }
    let resource = key.rsplit('/').next().unwrap_or(key);
    let advice =
        nearest(resource, BUILT_IN).filter(|_| labels.len() <= 2).map(|name| format!("did you mean {name:?}? "));
    Err(format!(
        "{key:?} is no resource type; {}a key is the lower-case plural and its group, without a version, \
         as `kubectl api-resources -o name` prints it",
        advice.unwrap_or_default()
    ))
}

/// Whether this is kubectl's RESOURCE.VERSION.GROUP for a built-in group. A custom group may itself start with `v1.`.
fn has_version(labels: &[&str]) -> bool {
    let after_resource = labels[1].strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    after_resource && (labels.len() == 3 || labels.ends_with(&["k8s", "io"]))
}
