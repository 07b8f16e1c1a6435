//! Argo CD projects that can act as another team. To the proxy they are all Argo CD, so only Argo CD keeps them apart.

mod instance;
mod project;

use std::collections::BTreeSet;

use serde_json::json;

pub use self::instance::Instance;
use self::{
    instance::Registration,
    project::{Pattern, Project, TEAMS, Target},
};
use super::{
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
            findings.extend([case.uses_others(), case.deploys_to_argocd(), case.registers()].into_iter().flatten());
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
                self.survey.rbac.index.rules_for(&identity, &write).next().is_some()
            })
        })
    }

    /// A cluster of the project's own can have any URL, and a plugin that reads the token of Argo CD's pod.
    fn registers(&self) -> Option<Finding> {
        let of_roles = registering(&self.project.policies, "").map(|line| format!("{line:?} from its roles"));
        // There, a policy for all projects is an administrator's.
        let prefix = format!("{}/", self.project.name);
        let central = registering(&self.argocd.policies, &prefix).map(|line| format!("{line:?} from argocd-rbac-cm"));
        let found = some_of(of_roles.chain(central));
        let deed = "lets its members create or update clusters, and so register another team's";
        (!found.is_empty()).then(|| self.problem(deed, &format!("Remove the policy {found}.")))
    }
}

/// The lines of `policies` that allow writing clusters whose object starts with `prefix`.
fn registering<'a>(policies: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    policies.lines().map(str::trim).filter(move |line| {
        let fields: Vec<_> = line.split(',').map(|field| field.trim().trim_matches('"')).collect();
        let ["p", _, resource, action, object, "allow"] = *fields else { return false };
        object.starts_with(prefix)
            && Pattern::new(resource).matches("clusters")
            && ["create", "update"].iter().any(|wanted| Pattern::new(action).matches(wanted))
    })
}

/// The cluster of a team that is yet to come, on the same proxy.
fn newcomer_beside(target: &Target) -> Target {
    let root = ["/as/", "/t/"].iter().find_map(|prefix| Some((target.server.split_once(prefix)?.0, prefix)));
    let server = root.map_or_else(|| format!("{}/t/0", target.server), |(root, prefix)| format!("{root}{prefix}0/0"));
    Target::new("0", &server)
}
