//! The latency of a tenant's list without a resourceVersion, which must not be stale.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use crate::lab::Lab;
use crate::ledger::{Ledger, Topic};
use crate::objects::{CONFIG_MAPS, SECRETS, count_config_maps};
use crate::pacing::{millis_between, open_loop, persistently};
use crate::report::{Figure, Target, percentile};

const OBJECTS: usize = 5;
/// Writes to another type keep the cluster's revision ahead of the feed, which is the hard case.
const BACKGROUND_RATE: u32 = 20;

pub async fn run(lab: &Lab<'_>) -> Result<()> {
    let tenants = lab.tenants(2).await?;
    let elsewhere = Topic::new(&lab.namespace().await?, SECRETS);
    let mut shares = Vec::new();
    for (tenant, count) in tenants.iter().zip([3, lab.size(50, 10)]) {
        let mut namespaces = vec![tenant.namespace.clone()];
        while namespaces.len() < count {
            namespaces.push(lab.namespace().await?);
            lab.grant(tenant, &namespaces[namespaces.len() - 1]).await?;
        }
        lab.fill(&namespaces.iter().map(String::as_str).collect::<Vec<_>>(), OBJECTS).await?;
        shares.push(namespaces);
    }
    lab.describe(format!(
        "A tenant lists all its namespaces, of {OBJECTS} objects each, while another type takes {BACKGROUND_RATE} \
         writes/s. Through the proxy that is one request; directly it is one per namespace, all at once."
    ));

    lab.compare(async |side| {
        side.warm(&tenants[0], &[CONFIG_MAPS]).await?;
        for (who, rate, times) in [(0, 2, 1.5), (0, 50, 1.5), (1, 2, 1.0), (1, 50, 1.0)] {
            let (client, namespaces) = (side.client(&tenants[who]), &shares[who]);
            let paths = if side.is_proxy() {
                vec![CONFIG_MAPS.cluster_wide_path()]
            } else {
                namespaces.iter().map(|namespace| CONFIG_MAPS.path(namespace)).collect()
            };
            let read = async |_, due| {
                let replies = try_join_all(paths.iter().map(|path| persistently(&client, path))).await?;
                let found: usize = replies.iter().map(|reply| count_config_maps(&reply.body)).sum();
                ensure!(found == namespaces.len() * OBJECTS, "{found} objects in {} namespaces", namespaces.len());
                Ok(millis_between(due, Instant::now()))
            };
            // The first request also pays for the handshake and the token's review.
            client.get("/version").send().await?;

            let half_seconds = lab.size(5, 1);
            let noise = vec![elsewhere.clone(); half_seconds * BACKGROUND_RATE as usize / 2];
            let ledger = Ledger::open(lab).await?;
            let reads = open_loop(rate, half_seconds * rate as usize / 2, read);
            let (mut latencies, ()) = tokio::try_join!(reads, ledger.probe(&noise, BACKGROUND_RATE))?;

            let case = format!("{} namespaces, {rate} lists/s", namespaces.len());
            for (name, percent, target) in
                [("median", 50, Target::AtMostTimes(times)), ("p99", 99, Target::AtMost(250.0))]
            {
                let figure = Figure::new(format!("{case}, {name}"), "ms").target(target);
                side.record(&figure, percentile(&mut latencies, percent));
            }
        }
        Ok(())
    })
    .await
}
