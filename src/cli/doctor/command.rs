//! The kubectl commands of cures. Tenants choose the names in them, and an administrator pastes them into a shell.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use serde_json::{Value, json};

use crate::{api::Attributes, cli::printable};

pub const RBAC: &str = "rbac.authorization.k8s.io";

pub struct Kubectl {
    words: Vec<String>,
    input: Option<Value>,
}

impl Kubectl {
    /// `TYPE/NAME` is one word, so that a name such as `--all` is no flag.
    fn on(verb: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let place = ["--namespace", namespace].into_iter().filter(|_| !namespace.is_empty());
        Self { words: place.chain([verb, &format!("{kind}/{name}")]).map(str::to_owned).collect(), input: None }
    }

    pub fn delete(kind: &str, namespace: &str, name: &str) -> Self {
        Self::on("delete", kind, namespace, name)
    }

    /// A list is a JSON patch, and an object a merge patch.
    pub fn patch(kind: &str, namespace: &str, name: &str, patch: &Value) -> Self {
        let mut command = Self::on("patch", kind, namespace, name);
        let form = if patch.is_array() { "json" } else { "merge" };
        command.words.extend(["--type", form, "--patch", &patch.to_string()].map(str::to_owned));
        command
    }

    /// Gives `user` just these rights, by a role and a binding in each place. Their name follows from their content.
    pub fn grant(user: &str, rights: &[Attributes]) -> Self {
        let mut by_namespace = BTreeMap::<&str, Vec<&Attributes>>::new();
        for right in rights {
            by_namespace.entry(&right.namespace).or_default().push(right);
        }
        let objects = by_namespace.into_iter().flat_map(|(namespace, rights)| {
            let (version, rules) = (format!("{RBAC}/v1"), rules_for(&rights));
            let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one((user, &rules));
            let name = format!("tenantmux-{:08x}", digest >> 32);
            let (kind, metadata) = match namespace {
                "" => ("ClusterRole", json!({"name": name})),
                _ => ("Role", json!({"name": name, "namespace": namespace})),
            };
            [
                json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}),
                json!({
                    "apiVersion": version, "kind": format!("{kind}Binding"), "metadata": metadata,
                    "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
                    "subjects": [{"apiGroup": RBAC, "kind": "User", "name": user}],
                }),
            ]
        });
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects.collect::<Vec<_>>()});
        // The server validates it anyway, and kubectl would load the whole OpenAPI document for a List.
        Self { words: ["apply", "--validate=false", "--filename", "-"].map(str::to_owned).into(), input: Some(list) }
    }

    /// For a POSIX shell, with kubectl's own `flags` first. `None` if a name cannot be shown as it is.
    pub fn line(&self, flags: &[String]) -> Option<String> {
        let words = flags.iter().chain(&self.words).map(String::as_str);
        let mut line = format!("kubectl {}", shlex::try_join(words).ok()?);
        if let Some(input) = &self.input {
            line = format!("printf %s {} | {line}", shlex::try_quote(&input.to_string()).ok()?);
        }
        (printable(&line) == line).then_some(line)
    }
}

fn rules_for(rights: &[&Attributes]) -> Vec<Value> {
    let (mut verbs, mut paths) = (BTreeMap::<_, BTreeSet<_>>::new(), Vec::new());
    for right in rights {
        if let Some(path) = right.path() {
            paths.push(path);
        } else {
            verbs.entry((&right.kind.group, resource_of(right), &right.name)).or_default().insert(right.verb);
        }
    }
    let mut resources = BTreeMap::<_, Vec<_>>::new();
    for ((group, resource, name), verbs) in verbs {
        resources.entry((group, verbs, name)).or_default().push(resource);
    }
    let rules = resources.into_iter().map(|((group, verbs, name), resources)| {
        let mut rule = json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
        if !name.is_empty() {
            rule["resourceNames"] = json!([name]);
        }
        rule
    });
    rules.chain((!paths.is_empty()).then(|| json!({"nonResourceURLs": paths, "verbs": ["get"]}))).collect()
}

/// As a rule names it.
pub fn resource_of(right: &Attributes) -> String {
    let slash = if right.subresource.is_empty() { "" } else { "/" };
    format!("{}{slash}{}", right.kind.resource, right.subresource)
}
