//! What cached objects weigh in the proxy.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use testbed::{ControlPlane, Reply, eventually};

use crate::lab::Lab;
use crate::objects::{CONFIG_MAPS, config_map, count_config_maps, object_name};
use crate::pacing::{bulk, millis_between};
use crate::report::{Figure, Target};
use crate::side::JSON;
use crate::usage::MIB;

pub async fn run(lab: &Lab<'_>, encoding: &str) -> Result<()> {
    let (namespaces, each) = lab.size((200, 1000), (2, 100));
    let cluster = lab.site.control_plane().context("this scenario needs the tool's own control plane")?;
    let tenants = lab.tenants(namespaces).await?;
    let dry_run = format!("{}?dryRun=All", CONFIG_MAPS.path(&tenants[0].namespace));
    let template = lab.admin.post(&dry_run, &config_map(0)).json().await?;
    let batches = each / BATCH;
    let store = async |n: usize| store(cluster, &template, &tenants[n / batches].namespace, n % batches * BATCH).await;
    bulk("storing batches of objects", namespaces * batches, store).await?;

    // Every namespace holds the same objects but for their identity, so one gives the size of all.
    let last = &tenants[namespaces - 1];
    // A batch has one revision, so a watch cache can answer from the middle of it.
    let served = eventually("a whole namespace", || async {
        let served = lab.admin.get(&CONFIG_MAPS.path(&last.namespace)).accept(encoding).send().await?.ok()?;
        let found = count_config_maps(&served.body);
        ensure!(found == each, "the list has {found} objects, not {each}");
        Ok(served)
    })
    .await?;
    let (objects, bytes) = (namespaces * each, (namespaces * served.body.len()) as f64);
    let name = if encoding == JSON { "JSON" } else { "protobuf" };
    lab.describe(format!("{objects} objects in {namespaces} namespaces, {:.0} MiB as {name}.", bytes / MIB));

    lab.proxy_only(async |side| {
        let before = side.quiet_mark().await?;
        side.warm_in(encoding, last, &[CONFIG_MAPS]).await?;
        let filled = side.mark().await?;
        let after = side.quiet_mark().await?;
        for tenant in [&tenants[0], last] {
            let (client, target) = (side.client(tenant), CONFIG_MAPS.cluster_wide_path() + "?resourceVersion=0");
            eventually("the tenant's objects", || async {
                let found = count_config_maps(&client.get(&target).accept(encoding).send().await?.ok()?.body);
                ensure!(found == each, "the list has {found} objects, not {each}");
                Ok(())
            })
            .await?;
        }

        let ratio = Figure::new(format!("Memory gained, over the {name} size"), "times").target(Target::AtMost(1.5));
        side.record(&ratio, (after.memory() - before.memory()).proxy / bytes);
        side.record_cost(&Figure::new("Memory", "MiB"), after.memory() * MIB.recip());
        side.record_cost(&Figure::new("Peak memory", "MiB"), after.peak_memory() * MIB.recip());
        side.record_cost(&Figure::new("CPU to fill the cache", "s"), filled.cpu_since(&before));
        side.record(&Figure::new("Time to fill the cache", "s"), millis_between(before.at, filled.at) / 1e3);
        Ok(())
    })
    .await
}

/// etcd takes at most 128 operations in a transaction.
const BATCH: usize = 100;

/// Writes a batch of objects straight into etcd, which is many times faster than creating them.
/// The API server reads JSON there as well as protobuf, and serves them like any others.
async fn store(cluster: &ControlPlane, template: &Value, namespace: &str, first: usize) -> Result<()> {
    let puts = (first..first + BATCH).map(|index| {
        let (mut object, name) = (template.clone(), object_name(index));
        object["data"] = config_map(index)["data"].take();
        object["metadata"]["name"] = name.as_str().into();
        object["metadata"]["namespace"] = namespace.into();
        object["metadata"]["uid"] = uuid::Uuid::new_v4().to_string().into();
        let key = format!("/registry/configmaps/{namespace}/{name}");
        json!({"requestPut": {"key": STANDARD.encode(key), "value": STANDARD.encode(object.to_string())}})
    });
    let transaction = json!({"success": puts.collect::<Vec<_>>()});
    cluster.etcd_call("/v3/kv/txn", &transaction).await.and_then(Reply::ok).map(drop)
}
