//! Who is known to use the proxy. Anybody may, but the rights of those who never do would raise false alarms.

use std::collections::{BTreeMap, BTreeSet};

use super::{anchor::Anchor, argocd::Instance, install::Install};
use crate::{
    api::{Identity, split_service_account},
    config::{NamespacePatterns, account_in_pattern},
};

/// Stands for any member of a group.
const MEMBER: &str = "tenantmux:member";
/// Its accounts are the cluster's own, though an entry for all accounts matches them.
const SYSTEM_NAMESPACE: &str = "kube-system";

pub struct Caller {
    pub identity: Identity,
    /// Such as `team-a/argocd`, `user "alice"` or `group "ops"`.
    pub name: String,
    /// The name of its entry in the config, with the entry's `namespaces` as they are for this caller.
    pub narrowing: Option<(String, NamespacePatterns)>,
}

impl Caller {
    pub fn is_group(&self) -> bool {
        self.identity.user() == MEMBER
    }
}

/// Whom the config matches, the accounts that have a token of `tenantmux kubeconfig`, and those that Argo CD acts as.
pub fn known(install: &Install, accounts: &BTreeSet<String>, anchors: &[Anchor], argocd: &[Instance]) -> Vec<Caller> {
    let config = &install.config;
    let members = || config.tenants.iter().map(|entry| &entry.members);
    let has_entry = |user: &&String| {
        Identity::of_user(user).is_ok_and(|account| {
            account.service_account_namespace() != Some(SYSTEM_NAMESPACE)
                && config.tenant_of(user, account.groups()).is_some()
        })
    };
    let of_argocd = argocd.iter().flat_map(|argocd| &argocd.clusters).filter_map(|it| it.user.as_ref());
    let users = members().flat_map(|members| &members.users).filter(|user| account_in_pattern(user).is_none());
    let users = users
        .chain(accounts.iter().filter(has_entry))
        .chain(anchors.iter().map(|anchor| &anchor.user))
        .chain(of_argocd)
        .filter(|user| split_service_account(user).is_none() || accounts.contains(*user))
        .filter(|user| *user != install.identity.user());
    let groups = members().flat_map(|members| &members.groups).filter(|it| !it.starts_with("system:serviceaccount"));

    let users = users.collect::<BTreeSet<_>>().into_iter().map(|user| (Identity::of_user(user), name_of(user)));
    let groups = groups.collect::<BTreeSet<_>>().into_iter().map(|group| {
        (Identity::new(MEMBER.to_owned(), None, vec![group.clone()], BTreeMap::new()), format!("group {group:?}"))
    });
    let callers = users.chain(groups).filter_map(|(identity, name)| {
        let identity = identity.ok()?;
        let entry = config.tenant_of(identity.user(), identity.groups()).map(|entry| entry.name.clone());
        Some(Caller { narrowing: entry.zip(config.narrowing(&identity)), identity, name })
    });
    callers.collect()
}

pub fn name_of(user: &str) -> String {
    split_service_account(user).map_or_else(|| format!("user {user:?}"), |(home, name)| format!("{home}/{name}"))
}
