//! Where what callers may read, what the config shows them and what the proxy may read do not fit together.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    callers::Caller,
    cluster::Object,
    command::Kubectl,
    finding::{Finding, some_of},
    rights::{cured_by_grant, to_cache},
    survey::Survey,
};
use crate::{
    api::{Identity, TypeKey},
    cli::discovery::ServedType,
    rbac::{Grants, Names, Share},
};

/// What an operator reads in its own namespace to elect a leader, by name or by that namespace's path.
const HOUSEKEEPING: [&str; 3] = ["leases", "configmaps", "events"];

/// Each type that can be watched, with what RBAC grants of it.
fn grants_by_type(survey: &Survey) -> impl Iterator<Item = (&ServedType, Grants<'_>)> {
    let types = survey.types.iter().filter(|kind| kind.watchable);
    types.map(|kind| (kind, Grants::new(&survey.rbac.index, &kind.key, kind.namespaced)))
}

/// What a cluster-wide read with `verb` shows the caller.
fn share_of(caller: &Caller, kind: &ServedType, grants: &mut Grants<'_>, verb: &'static str) -> Share {
    let share = grants.share(&caller.identity, verb, |_| true);
    match caller.narrowing.as_ref().filter(|_| kind.namespaced || kind.key.is_namespaces()) {
        Some((_, patterns)) => share.narrowed(patterns, kind.key.is_namespaces()),
        None => share,
    }
}

pub fn outside_namespaces(survey: &Survey) -> Vec<Finding> {
    // What is granted to every account is not the tenant's, and `namespaces` is there to keep it out.
    let anybody = Identity::of_user("system:serviceaccount:0-0:0").expect("the name is valid");
    let mut hidden = BTreeMap::<_, (BTreeSet<_>, BTreeSet<_>)>::new();
    for (kind, mut grants) in grants_by_type(survey).filter(|(kind, _)| kind.namespaced) {
        let public = grants.sources(&anybody, "list");
        let public: HashSet<_> = public.iter().map(|(binding, _)| (&binding.namespace, &binding.name)).collect();
        for caller in &survey.callers {
            let Some((entry, patterns)) = &caller.narrowing else { continue };
            for (binding, names) in grants.sources(&caller.identity, "list") {
                let namespace = &binding.namespace;
                let is_housekeeping = caller.identity.service_account_namespace() == Some(namespace)
                    && HOUSEKEEPING.contains(&&*kind.key.resource);
                let is_own = names == Names::All && !public.contains(&(namespace, &binding.name)) && !is_housekeeping;
                if is_own && !namespace.is_empty() && !patterns.matches(namespace) {
                    let (callers, bindings) = hidden.entry((entry, patterns.to_string())).or_default();
                    callers.insert(&caller.name);
                    bindings.insert(format!("{namespace}/{}", binding.name));
                }
            }
        }
    }
    let findings = hidden.into_iter().map(|((entry, patterns), (callers, bindings))| {
        Finding::problem(
            format!(
                "The entry {entry} narrows {} to {patterns}, so cluster-wide reads leave out what these RoleBindings \
                 grant: {}.",
                some_of(callers),
                some_of(bindings)
            ),
            "If such a namespace is the tenant's, add it to the entry's `namespaces`. If not, take the tenant out of \
             the binding.",
        )
    });
    findings.collect()
}

pub async fn unreadable_types(survey: &Survey) -> anyhow::Result<Vec<Finding>> {
    let (proxy, aggregated) = (&survey.install.identity, aggregated_apis(survey).await?);
    let mut readers = BTreeMap::<&TypeKey, (Vec<_>, Vec<_>)>::new();
    // No right would let the proxy merge an aggregated API.
    let own_types = grants_by_type(survey).filter(|(kind, _)| !aggregated.contains(&api_service_of(&kind.key)));
    for (kind, mut grants) in own_types {
        for caller in &survey.callers {
            match share_of(caller, kind, &mut grants, "watch").count_parts() {
                0 => {}
                // Such a watch runs upstream, as the caller.
                1 => readers.entry(&kind.key).or_default().0.push(&caller.name),
                _ => readers.entry(&kind.key).or_default().1.push(&caller.name),
            }
        }
    }
    let lacking = survey.lacking(proxy, readers.keys().copied().cloned().flat_map(to_cache).collect()).await?;
    let (mut unshared, mut refused) = (BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
    for right in &lacking {
        match &readers[&right.kind] {
            (_, wide) if wide.is_empty() => drop(unshared.insert(right.kind.to_string())),
            (_, wide) => refused.entry(wide).or_default().push(right.clone()),
        }
    }

    let problems = refused.into_iter().map(|(callers, rights)| {
        let types: BTreeSet<_> = rights.iter().map(|right| right.kind.to_string()).collect();
        let message = format!(
            "The proxy may not list and watch {}. So it refuses a cluster-wide watch to those who may read them in \
             several places: {}.",
            some_of(&types),
            some_of(callers)
        );
        let price = if types.contains("secrets") { " It could then read every Secret of the cluster." } else { "" };
        let cure = format!(
            "Let the proxy read them, in the chart with rbac.extraCachedTypes.{price} Or have those callers watch each \
             namespace, or not watch these types."
        );
        cured_by_grant(survey, message, &cure, &rights)
    });
    let note = (!unshared.is_empty()).then(|| {
        Finding::note(
            format!(
                "The proxy may not read {}, so each watch of them is one more on the API server.",
                some_of(unshared)
            ),
            "None is needed. To share those watches, add the types to the chart's rbac.extraCachedTypes.",
        )
    });
    Ok(problems.chain(note).collect())
}

fn api_service_of(kind: &TypeKey) -> String {
    format!("{}.{}", kind.version, kind.group)
}

async fn aggregated_apis(survey: &Survey) -> anyhow::Result<HashSet<String>> {
    #[derive(Default, Deserialize)]
    struct Spec {
        service: Option<IgnoredAny>,
    }
    let kind = TypeKey::new("apiregistration.k8s.io", "v1", "apiservices");
    let all: Vec<Object<Spec>> = survey.cluster.list(&kind, "", "").await?;
    Ok(all.into_iter().filter(|api| api.spec.service.is_some()).map(|api| api.metadata.name).collect())
}

/// What one role lets callers list but not watch.
#[derive(Default)]
struct Gap<'a> {
    callers: BTreeSet<&'a str>,
    types: BTreeMap<&'a TypeKey, Names>,
}

pub fn list_without_watch(survey: &Survey) -> Vec<Finding> {
    let mut by_role = BTreeMap::<&str, Gap<'_>>::new();
    for (kind, mut grants) in grants_by_type(survey) {
        for caller in &survey.callers {
            let [list, watch] = ["list", "watch"].map(|verb| share_of(caller, kind, &mut grants, verb));
            let unwatchable = list.without(&watch);
            if unwatchable.is_empty() {
                continue;
            }
            let (sources, mut seen) = (grants.sources(&caller.identity, "list"), HashSet::new());
            for (binding, names) in sources.into_iter().filter(|(it, _)| seen.insert((&it.namespace, &it.role))) {
                let missing = match &*binding.namespace {
                    "" => Some(unwatchable.everywhere()),
                    namespace => unwatchable.names_in(namespace),
                };
                // Another role may be the one that lists what is missing.
                let watched = ["", &binding.namespace].map(|place| grants.placed_in(&caller.identity, "watch", place));
                let own = names.without(&watched[0]).without(&watched[1]);
                if missing.is_some_and(|missing| !missing.is_empty()) && !own.is_empty() {
                    let gap = by_role.entry(&binding.role).or_default();
                    gap.callers.insert(&caller.name);
                    gap.types.insert(&kind.key, names);
                }
            }
        }
    }
    by_role.into_iter().map(|(role, gap)| gap.finding(role, survey)).collect()
}

impl Gap<'_> {
    fn finding(&self, role: &str, survey: &Survey) -> Finding {
        let (namespace, name) = role.split_once('/').unwrap_or_default();
        let (kind, shown) = if namespace.is_empty() { ("ClusterRole", name) } else { ("Role", role) };
        let message = format!(
            "The {kind} {shown} lets {} list but not watch {}. An informer would miss changes, so the proxy refuses its \
             cluster-wide watch.",
            some_of(&self.callers),
            some_of(self.types.keys())
        );
        if namespace.is_empty() && survey.rbac.aggregated_roles.contains(name) {
            return Finding::problem(message, "Add `watch` to the ClusterRole from which this one aggregates `list`.");
        }
        let additions = self.types.iter().map(|(kind, names)| {
            let mut rule = json!({"apiGroups": [kind.group], "resources": [kind.resource], "verbs": ["watch"]});
            if *names != Names::All {
                rule["resourceNames"] = json!(names);
            }
            json!({"op": "add", "path": "/rules/-", "value": rule})
        });
        let patch = Kubectl::patch(&kind.to_lowercase(), namespace, name, &additions.collect::<Value>());
        Finding::problem(message, "Add `watch` to the role, or remove a binding that is not meant for them.")
            .with(patch)
    }
}
