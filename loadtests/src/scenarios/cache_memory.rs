//! What cached objects weigh in the proxy.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost::Message;
use serde_json::json;
use testbed::{ControlPlane, PROTOBUF, Reply, eventually};

use crate::lab::Lab;
use crate::objects::{CONFIG_MAPS, config_map, count_config_maps, object_name};
use crate::pacing::{bulk, millis_between};
use crate::report::{Figure, Target};
use crate::side::JSON;
use crate::tenants::Tenant;
use crate::usage::MIB;

pub async fn run(lab: &Lab<'_>) -> Result<()> {
    let (namespaces, each) = lab.size((200, 1000), (2, 100));
    let cluster = lab.site.control_plane().context("this scenario needs the tool's own control plane")?;
    let tenants = lab.tenants(namespaces).await?;
    let dry_run = format!("{}?dryRun=All", CONFIG_MAPS.path(&tenants[0].namespace));
    let template = lab.admin.post(&dry_run, &config_map(0)).accept(PROTOBUF).send().await?.ok()?.body;
    let template = Stored::decode(template.strip_prefix(MAGIC).context("the dry run's answer is not protobuf")?)?;
    let batches = each / BATCH;
    let store = async |n: usize| store(cluster, &template, &tenants[n / batches].namespace, n % batches * BATCH).await;
    bulk("storing batches of objects", namespaces * batches, store).await?;

    let in_json = measure(lab, (JSON, "JSON"), &tenants, each).await?;
    let in_protobuf = measure(lab, (PROTOBUF, "protobuf"), &tenants, each).await?;
    lab.describe(format!(
        "{} objects in {namespaces} namespaces, {:.0} MiB as JSON and {:.0} MiB as protobuf. Each encoding gets a new proxy.",
        namespaces * each,
        in_json / MIB,
        in_protobuf / MIB,
    ));
    let ratio = Figure::new("Time to fill the cache, protobuf over JSON", "times").target(Target::AtMost(0.5));
    lab.record_ratio(&ratio, &fill_time("protobuf"), &fill_time("JSON"));
    Ok(())
}

fn fill_time(name: &str) -> Figure {
    Figure::new(format!("Time to fill the cache, {name}"), "s")
}

/// Returns the bytes of all objects as a list.
async fn measure(lab: &Lab<'_>, (encoding, name): (&str, &str), tenants: &[Tenant], each: usize) -> Result<f64> {
    // Every namespace holds the same objects but for their identity, so one gives the size of all.
    let last = &tenants[tenants.len() - 1];
    // A batch has one revision, so a watch cache can answer from the middle of it.
    let served = eventually("a whole namespace", || async {
        let served = lab.admin.get(&CONFIG_MAPS.path(&last.namespace)).accept(encoding).send().await?.ok()?;
        let found = count_config_maps(&served.body);
        ensure!(found == each, "the list has {found} objects, not {each}");
        Ok(served)
    })
    .await?;
    let bytes = (tenants.len() * served.body.len()) as f64;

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
        side.record(&Figure::new(format!("Peak memory, {name}"), "MiB"), after.peak_memory().proxy / MIB);
        side.record_cost(&Figure::new(format!("CPU to fill the cache, {name}"), "s"), filled.cpu_since(&before));
        side.record(&fill_time(name), millis_between(before.at, filled.at) / 1e3);
        Ok(())
    })
    .await?;
    Ok(bytes)
}

/// etcd takes at most 128 operations in a transaction.
const BATCH: usize = 100;
const MAGIC: &[u8] = b"k8s\0";

/// A ConfigMap as the API server keeps it in etcd, after `MAGIC`.
#[derive(Clone, Message)]
struct Stored {
    #[prost(bytes, tag = "1")]
    type_meta: Vec<u8>,
    #[prost(message, required, tag = "2")]
    object: ConfigMap,
}

#[derive(Clone, Message)]
struct ConfigMap {
    #[prost(bytes, tag = "1")]
    metadata: Vec<u8>,
    #[prost(btree_map = "string, string", tag = "2")]
    data: BTreeMap<String, String>,
}

/// Appended to metadata, its fields replace those there.
#[derive(Message)]
struct Identity {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(string, tag = "5")]
    uid: String,
}

/// Writes a batch of objects straight into etcd, which is many times faster than creating them.
async fn store(cluster: &ControlPlane, template: &Stored, namespace: &str, first: usize) -> Result<()> {
    let put = |index| {
        let (mut stored, name) = (template.clone(), object_name(index));
        let key = format!("/registry/configmaps/{namespace}/{name}");
        let identity = Identity { name, namespace: namespace.to_owned(), uid: uuid::Uuid::new_v4().to_string() };
        stored.object.metadata.extend(identity.encode_to_vec());
        stored.object.data = serde_json::from_value(config_map(index)["data"].take())?;
        let value = [MAGIC, &stored.encode_to_vec()].concat();
        Ok(json!({"requestPut": {"key": STANDARD.encode(key), "value": STANDARD.encode(value)}}))
    };
    let transaction = json!({"success": (first..first + BATCH).map(put).collect::<Result<Vec<_>>>()?});
    cluster.etcd_call("/v3/kv/txn", &transaction).await.and_then(Reply::ok).map(drop)
}
