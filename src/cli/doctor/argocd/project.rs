//! Which clusters and namespaces Argo CD lets a project deploy to.

use std::collections::HashSet;

use globset::{GlobBuilder, GlobMatcher};
use serde::Deserialize;

use crate::cli::doctor::cluster::Object;

/// The teams that a project is meant to act for, with commas between them, or `*`.
pub const TEAMS: &str = "tenantmux/teams";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub destinations: Vec<Destination>,
    destination_service_accounts: Vec<SyncAccount>,
    permit_only_project_scoped_clusters: bool,
    roles: Vec<Role>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Destination {
    name: String,
    server: String,
    namespace: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SyncAccount {
    server: String,
    namespace: String,
    /// `NAMESPACE:NAME`, or a name in the Application's destination.
    default_service_account: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Role {
    policies: Vec<String>,
}

/// A cluster that Argo CD knows.
#[derive(Clone, Default)]
pub struct Target {
    pub name: String,
    pub server: String,
    /// The project that it is scoped to, or empty.
    pub project: String,
    pub namespaces: Vec<String>,
}

impl Target {
    pub fn new(name: &str, server: &str) -> Self {
        Self { name: name.to_owned(), server: server.to_owned(), ..Self::default() }
    }
}

pub struct Project {
    pub name: String,
    pub teams: Vec<String>,
    /// Whether it may use only the clusters that are scoped to it.
    pub is_confined: bool,
    /// The text of its roles' policies.
    pub policies: String,
    rules: Vec<Rule>,
    scoped: Vec<Target>,
    sync_accounts: Vec<SyncAccount>,
}

struct Rule {
    name: Pattern,
    server: Pattern,
    namespace: Pattern,
}

pub struct Pattern {
    text: String,
    is_negated: bool,
    /// `None` for one that does not compile, which matches nothing.
    glob: Option<GlobMatcher>,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let (is_negated, text) = text.strip_prefix('!').map_or((false, text), |rest| (true, rest));
        let glob = GlobBuilder::new(text).empty_alternates(true).build().ok().map(|glob| glob.compile_matcher());
        Self { text: text.to_owned(), is_negated, glob }
    }

    pub fn matches(&self, text: &str) -> bool {
        self.glob.as_ref().is_some_and(|glob| glob.is_match(text)) != self.is_negated
    }
}

impl Project {
    /// A cluster that is scoped to a project is one of its destinations, and so are those of its global projects.
    pub fn new(Object { metadata, spec }: &Object<Spec>, inherited: Vec<Destination>, targets: &[Target]) -> Self {
        let scoped: Vec<_> = targets.iter().filter(|target| target.project == metadata.name).cloned().collect();
        let implied = scoped.iter().flat_map(|target| {
            let namespaces = target.namespaces.iter().cloned().chain(target.namespaces.is_empty().then(|| "*".into()));
            namespaces.map(|namespace| Destination { server: target.server.clone(), namespace, name: String::new() })
        });
        let rules = spec.destinations.iter().cloned().chain(implied).chain(inherited).map(|destination| Rule {
            name: Pattern::new(&destination.name),
            server: Pattern::new(&destination.server),
            namespace: Pattern::new(&destination.namespace),
        });
        let teams = metadata.annotations.get(TEAMS).into_iter().flat_map(|teams| teams.split(','));
        Self {
            name: metadata.name.clone(),
            teams: teams.map(|team| team.trim().to_owned()).collect(),
            is_confined: spec.permit_only_project_scoped_clusters,
            policies: spec.roles.iter().flat_map(|role| &role.policies).flat_map(|line| [line, "\n"]).collect(),
            rules: rules.collect(),
            scoped,
            sync_accounts: spec.destination_service_accounts.clone(),
        }
    }

    pub fn permits(&self, target: &Target, namespace: &str) -> bool {
        if self.is_confined && !self.scoped.iter().any(|own| own.name == target.name || own.server == target.server) {
            return false;
        }
        let mut is_allowed = false;
        for Rule { name, server, namespace: place } in &self.rules {
            let by_name = !target.name.is_empty() && name.matches(&target.name);
            let (by_server, by_place) = (server.matches(&target.server), place.matches(namespace));
            let excluded = (name.is_negated && !by_name)
                || (server.is_negated && !by_server && by_place)
                || (place.is_negated && !by_place && by_server);
            if (by_name || by_server) && by_place {
                is_allowed = true;
            } else if excluded {
                return false;
            }
        }
        is_allowed
    }

    /// Whether its `destinationServiceAccounts` can make a sync to `target` impersonate this account.
    pub fn syncs_as(&self, target: &Target, (namespace, name): (&str, &str)) -> bool {
        self.sync_accounts.iter().any(|SyncAccount { server, namespace: place, default_service_account: account }| {
            let is_named = account.split_once(':') == Some((namespace, name))
                || (account == name && Pattern::new(place).matches(namespace));
            is_named && self.permits(target, namespace) && Pattern::new(server).matches(&target.server)
        })
    }

    /// One namespace of each sort that its rules tell apart, among those that exist and those that the rules name.
    pub fn sample_namespaces(&self, existing: &[String]) -> Vec<String> {
        let named = self.rules.iter().map(|rule| rule.namespace.text.replace(['*', '?'], "0"));
        let mut sorts = HashSet::new();
        let sort_of = |name: &str| self.rules.iter().map(|rule| rule.namespace.matches(name)).collect::<Vec<_>>();
        existing.iter().cloned().chain(named).filter(|namespace| sorts.insert(sort_of(namespace))).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn destinations_allow_by_name_or_server_and_a_negation_overrules_them() {
        let target = Target::new("a-argocd", "https://proxy/as/a/argocd");
        let all = json!({"server": "*", "namespace": "*"});
        for (destinations, expected) in [
            (json!([]), false),
            (json!([all]), true),
            (json!([{"name": "*", "namespace": "a"}]), true),
            (json!([{"name": "*", "namespace": "b"}]), false),
            (json!([{"name": "*"}]), false),
            (json!([{"server": "https://proxy/*", "namespace": "?"}]), true),
            (json!([{"server": "https://proxy", "namespace": "*"}]), false),
            (json!([{"name": "{a,b}-argocd", "namespace": "[a-c]"}]), true),
            (json!([{"name": "[a", "namespace": "*"}]), false),
            (json!([{"name": "!b-argocd", "namespace": "*"}]), true),
            (json!([all, {"name": "!a-*", "namespace": "b"}]), false),
            (json!([all, {"server": "!https://proxy/*", "namespace": "*"}]), false),
            (json!([all, {"server": "!https://proxy/*", "namespace": "b"}]), true),
            (json!([all, {"server": "*", "namespace": "!a"}]), false),
            (json!([all, {"name": "*", "namespace": "!a"}]), true),
        ] {
            let object = json!({"metadata": {"name": "p"}, "spec": {"destinations": destinations}});
            let project = Project::new(&serde_json::from_value(object).unwrap(), Vec::new(), &[]);
            assert_eq!(project.permits(&target, "a"), expected, "{destinations}");
        }
    }
}
