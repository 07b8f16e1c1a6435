//! Rights that the proxy needs, and that Argo CD needs to act as a team.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use http::{HeaderMap, Method};

use super::{
    argocd::{Instance, Registration},
    callers::{Caller, name_of},
    cluster::core,
    command::{Kubectl, RBAC, resource_of},
    finding::{Finding, some_of},
    install::Install,
    survey::Survey,
};
use crate::{
    api::{Attributes, Identity, TypeKey, impersonation},
    config::Forwarding,
};

const AUTHENTICATION: &str = "authentication.k8s.io";
const AUTHORIZATION: &str = "authorization.k8s.io";
const PATHS: [&str; 6] = ["/readyz", "/api", "/api/*", "/apis", "/apis/*", "/openid/v1/jwks"];
/// The extras that a ServiceAccount's token brings, after `authentication.kubernetes.io/`.
const TOKEN_EXTRAS: [&str; 5] = ["credential-id", "node-name", "node-uid", "pod-name", "pod-uid"];

pub async fn missing(survey: &Survey) -> anyhow::Result<Vec<Finding>> {
    let (proxy, config) = (&survey.install.identity, &survey.install.config);
    let mut findings = Vec::new();
    if proxy.service_account_namespace().is_some() && !survey.accounts.contains(proxy.user()) {
        let message = format!("The proxy's ServiceAccount {} does not exist.", name_of(proxy.user()));
        findings.push(Finding::problem(message, "Create it, or name the right one with --proxy-user."));
    }
    let warm = config.warm_types().into_iter().map(|(group, resource)| TypeKey::new(&group, "v1", &resource));
    let impersonations = if config.forwarding == Forwarding::Impersonate { to_forward(survey)? } else { Vec::new() };
    for (rights, purpose, cure) in [
        (to_run(), "to log callers in and work out their shares", "Grant it. The chart does, with rbac.create."),
        (
            warm.flat_map(to_cache).collect(),
            "for the types with `cache: warm`",
            "Grant it, in the chart with rbac.extraCachedTypes, or take the type out of the config's `resources`.",
        ),
        (
            impersonations,
            "to forward its callers' requests",
            "Grant it, in the chart with rbac.impersonate, or set `forwarding: token` in the proxy's config.",
        ),
    ] {
        let lacking = survey.lacking(proxy, rights).await?;
        if !lacking.is_empty() {
            let message = format!("The proxy may not {}. It needs that {purpose}.", described(&lacking));
            findings.push(cured_by_grant(survey, message, cure, &lacking));
        }
    }
    findings.extend(of_argocd(survey).await?);
    Ok(findings)
}

/// A tenant can run a lookalike of the proxy, but cannot give it a cluster-wide right.
pub fn cured_by_grant(survey: &Survey, message: String, cure: &str, rights: &[Attributes]) -> Finding {
    let Install { identity, is_named, .. } = &survey.install;
    let of_a_proxy = Attributes::new("list", TypeKey::new(RBAC, "v1", "clusterrolebindings"));
    if *is_named || survey.rbac.index.allows(identity, &of_a_proxy) {
        return Finding::problem(message, cure).with(Kubectl::grant(identity.user(), rights));
    }
    let caution = format!("Make sure that {} is your proxy, and pass --proxy-user for a command.", identity.user());
    Finding::problem(message, format!("{cure} {caution}"))
}

pub fn to_cache(kind: TypeKey) -> [Attributes; 2] {
    [Attributes::new("list", kind.clone()), Attributes::new("watch", kind)]
}

fn to_run() -> Vec<Attributes> {
    let rbac = ["roles", "rolebindings", "clusterroles", "clusterrolebindings"].map(|it| TypeKey::new(RBAC, "v1", it));
    let calls = [
        ("create", AUTHENTICATION, "tokenreviews"),
        ("create", AUTHORIZATION, "subjectaccessreviews"),
        ("create", AUTHORIZATION, "selfsubjectrulesreviews"),
        ("get", "apiextensions.k8s.io", "customresourcedefinitions"),
        ("get", "apiregistration.k8s.io", "apiservices"),
    ];
    let calls = calls.map(|(verb, group, resource)| Attributes::new(verb, TypeKey::new(group, "v1", resource)));
    let paths = PATHS.map(|path| Attributes::of_request(&Method::GET, path, None));
    rbac.into_iter().chain([core("namespaces")]).flat_map(to_cache).chain(calls).chain(paths).collect()
}

fn to_forward(survey: &Survey) -> anyhow::Result<Vec<Attributes>> {
    let mut rights = Vec::new();
    for caller in &survey.callers {
        let needs = to_impersonate(&caller.identity)?.into_iter();
        rights.extend(needs.filter(|need| !(caller.is_group() && need.kind.resource == "users")));
    }
    // With no caller known, these at least show whether the proxy may impersonate at all.
    let is_account = |caller: &Caller| caller.identity.service_account_namespace().is_some();
    if survey.callers.is_empty() || survey.callers.iter().any(is_account) {
        let right = |resource| Attributes::new("impersonate", TypeKey::new(AUTHENTICATION, "v1", resource));
        let extra =
            |key| Attributes { subresource: format!("authentication.kubernetes.io/{key}"), ..right("userextras") };
        rights.extend(TOKEN_EXTRAS.map(extra).into_iter().chain([right("uids")]));
    }
    let mut seen = HashSet::new();
    rights.retain(|right| seen.insert(right.clone()));
    Ok(rights)
}

/// What the server asks of the headers that the proxy would send.
fn to_impersonate(identity: &Identity) -> anyhow::Result<Vec<Attributes>> {
    let mut headers = HeaderMap::new();
    impersonation::apply(identity, &mut headers)?;
    let asked = impersonation::requested(&headers).map_err(|status| anyhow::anyhow!(status.message))?;
    Ok(asked.map(|asked| asked.needs).unwrap_or_default())
}

/// A URL with `/as/` takes the right to impersonate, however the proxy forwards.
async fn of_argocd(survey: &Survey) -> anyhow::Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (argocd, cluster) in survey.argocd.iter().flat_map(|argocd| argocd.clusters.iter().map(move |it| (argocd, it)))
    {
        let Some(user) = cluster.user.as_ref().filter(|_| cluster.impersonates) else { continue };
        // Otherwise the URL may be that of another cluster's proxy.
        let is_here = cluster.is_service || survey.accounts.contains(user);
        let Some(holder) = cluster.login(survey.accounts_in(&argocd.namespace)).filter(|_| is_here) else { continue };
        let (secret, login) = (format!("{}/{}", argocd.namespace, cluster.secret), name_of(&holder));
        // No commands: a tenant that may create an AppProject can pose as an Argo CD, and would be handed the account.
        if !may_impersonate(survey, &holder, user).await? {
            let account = name_of(user);
            findings.push(Finding::problem(
                format!(
                    "Argo CD's cluster Secret {secret} acts as {account}, but {login} may not impersonate that account."
                ),
                "If that is your Argo CD, bind its accounts to a Role with `impersonate` on this one. If the team has \
                 left, delete its Applications and then the Secret.",
            ));
        }
        let refused = some_of(refused_second_hops(survey, (argocd, cluster), &holder, user).await?);
        if !refused.is_empty() {
            findings.push(Finding::problem(
                format!(
                    "Syncs through Argo CD's cluster Secret {secret} run as {refused}. With `forwarding: token` they \
                     get 403, since {login} may not impersonate those accounts itself."
                ),
                "If that is your Argo CD, bind its accounts to a Role with `impersonate` on those.",
            ));
        }
    }
    Ok(findings)
}

/// The accounts that a sync may be by way of `team`, but that the API server would not let the token's `holder` be.
async fn refused_second_hops(
    survey: &Survey,
    (argocd, cluster): (&Instance, &Registration),
    holder: &str,
    team: &str,
) -> anyhow::Result<Vec<String>> {
    let mut refused = Vec::new();
    if survey.install.config.forwarding == Forwarding::Token {
        for account in survey.accounts.iter().filter(|account| argocd.syncs_as(cluster, account)) {
            if may_impersonate(survey, team, account).await? && !may_impersonate(survey, holder, account).await? {
                refused.push(name_of(account));
            }
        }
    }
    Ok(refused)
}

async fn may_impersonate(survey: &Survey, holder: &str, user: &str) -> anyhow::Result<bool> {
    Ok(survey.lacking(&Identity::of_user(holder)?, to_impersonate(&Identity::of_user(user)?)?).await?.is_empty())
}

/// Such as `list pods, secrets; get /readyz`.
fn described(rights: &[Attributes]) -> String {
    let mut by_verb = BTreeMap::<_, BTreeSet<_>>::new();
    for right in rights {
        let object = match (right.path(), &*right.namespace, &*right.name) {
            (Some(path), ..) => path.to_owned(),
            (None, _, "") => resource_of(right),
            (None, "", name) => format!("{} {name:?}", right.kind.resource.trim_end_matches('s')),
            (None, namespace, name) => format!("{namespace}/{name}"),
        };
        by_verb.entry(right.verb).or_default().insert(object);
    }
    by_verb.into_iter().map(|(verb, objects)| format!("{verb} {}", some_of(objects))).collect::<Vec<_>>().join("; ")
}
