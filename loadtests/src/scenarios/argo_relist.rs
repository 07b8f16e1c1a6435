//! Argo CD lists every type again, for each of its teams.

use anyhow::{Context, Result, ensure};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use serde_json::{Value, json};
use testbed::Client;

use crate::lab::Lab;
use crate::objects::{SECRETS, count_config_maps};
use crate::pacing::bulk;
use crate::report::{Figure, Target};
use crate::side::JSON;
use crate::tenants::RBAC;

/// Argo CD's own limit.
const CONCURRENT_LISTS: usize = 50;
/// Each namespace's.
const CONFIG_MAPS: usize = 10;

/// A type that can be listed and watched.
struct Listable {
    /// Such as `/apis/apps/v1`.
    prefix: String,
    resource: String,
    is_namespaced: bool,
}

impl Listable {
    fn path(&self, namespace: Option<&str>) -> String {
        let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        format!("{}{scope}/{}", self.prefix, self.resource)
    }
}

pub async fn run(lab: &Lab<'_>) -> Result<()> {
    let (count, each) = lab.size((20, 10), (1, 2));
    let mut types = discover(&lab.admin).await?;
    types.retain(|it| lab.is_full() || ["configmaps", "nodes"].contains(&&*it.resource));
    let namespaced: Vec<_> = types.iter().filter(|it| it.is_namespaced).collect();
    let tenants = lab.tenants(count).await?;
    let everything = json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]}]});
    lab.admin.patch(&format!("{RBAC}/clusterroles/{}", lab.id), &everything).json().await?;
    let further = bulk("creating namespaces", count * (each - 1), async |index| {
        let namespace = lab.namespace().await?;
        lab.grant(&tenants[index / (each - 1)], &namespace).await.map(|()| namespace)
    });
    let further = further.await?;
    let shares: Vec<Vec<&str>> = tenants
        .iter()
        .zip(further.chunks(each - 1))
        .map(|(tenant, further)| further.iter().chain([&tenant.namespace]).map(String::as_str).collect())
        .collect();
    lab.fill(&shares.concat(), CONFIG_MAPS).await?;
    lab.describe(format!(
        "{count} teams of {each} namespaces take turns to list all {} types, each after a write. Directly, that is the {} \
         namespaced types in each namespace. A namespace holds {CONFIG_MAPS} ConfigMaps and a RoleBinding.",
        types.len(),
        namespaced.len(),
    ));
    lab.unreadable.set("empty");
    let elsewhere = lab.namespace().await?;

    lab.compare(async |side| {
        // Argo CD's watches keep every type cached.
        let cached = namespaced.iter().map(|it| it.path(Some(&tenants[0].namespace)));
        side.warm_collections(JSON, &tenants[0], cached).await?;
        let clients: Vec<_> = tenants.iter().map(|tenant| side.client(tenant)).collect();
        let relist_all = async || {
            for (client, share) in clients.iter().zip(&shares) {
                lab.create(&SECRETS.path(&elsewhere), &SECRETS.minimal()?).await?;
                let paths = if side.is_proxy() {
                    types.iter().map(|it| it.path(None)).collect()
                } else {
                    namespaced.iter().flat_map(|it| share.iter().map(|namespace| it.path(Some(namespace)))).collect()
                };
                let found = count_in(client, paths).await?;
                ensure!(found == each * CONFIG_MAPS, "a team got {found} ConfigMaps");
            }
            Ok(())
        };
        // The first round also pays for logins.
        relist_all().await?;
        let before = side.quiet_mark().await?;
        relist_all().await?;
        let cpu = side.mark().await?.cpu_since(&before);
        let figure = Figure::new("CPU for one team's relist", "ms").target(Target::ApiServerTimesLess(5.0));
        side.record_cost(&figure, cpu / count * 1e3);
        Ok(())
    })
    .await
}

async fn count_in(client: &Client, paths: Vec<String>) -> Result<usize> {
    let list = async |path: String| client.get(&format!("{path}?limit=500")).send().await?.ok();
    let replies = stream::iter(paths).map(list).buffer_unordered(CONCURRENT_LISTS);
    replies.try_fold(0, async |sum, reply| Ok(sum + count_config_maps(&reply.body))).await
}

/// Each in its group's preferred version.
async fn discover(admin: &Client) -> Result<Vec<Listable>> {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let mut prefixes = vec!["/api/v1".to_owned()];
    for group in items(&admin.get("/apis").json().await?["groups"]) {
        prefixes.push(format!("/apis/{}", group["preferredVersion"]["groupVersion"].as_str().context("no version")?));
    }
    let mut types = Vec::new();
    for prefix in prefixes {
        for resource in items(&admin.get(&prefix).json().await?["resources"]) {
            if ["list", "watch"].iter().all(|verb| items(&resource["verbs"]).contains(&json!(verb))) {
                let name = resource["name"].as_str().context("no name")?.to_owned();
                types.push(Listable {
                    prefix: prefix.clone(),
                    resource: name,
                    is_namespaced: resource["namespaced"] == true,
                });
            }
        }
    }
    Ok(types)
}
