//! Rules with the verb `tenantmux:view` that grant nothing, or that the proxy cannot serve.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    finding::{Finding, some_of},
    rights::{cured_by_grant, to_cache},
    survey::Survey,
};
use crate::rbac::{Criteria, Criterion, VIEW_VERB};

pub async fn unusable(survey: &Survey) -> anyhow::Result<Vec<Finding>> {
    Ok(void(survey).into_iter().chain(unreadable(survey).await?).collect())
}

fn void(survey: &Survey) -> Vec<Finding> {
    let (mut faults, mut roles) = (BTreeSet::new(), BTreeSet::new());
    for (role, name, resources) in survey.rbac.index.all_views() {
        let has_volumes = resources.contains("persistentvolumes") || resources.contains("*");
        match (role.strip_prefix('/'), Criterion::parse(name)) {
            (None, _) => drop(roles.insert(role)),
            (Some(role), Err(why)) => drop(faults.insert((role, name, why))),
            (Some(role), Ok(Criterion::Claimed)) if !has_volumes => {
                faults.insert((role, name, "it is only for persistentvolumes".to_owned()));
            }
            (Some(_), Ok(_)) => {}
        }
    }
    let problems = faults.into_iter().map(|(role, name, why)| {
        Finding::problem(
            format!("The view {name:?} of the ClusterRole {role} grants nothing, because {why}."),
            "Correct the rule's resourceNames. Each is `labels:` and a selector as for kubectl -l, or for \
             persistentvolumes `claimed`.",
        )
    });
    // Tenants write Roles, and should not be able to fail the run with one.
    let note = (!roles.is_empty()).then(|| {
        Finding::note(
            format!("The verb {VIEW_VERB} grants nothing in these Roles: {}.", some_of(roles)),
            "Grant a view with a ClusterRole and a ClusterRoleBinding.",
        )
    });
    problems.chain(note).collect()
}

async fn unreadable(survey: &Survey) -> anyhow::Result<Option<Finding>> {
    let (mut viewers, mut needs) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
    for kind in survey.types.iter().filter(|kind| !kind.namespaced) {
        for caller in &survey.callers {
            if !Criteria::granted(&survey.rbac.index, &caller.identity, &kind.key, None).is_empty() {
                viewers.entry(&kind.key).or_default().push(&caller.name);
                needs.insert((&kind.key, kind.watchable));
            }
        }
    }
    let needs = needs.into_iter().flat_map(|(kind, watchable)| {
        to_cache(kind.clone()).into_iter().filter(move |right| watchable || right.verb == "list")
    });
    let lacking = survey.lacking(&survey.install.identity, needs.collect()).await?;
    let types: BTreeSet<_> = lacking.iter().map(|right| &right.kind).collect();
    let callers: BTreeSet<_> = types.iter().flat_map(|kind| &viewers[kind]).collect();
    let message =
        format!("The proxy may not read {}, so it cannot serve the views of {}.", some_of(&types), some_of(callers));
    let cure = "Let the proxy read them, in the chart with rbac.extraCachedTypes.";
    Ok((!lacking.is_empty()).then(|| cured_by_grant(survey, message, cure, &lacking)))
}
