//! An Argo CD, as its namespace shows it: projects, clusters and settings.

use std::collections::BTreeMap;

use http::Uri;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube_client::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use super::project::{Destination, Project, Spec, Target};
use crate::{
    api::{Account, split_service_account, strip_prefixes},
    authn::AccountToken,
    cli::{
        discovery::ServedType,
        doctor::{
            anchor::Anchor,
            cluster::{Cluster, Data, Object, Secret, core},
        },
    },
};

const CLUSTER_LABEL: &str = "argocd.argoproj.io/secret-type=cluster";
const IN_CLUSTER: &str = "https://kubernetes.default.svc";
const POD_TOKEN: &str = "serviceaccount/token";

pub struct Instance {
    pub namespace: String,
    /// Those that it reaches through a proxy.
    pub clusters: Vec<Registration>,
    /// Its own cluster, which it reaches with its own rights, unless that is turned off.
    pub in_cluster: Option<Target>,
    pub projects: Vec<Project>,
    /// The text of the policies in `argocd-rbac-cm`.
    pub policies: String,
    pub has_unreadable_globals: bool,
    /// Whether projects' `destinationServiceAccounts` are in force.
    syncs_impersonate: bool,
}

/// A cluster Secret whose server is a proxy.
pub struct Registration {
    pub secret: String,
    pub target: Target,
    /// The ServiceAccount that Argo CD acts as there, if that can be told.
    pub user: Option<String>,
    /// Whether the URL names that account.
    pub impersonates: bool,
    /// Whether the URL is that of a Service, and so of this cluster.
    pub is_service: bool,
    pub token: Option<AccountToken>,
    uses_pod_token: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GlobalProject {
    project_name: String,
    #[serde(default)]
    label_selector: LabelSelector,
}

impl Instance {
    /// Only a namespace with projects counts, since any tenant can label a Secret.
    pub async fn all(cluster: &Cluster, types: &[ServedType], anchors: &[Anchor]) -> anyhow::Result<Vec<Self>> {
        let Some(kind) = types.iter().find(|kind| kind.key.is("argoproj.io", "appprojects")) else { return Ok(vec![]) };
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for project in cluster.list::<Object<Spec>>(&kind.key, "", "").await? {
            by_namespace.entry(project.metadata.namespace.clone()).or_default().push(project);
        }
        let mut instances = Vec::new();
        for (namespace, projects) in by_namespace {
            let secrets: Vec<Secret> = cluster.list(&core("secrets"), &namespace, CLUSTER_LABEL).await?;
            let clusters: Vec<_> = secrets.iter().filter_map(|secret| Registration::of(secret, anchors)).collect();
            if !clusters.is_empty() {
                instances.push(Self::read(cluster, namespace, &projects, &secrets, clusters).await?);
            }
        }
        Ok(instances)
    }

    async fn read(
        cluster: &Cluster,
        namespace: String,
        projects: &[Object<Spec>],
        secrets: &[Secret],
        clusters: Vec<Registration>,
    ) -> anyhow::Result<Self> {
        let config_map = async |name| {
            let map: Option<Data<String>> = cluster.get(&core("configmaps"), &namespace, name).await?;
            anyhow::Ok(map.map(|map| map.data).unwrap_or_default())
        };
        let (settings, rbac) = (config_map("argocd-cm").await?, config_map("argocd-rbac-cm").await?);
        let globals = global_projects(settings.get("globalProjects").map_or("", String::as_str));
        let targets: Vec<_> = secrets.iter().map(target_of).collect();
        let inherited_by = |heir: &Object<Spec>| -> Vec<Destination> {
            let names = globals.iter().flatten().filter(|(_, selector)| selector.matches(&heir.metadata.labels));
            let donors = names.filter_map(|(name, _)| projects.iter().find(|it| it.metadata.name == *name));
            donors.flat_map(|donor| donor.spec.destinations.clone()).collect()
        };
        let in_cluster = targets.iter().find(|target| target.server == IN_CLUSTER).cloned();
        let in_cluster = in_cluster.unwrap_or_else(|| Target::new("in-cluster", IN_CLUSTER));
        let policies =
            rbac.into_iter().filter(|(key, _)| key.starts_with("policy.") && key.rsplit('.').next() == Some("csv"));
        Ok(Self {
            in_cluster: settings.get("cluster.inClusterEnabled").is_none_or(|it| it != "false").then_some(in_cluster),
            projects: projects.iter().map(|project| Project::new(project, inherited_by(project), &targets)).collect(),
            policies: policies.map(|(_, text)| text + "\n").collect(),
            has_unreadable_globals: globals.is_err(),
            syncs_impersonate: settings.get("application.sync.impersonation.enabled").is_some_and(|it| it == "true"),
            namespace,
            clusters,
        })
    }

    /// Whether a sync to `cluster` can send `user` as its `Impersonate-User`.
    pub fn syncs_as(&self, cluster: &Registration, user: &str) -> bool {
        let account = split_service_account(user).filter(|_| self.syncs_impersonate);
        account.is_some_and(|account| self.projects.iter().any(|project| project.syncs_as(&cluster.target, account)))
    }
}

fn global_projects(yaml: &str) -> anyhow::Result<Vec<(String, Selector)>> {
    let listed: Option<Vec<GlobalProject>> = if yaml.trim().is_empty() { None } else { serde_saphyr::from_str(yaml)? };
    listed.into_iter().flatten().map(|global| Ok((global.project_name, global.label_selector.try_into()?))).collect()
}

fn target_of(secret: &Secret) -> Target {
    let namespaces = secret.text("namespaces");
    Target {
        project: secret.text("project"),
        namespaces: namespaces.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned).collect(),
        ..Target::new(&secret.text("name"), secret.text("server").trim_end_matches('/'))
    }
}

impl Registration {
    /// A proxy shows by a prefix in the URL, or by a token of `tenantmux kubeconfig`.
    fn of(secret: &Secret, anchors: &[Anchor]) -> Option<Self> {
        let target = target_of(secret);
        let url: Uri = target.server.parse().ok()?;
        let (account, rest) = strip_prefixes(url.path());
        let account = account.ok()?.map(Account::user);
        let config: Value = serde_json::from_str(&secret.text("config")).unwrap_or_default();
        let token = config["bearerToken"].as_str().map(str::trim).and_then(AccountToken::peek);
        let is_anchored = token.as_ref().is_some_and(|token| anchors.iter().any(|anchor| anchor.binds(token)));
        (rest != url.path() || is_anchored).then(|| Self {
            secret: secret.metadata.name.clone(),
            impersonates: account.is_some(),
            user: account.or_else(|| Some(token.as_ref()?.user.clone())),
            is_service: url.host().is_some_and(|host| host.split('.').nth(2) == Some("svc")),
            uses_pod_token: config["execProviderConfig"].to_string().contains(POD_TOKEN),
            target,
            token,
        })
    }

    /// The user whose credential Argo CD's controller sends, if that can be told. `accounts` are those of its namespace.
    pub fn login<'a>(&'a self, mut accounts: impl Iterator<Item = &'a String>) -> Option<String> {
        let of_pod = || accounts.find(|user| user.ends_with("application-controller") && self.uses_pod_token);
        self.token.as_ref().map(|token| &token.user).or_else(of_pod).cloned()
    }

    /// The namespace of its account, else the name of its Secret.
    pub fn team(&self) -> &str {
        self.user.as_deref().and_then(split_service_account).map_or(&self.secret, |(namespace, _)| namespace)
    }
}
