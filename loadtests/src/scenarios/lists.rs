//! What a list from cache costs.

use std::io::Read;
use std::time::Duration;

use anyhow::{Result, ensure};
use testbed::{PROTOBUF, Reply, Request, eventually};

use crate::lab::Lab;
use crate::objects::{CONFIG_MAPS, count_config_maps};
use crate::report::{Figure, Target};
use crate::side::Side;
use crate::usage::{KIB, Split};

const JSON: (&str, &str) = ("accept", "application/json");

pub async fn encodings(lab: &Lab<'_>) -> Result<()> {
    // Even the tiny list is above the size at which compression starts.
    let objects = lab.size(500, 60);
    let tenant = lab.tenant().await?;
    lab.fill(&[&tenant.namespace], objects).await?;
    lab.describe(format!("A list of {objects} objects at resourceVersion 0."));
    let target = format!("{}?resourceVersion=0", CONFIG_MAPS.path(&tenant.namespace));
    let encodings = [
        ("JSON", JSON, Some(Target::TimesLess(12.0))),
        ("protobuf", ("accept", PROTOBUF), None),
        ("JSON with gzip", ("accept-encoding", "gzip"), None),
    ];

    lab.compare(async |side| {
        side.warm(&tenant, &[CONFIG_MAPS]).await?;
        side.warm_in(PROTOBUF, &tenant, &[CONFIG_MAPS]).await?;
        let client = side.client(&tenant);
        for (name, (header, value), goal) in encodings {
            let (cpu, bytes) = cost(lab, side, objects, || client.get(&target).header(header, value)).await?;
            side.record_cost(&Figure::new(format!("CPU per list, {name}"), "ms").target(goal), cpu * 1e3);
            side.record(&Figure::new(format!("Response size, {name}"), "KiB"), bytes as f64 / KIB);
        }
        Ok(())
    })
    .await
}

/// A tenant's list should cost its own objects, however many others have.
pub async fn scaling(lab: &Lab<'_>) -> Result<()> {
    let (objects, step) = lab.size((100, 10), (3, 1));
    let tenant = lab.tenant().await?;
    lab.fill(&[&tenant.namespace], objects).await?;
    lab.describe(format!(
        "A tenant lists its {objects} objects at resourceVersion 0: by namespace directly, cluster-wide through the proxy."
    ));

    let mut namespaces = 0;
    let figure =
        |namespaces: usize| Figure::new(format!("CPU per list beside {} other objects", namespaces * objects), "ms");
    for goal in [step, 10 * step] {
        while namespaces < goal {
            lab.fill(&[&lab.namespace().await?], objects).await?;
            namespaces += 1;
        }
        lab.compare(async |side| {
            side.warm(&tenant, &[CONFIG_MAPS]).await?;
            let path =
                if side.is_proxy() { CONFIG_MAPS.cluster_wide_path() } else { CONFIG_MAPS.path(&tenant.namespace) };
            let (client, target) = (side.client(&tenant), path + "?resourceVersion=0");
            let (cpu, _) = cost(lab, side, objects, || client.get(&target).header(JSON.0, JSON.1)).await?;
            side.record_cost(&figure(goal), cpu * 1e3);
            Ok(())
        })
        .await?;
    }
    lab.record_ratio(&Figure::growth(), &figure(10 * step), &figure(step));
    Ok(())
}

/// Repeats a list for a while, one at a time. Returns the CPU seconds of one, and its size on the wire.
async fn cost(lab: &Lab<'_>, side: &Side<'_>, objects: usize, list: impl Fn() -> Request) -> Result<(Split, usize)> {
    let fetch = || async {
        let reply = list().send().await?.ok()?;
        let found = count(&reply)?;
        ensure!(found == objects, "the list has {found} objects, not {objects}");
        Ok(reply.body.len())
    };
    // A cache may lag behind set-up.
    let bytes = eventually("a complete list", fetch).await?;
    let window = Duration::from_millis(lab.size(1500, 50));
    let before = side.quiet_mark().await?;
    let mut lists = 0;
    while lists == 0 || before.at.elapsed() < window {
        fetch().await?;
        lists += 1;
    }
    Ok((side.mark().await?.cpu_since(&before) / lists, bytes))
}

fn count(reply: &Reply) -> Result<usize> {
    if reply.header("content-encoding") != Some("gzip") {
        return Ok(count_config_maps(&reply.body));
    }
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(&*reply.body).read_to_end(&mut plain)?;
    Ok(count_config_maps(&plain))
}
