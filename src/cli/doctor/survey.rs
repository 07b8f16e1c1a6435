//! What the checks look at, read once.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{
    anchor::Anchor,
    argocd::Instance,
    callers::{self, Caller},
    cluster::{Cluster, Metadata, core},
    command::RBAC,
    install::Install,
};
use crate::{
    access::{ACCESS_REVIEWS, rbac_is_alone, review_of},
    api::{Attributes, Identity, TypeKey, service_account_user},
    cli::{client, discovery::ServedType},
    rbac::{Entry, Index, entries_of},
};

const REVIEWS_AT_ONCE: usize = 8;

pub struct Survey {
    pub cluster: Cluster,
    pub install: Install,
    pub rbac: Rbac,
    pub rbac_is_alone: bool,
    pub types: Vec<ServedType>,
    pub namespaces: Vec<String>,
    /// Each ServiceAccount's user name.
    pub accounts: BTreeSet<String>,
    pub anchors: Vec<Anchor>,
    pub argocd: Vec<Instance>,
    pub callers: Vec<Caller>,
}

#[derive(Default)]
pub struct Rbac {
    pub index: Index,
    /// Every subject of a binding: whether it is a group, and its name.
    pub subjects: HashSet<(bool, Arc<str>)>,
    /// The ClusterRoles whose rules a controller writes.
    pub aggregated_roles: HashSet<String>,
    /// What `authorization.maxEntriesPerNamespace` limits, by namespace.
    pub entries: BTreeMap<String, usize>,
}

impl Survey {
    pub async fn take(cluster: Cluster, install: Install, reads_secrets: bool) -> anyhow::Result<Self> {
        // First, since its failure tells best what is wrong with a kubeconfig.
        let rbac = Rbac::read(&cluster).await?;
        let (namespaces, accounts) = (core("namespaces"), core("serviceaccounts"));
        let (rbac_is_alone, types, namespaces, accounts) = tokio::try_join!(
            rbac_is_alone(|path, review| cluster.review(path, review)),
            cluster.types(),
            cluster.list_metadata(&namespaces, "", ""),
            cluster.list_metadata(&accounts, "", ""),
        )?;
        let (mut anchors, mut argocd) = (Vec::new(), Vec::new());
        if reads_secrets {
            let advice = "for stored-tokens and argocd-projects, which --skip can leave out";
            anchors = Anchor::all(&cluster).await.context(advice)?;
            argocd = Instance::all(&cluster, &types, &anchors).await.context(advice)?;
        }
        let accounts = accounts.iter().map(|it| service_account_user(&it.namespace, &it.name)).collect();
        Ok(Self {
            namespaces: namespaces.into_iter().map(|namespace| namespace.name).collect(),
            callers: callers::known(&install, &accounts, &anchors, &argocd),
            accounts,
            cluster,
            install,
            rbac,
            rbac_is_alone,
            types,
            anchors,
            argocd,
        })
    }

    /// The accounts of one namespace, by their user names.
    pub fn accounts_in(&self, namespace: &str) -> impl Iterator<Item = &String> {
        let prefix = service_account_user(namespace, "");
        self.accounts.range(prefix.clone()..).take_while(move |user| user.starts_with(&prefix))
    }

    /// Those of `rights` that `identity` lacks. As in the proxy, the server is asked where RBAC's "no" may not be the last word.
    pub async fn lacking(&self, identity: &Identity, rights: Vec<Attributes>) -> anyhow::Result<Vec<Attributes>> {
        let doubtful = rights.into_iter().filter(|right| !self.rbac.index.allows(identity, right));
        let verdicts = stream::iter(doubtful).map(async |right| {
            let is_allowed = (right.path().is_some() || !self.rbac_is_alone)
                && self.cluster.review(ACCESS_REVIEWS, review_of(identity, &right, &[])).await?["allowed"] == true;
            anyhow::Ok((!is_allowed).then_some(right))
        });
        Ok(verdicts.buffered(REVIEWS_AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }
}

impl Rbac {
    async fn read(cluster: &Cluster) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Head {
            metadata: Metadata,
            aggregation_rule: Option<IgnoredAny>,
        }
        let mut rbac = Self::default();
        for resource in ["roles", "clusterroles", "rolebindings", "clusterrolebindings"] {
            for object in cluster.list::<Box<RawValue>>(&TypeKey::new(RBAC, "v1", resource), "", "").await? {
                let json = object.get().as_bytes();
                let Head { metadata: Metadata { namespace, name, .. }, aggregation_rule } = client::parse(json)?;
                let entry = Entry::parse(resource.ends_with("roles"), &namespace, &name, json)
                    .with_context(|| format!("reading {resource} {name:?}"))?;
                if let Entry::Binding(Some((_, subjects))) = &entry {
                    rbac.subjects.extend(subjects.iter().map(|subject| (subject.is_group, subject.name.clone())));
                }
                rbac.index.apply(&namespace, &name, entry);
                rbac.aggregated_roles.extend(aggregation_rule.map(|_| name));
                if !namespace.is_empty() {
                    *rbac.entries.entry(namespace).or_default() += entries_of(json);
                }
            }
        }
        Ok(rbac)
    }
}
