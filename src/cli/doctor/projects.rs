//! Argo CD projects that can act as another team. To the proxy they are all Argo CD, so only Argo CD keeps them apart.

use std::collections::BTreeSet;

use serde_json::json;

use super::{
    argocd::{Instance, Pattern, Project, Registration, TEAMS, Target},
    callers::name_of,
    cluster::core,
    command::Kubectl,
    finding::{Finding, some_of},
    survey::Survey,
};
use crate::api::{Attributes, Identity, TypeKey};

const CONFINE: &str = "Confine it to the clusters whose Secrets name it as `project`. Its Applications on any other \
                       cluster then stop syncing.";

pub fn trespasses(survey: &Survey) -> Vec<Finding> {
    let mut findings = Vec::new();
    for argocd in &survey.argocd {
        if argocd.has_unreadable_globals {
            findings.push(Finding::problem(
                format!(
                    "globalProjects in {}/argocd-cm is unreadable, so what projects inherit is unchecked.",
                    argocd.namespace
                ),
                "Make it a YAML list of items with `projectName` and `labelSelector`.",
            ));
        }
        for project in argocd.projects.iter().filter(|project| !project.teams.iter().any(|team| team == "*")) {
            let case = Case { survey, argocd, project };
            let found = [case.uses_others(), case.deploys_to_argocd(), case.registers(), case.edits_itself()];
            findings.extend(found.into_iter().flatten());
        }
    }
    findings
}

struct Case<'a> {
    survey: &'a Survey,
    argocd: &'a Instance,
    project: &'a Project,
}

impl Case<'_> {
    fn problem(&self, deed: &str, cure: &str) -> Finding {
        Finding::problem(
            format!("The Argo CD project {}/{} {deed}.", self.argocd.namespace, self.project.name),
            format!(
                "{cure} If this is meant, annotate the project with {TEAMS}: those teams' namespaces, or * for all."
            ),
        )
    }

    fn confinement(&self) -> Kubectl {
        let patch = json!({"spec": {"permitOnlyProjectScopedClusters": true}});
        Kubectl::patch("appprojects.argoproj.io", &self.argocd.namespace, &self.project.name, &patch)
    }

    fn uses_others(&self) -> Option<Finding> {
        let (project, clusters) = (self.project, &self.argocd.clusters);
        let namespaces = project.sample_namespaces(&self.survey.namespaces);
        let can_use = |target: &Target| namespaces.iter().any(|namespace| project.permits(target, namespace));
        let usable: Vec<_> = clusters.iter().filter(|cluster| can_use(&cluster.target)).collect();

        let is_scoped_elsewhere = |it: &Registration| !["", &*project.name].contains(&&*it.target.project);
        let is_disputed = |it: &Registration| {
            it.user.is_some() && clusters.iter().any(|other| other.user == it.user && is_scoped_elsewhere(other))
        };
        let scoped = clusters.iter().filter(|it| it.target.project == project.name && !is_disputed(it));
        let mut own: BTreeSet<&str> = scoped.map(Registration::team).collect();
        own.extend(project.teams.iter().chain([&project.name]).map(String::as_str));
        // Where no Secret names a project, one that can use a single team's clusters, and no newcomer's, is that team's.
        if let [first, ..] = &*usable
            && usable.iter().all(|it| it.team() == first.team() && it.target.project.is_empty())
            && !clusters.iter().any(|it| own.contains(it.team()))
            && !can_use(&newcomer_beside(&first.target))
        {
            return None;
        }
        let foreign: Vec<_> = usable.into_iter().filter(|cluster| !own.contains(cluster.team())).collect();
        let names = foreign.iter().map(|it| it.user.as_deref().map_or_else(|| it.secret.clone(), name_of));
        let deed = format!("can deploy as another team: {}", some_of(names.collect::<BTreeSet<_>>()));
        let claimed: Vec<_> = foreign.iter().filter(|it| it.target.project == project.name).collect();
        if foreign.is_empty() {
            None
        } else if !claimed.is_empty() {
            let secrets = some_of(claimed.iter().map(|it| &it.secret));
            Some(self.problem(
                &deed,
                &format!("Another project has that account too. Correct or delete the Secret {secrets}."),
            ))
        } else if project.is_confined {
            Some(self.problem(&deed, "One of its own clusters has the name or the URL of that team's. Change it."))
        } else {
            Some(self.problem(&deed, CONFINE).with(self.confinement()))
        }
    }

    /// Whoever writes to Argo CD's namespace writes its clusters and projects.
    fn deploys_to_argocd(&self) -> Option<Finding> {
        let (project, home) = (self.project, &self.argocd.namespace);
        let deed = format!("can deploy to the namespace {home}, and so register any team's cluster");
        if let Some(target) = self.argocd.in_cluster.as_ref().filter(|target| project.permits(target, home)) {
            let deed = format!("{deed}, with Argo CD's own rights");
            return Some(if project.is_confined || target.project == project.name {
                self.problem(&deed, "Take the project out of the Secret of the cluster that Argo CD runs in.")
            } else {
                self.problem(&deed, CONFINE).with(self.confinement())
            });
        }
        let users = self.argocd.clusters.iter().filter(|cluster| project.permits(&cluster.target, home));
        let writer = users.filter_map(|cluster| cluster.user.as_deref()).find(|user| self.may_write_to_argocd(user))?;
        let cure = format!("Remove the bindings that let that account write Secrets or AppProjects in {home}.");
        Some(self.problem(&format!("{deed}, as {}", name_of(writer)), &cure))
    }

    fn may_write_to_argocd(&self, user: &str) -> bool {
        let Ok(identity) = Identity::of_user(user) else { return false };
        [core("secrets"), TypeKey::new("argoproj.io", "v1alpha1", "appprojects")].iter().any(|kind| {
            ["create", "update", "patch"].into_iter().any(|verb| {
                let write =
                    Attributes { namespace: self.argocd.namespace.clone(), ..Attributes::new(verb, kind.clone()) };
                self.survey.rbac.index.allows_some_name(&identity, &write)
            })
        })
    }

    /// A cluster of the project's own can have any URL, and a plugin that reads the token of Argo CD's pod.
    fn registers(&self) -> Option<Finding> {
        let prefix = format!("{}/", self.project.name);
        self.by_policy("lets its members create or update clusters, and so register another team's", |policy| {
            (!policy.is_central || policy.object.starts_with(&prefix))
                && ["create", "update"].into_iter().any(|action| policy.allows(action, "clusters"))
        })
    }

    /// Argo CD asks for no further right to add a destination by name, or to lift a project's confinement.
    fn edits_itself(&self) -> Option<Finding> {
        self.by_policy("lets its members update the project, and so add another team's cluster to it", |policy| {
            (!policy.is_central || policy.object != "*")
                && policy.allows("update", "projects")
                && Pattern::new(policy.object).matches(&self.project.name)
        })
    }

    fn by_policy(&self, deed: &str, permits_it: impl Fn(&Policy) -> bool) -> Option<Finding> {
        let policies = Policy::all(&self.project.policies, false).chain(Policy::all(&self.argocd.policies, true));
        let found = some_of(policies.filter(permits_it).map(|policy| {
            format!("{:?} from {}", policy.line, if policy.is_central { "argocd-rbac-cm" } else { "its roles" })
        }));
        (!found.is_empty()).then(|| self.problem(deed, &format!("Remove the policy {found}.")))
    }
}

/// A line of Argo CD's own RBAC that allows something.
struct Policy<'a> {
    line: &'a str,
    /// Whether it is from `argocd-rbac-cm`, where one for all projects is an administrator's.
    is_central: bool,
    resource: &'a str,
    action: &'a str,
    object: &'a str,
}

impl<'a> Policy<'a> {
    fn all(text: &'a str, is_central: bool) -> impl Iterator<Item = Self> {
        text.lines().map(str::trim).filter_map(move |line| {
            let fields: Vec<_> = line.split(',').map(|field| field.trim().trim_matches('"')).collect();
            let ["p", _, resource, action, object, "allow"] = *fields else { return None };
            Some(Self { line, is_central, resource, action, object })
        })
    }

    fn allows(&self, action: &str, resource: &str) -> bool {
        Pattern::new(self.resource).matches(resource) && Pattern::new(self.action).matches(action)
    }
}

/// The cluster of a team that is yet to come, on the same proxy.
fn newcomer_beside(target: &Target) -> Target {
    let root = ["/as/", "/t/"].iter().find_map(|prefix| Some((target.server.split_once(prefix)?.0, prefix)));
    let server = root.map_or_else(|| format!("{}/t/0", target.server), |(root, prefix)| format!("{root}{prefix}0/0"));
    Target::new("0", &server)
}
