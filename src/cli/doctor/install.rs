//! Finding the proxy's account and config: from flags, else from its Deployment.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use super::{
    cluster::{Cluster, Data, Metadata, Object, Reference, core},
    finding::some_of,
};
use crate::{
    api::{Identity, TypeKey, service_account_user},
    config::Config,
};

const PROGRAM: &str = "tenantmux";
/// The label of the account in `deploy/rbac.yaml`.
const ACCOUNT_LABEL: &str = "app.kubernetes.io/name=tenantmux";

#[derive(clap::Args)]
pub struct Hints {
    /// The proxy's namespace, if the cluster has several proxies
    #[arg(short, long, value_name = "NS")]
    namespace: Option<String>,
    /// The proxy's Deployment, if its namespace has several
    #[arg(long, value_name = "NAME")]
    deployment: Option<String>,
    /// The proxy's config file [default: the one that its Deployment mounts]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Who the proxy is to the API server [default: its ServiceAccount]
    #[arg(long, value_name = "USER")]
    proxy_user: Option<String>,
    /// A group of that user; can be repeated
    #[arg(long, value_name = "GROUP", requires = "proxy_user")]
    proxy_group: Vec<String>,
}

pub struct Install {
    pub identity: Identity,
    /// Whether a flag named that identity.
    pub is_named: bool,
    pub config: Config,
    pub config_origin: String,
}

#[derive(Default, Deserialize)]
struct DeploymentSpec {
    template: Template,
}

#[derive(Default, Deserialize)]
struct Template {
    spec: Pod,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pod {
    service_account_name: Option<String>,
    containers: Vec<Container>,
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    image: String,
    command: Vec<String>,
    args: Vec<String>,
    env: Vec<Reference>,
    volume_mounts: Vec<Mount>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    name: String,
    #[serde(rename = "mountPath")]
    path: PathBuf,
    sub_path: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    config_map: Option<ConfigMapSource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigMapSource {
    name: String,
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    key: String,
    path: PathBuf,
}

/// A Deployment that runs `tenantmux serve`.
struct Proxy {
    metadata: Metadata,
    pod: Pod,
    container: Container,
}

impl Install {
    pub async fn find(cluster: &Cluster, hints: &Hints) -> anyhow::Result<Self> {
        let from_file = hints.config.as_ref().map(|path| anyhow::Ok((Config::load(path)?, path.display().to_string())));
        let from_file = from_file.transpose()?;
        let is_all_given = from_file.is_some() && hints.proxy_user.is_some();
        let proxy = if is_all_given { None } else { Proxy::find(cluster, hints).await? };
        let (config, config_origin) = match (from_file, &proxy) {
            (Some(given), _) => given,
            (None, Some(proxy)) => proxy.config(cluster).await?,
            (None, None) => bail!(
                "found no Deployment{} that runs `tenantmux serve`; for a proxy outside the cluster, pass its --config, \
                 or a file that holds {{}} if it has none",
                hints.namespace.as_ref().map(|name| format!(" in the namespace {name:?}")).unwrap_or_default()
            ),
        };
        let user = match (&hints.proxy_user, &proxy) {
            (Some(user), _) => user.clone(),
            (None, Some(proxy)) => proxy.user()?,
            (None, None) => labelled_account(cluster, hints).await?,
        };
        let groups = [Identity::of_user(&user)?.groups(), &hints.proxy_group].concat();
        let identity = Identity::new(user, None, groups, BTreeMap::new())?;
        Ok(Self { identity, is_named: hints.proxy_user.is_some(), config, config_origin })
    }
}

async fn labelled_account(cluster: &Cluster, hints: &Hints) -> anyhow::Result<String> {
    let namespace = hints.namespace.as_deref().unwrap_or_default();
    match &*cluster.list_metadata(&core("serviceaccounts"), namespace, ACCOUNT_LABEL).await? {
        [only] => Ok(service_account_user(&only.namespace, &only.name)),
        all => bail!("{} ServiceAccounts have the label {ACCOUNT_LABEL}; pass --proxy-user", all.len()),
    }
}

impl Proxy {
    /// A tenant can run a lookalike, so of several none is preferred.
    async fn find(cluster: &Cluster, hints: &Hints) -> anyhow::Result<Option<Self>> {
        let namespace = hints.namespace.as_deref().unwrap_or_default();
        let all = cluster.list(&TypeKey::new("apps", "v1", "deployments"), namespace, "").await?;
        let is_named = |proxy: &Self| hints.deployment.as_ref().is_none_or(|name| *name == proxy.metadata.name);
        let mut found: Vec<_> = all.into_iter().filter_map(Self::of).filter(is_named).collect();
        let names = some_of(found.iter().map(Self::name));
        ensure!(
            found.len() < 2,
            "several Deployments run a proxy ({names}); choose one with --namespace or --deployment"
        );
        if let Some(name) = hints.deployment.as_ref().filter(|_| found.is_empty()) {
            bail!("found no Deployment {name:?} that runs `tenantmux serve`");
        }
        Ok(found.pop())
    }

    fn of(Object { metadata, spec }: Object<DeploymentSpec>) -> Option<Self> {
        let mut pod = spec.template.spec;
        let container = std::mem::take(&mut pod.containers).into_iter().find(|container| {
            let repository = container.image.rsplit('/').next().and_then(|name| name.split([':', '@']).next());
            (container.name == PROGRAM || repository == Some(PROGRAM)) && container.words().any(|word| word == "serve")
        })?;
        Some(Self { metadata, pod, container })
    }

    fn name(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    fn user(&self) -> anyhow::Result<String> {
        ensure!(
            self.container.flag("--kubeconfig").is_none()
                && self.container.env.iter().all(|it| it.name != "KUBECONFIG"),
            "the Deployment {} gives the proxy a kubeconfig; pass that one's user as --proxy-user",
            self.name()
        );
        let account = self.pod.service_account_name.as_deref().unwrap_or("default");
        Ok(service_account_user(&self.metadata.namespace, account))
    }

    async fn config(&self, cluster: &Cluster) -> anyhow::Result<(Config, String)> {
        let Some(path) = self.container.flag("--config") else {
            return Ok((Config::default(), format!("the defaults, as the Deployment {} names no file", self.name())));
        };
        let (name, key) = self.source_of(Path::new(path)).with_context(|| {
            format!("the Deployment {} has its config {path:?} from no ConfigMap; pass a copy as --config", self.name())
        })?;
        let origin = format!("ConfigMap {}/{}", self.metadata.namespace, name.escape_debug());
        let map: Option<Data<String>> = cluster.get(&core("configmaps"), &self.metadata.namespace, name).await?;
        let text = map.and_then(|mut map| map.data.remove(&key));
        let text = text.with_context(|| format!("the {origin} or its key {key:?} is missing"))?;
        let config = Config::parse(text.as_bytes())
            .with_context(|| format!("the proxy refuses the config in the {origin}, and a new pod would not start"))?;
        Ok((config, origin))
    }

    /// The ConfigMap and the key that are mounted at `path`.
    fn source_of(&self, path: &Path) -> Option<(&str, String)> {
        let mounts = self.container.volume_mounts.iter().filter(|mount| path.starts_with(&mount.path));
        let mount = mounts.max_by_key(|mount| mount.path.components().count())?;
        let file: PathBuf = mount.sub_path.iter().chain(path.strip_prefix(&mount.path).ok()?).collect();
        let source = self.pod.volumes.iter().find(|volume| volume.name == mount.name)?.config_map.as_ref()?;
        let renamed = source.items.iter().find(|item| item.path == file);
        Some((&source.name, renamed.map_or(file.to_str()?, |item| &item.key).to_owned()))
    }
}

impl Container {
    fn words(&self) -> impl Iterator<Item = &str> {
        self.command.iter().chain(&self.args).map(String::as_str)
    }

    fn flag(&self, name: &str) -> Option<&str> {
        let joined = self.words().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        joined.or_else(|| self.words().skip_while(|word| *word != name).nth(1))
    }
}
