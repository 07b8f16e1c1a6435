//! What it costs to open and hold watches.

use anyhow::Result;

use crate::lab::Lab;
use crate::ledger::{Ledger, Topic};
use crate::objects::TEN_KINDS;
use crate::pacing::millis_between;
use crate::report::{Figure, Target, percentile};
use crate::tenants::Tenant;
use crate::usage::{KIB, MIB};
use crate::watchers::{Plan, Watchers};

/// For the writes that prove the watches live. A small API server keeps up with it.
const PROBE_RATE: u32 = 300;

pub async fn open(lab: &Lab<'_>) -> Result<()> {
    let tenants = lab.tenants(lab.size(500, 3)).await?;
    lab.describe(format!("{} tenants, each with one connection, watch {} types.", tenants.len(), TEN_KINDS.len()));

    lab.compare_memory(async |side| {
        side.warm(&tenants[0], &TEN_KINDS).await?;
        let plan = Plan::new(&tenants, &TEN_KINDS);
        let ledger = Ledger::open(lab).await?;
        let before = side.quiet_mark().await?;
        let watchers = Watchers::open(side, &ledger, plan).await?;
        let after = side.quiet_mark().await?;
        // Both processes start with spare heap, which the first watches use up. The next ones get none for free.
        let further = Watchers::open(side, &ledger, plan).await?;
        let doubled = side.quiet_mark().await?;
        ledger.probe(&sample(&tenants, lab.size(200, 3)), PROBE_RATE).await?;
        watchers.audit(&ledger).await?;
        further.audit(&ledger).await?;

        let memory = (after.memory() - before.memory()) / plan.total() * KIB.recip();
        side.record_cost(&Figure::new("Memory per watch", "KiB").target(Target::TimesLess(5.0)), memory);
        let memory = (doubled.memory() - after.memory()) / plan.total() * KIB.recip();
        side.record_cost(&Figure::new(format!("Memory per watch, for {} more", plan.total()), "KiB"), memory);
        let cpu = after.cpu_since(&before) / plan.total() * 1e3;
        side.record_cost(&Figure::new("CPU to open a watch", "ms").target(Target::TimesLess(4.0)), cpu);
        Ok(())
    })
    .await
}

pub async fn reconnect(lab: &Lab<'_>) -> Result<()> {
    let tenants = lab.tenants(lab.size(500, 3)).await?;
    let (count, missed) = (tenants.len() * TEN_KINDS.len(), lab.size(50, 3));
    lab.describe(format!(
        "{count} watches of {} tenants resume at once on new connections, and catch up on {missed} writes.",
        tenants.len()
    ));

    lab.compare(async |side| {
        let tenants = lab.with_new_tokens(&tenants).await?;
        // The first storm meets a new proxy and new tokens, and warms the caches for the second.
        for (caches, target) in [("cold", None), ("warm", Some(Target::ApiServerTimesLess(10.0)))] {
            let ledger = Ledger::open(lab).await?;
            ledger.probe(&sample(&tenants, missed), PROBE_RATE).await?;
            let before = side.quiet_mark().await?;
            let watchers =
                Watchers::open(side, &ledger, Plan { storm: true, ..Plan::new(&tenants, &TEN_KINDS) }).await?;
            watchers.audit(&ledger).await?;
            let cpu = side.quiet_mark().await?.cpu_since(&before);

            side.record_cost(&Figure::new(format!("CPU, caches {caches}"), "ms").target(target), cpu * 1e3);
            let last = watchers.ready_times().max().unwrap_or(before.at);
            side.record(
                &Figure::new(format!("Until all are open, caches {caches}"), "ms"),
                millis_between(before.at, last),
            );
            side.record(
                &Figure::new(format!("Refused and retried, caches {caches}"), "requests"),
                watchers.retries() as f64,
            );
        }
        Ok(())
    })
    .await
}

pub async fn capacity(lab: &Lab<'_>) -> Result<()> {
    let tenants = lab.tenants(lab.size(100, 2)).await?;
    let plan = Plan { connections: lab.size(20, 2), copies: 5, ..Plan::new(&tenants, &TEN_KINDS) };
    lab.describe(format!(
        "{} watches of {} tenants on {} connections. Each must receive an event.",
        plan.total(),
        tenants.len(),
        tenants.len() * plan.connections
    ));
    let topics = tenants.iter().flat_map(|tenant| TEN_KINDS.map(|kind| Topic::new(&tenant.namespace, kind)));
    let topics: Vec<_> = topics.collect();

    lab.proxy_only(async |side| {
        side.warm(&tenants[0], &TEN_KINDS).await?;
        let ledger = Ledger::open(lab).await?;
        let before = side.quiet_mark().await?;
        let watchers = Watchers::open(side, &ledger, plan).await?;
        let opened = side.mark().await?;
        ledger.probe(&topics, PROBE_RATE).await?;
        let mut latencies = watchers.audit(&ledger).await?;

        let peak = side.mark().await?.peak_memory() * MIB.recip();
        side.record_cost(&Figure::new("Peak memory", "MiB").target(Target::AtMost(1024.0)), peak);
        side.record_cost(&Figure::new("CPU to open them all", "s"), opened.cpu_since(&before));
        side.record(&Figure::new("Write to delivery, p99", "ms"), percentile(&mut latencies, 99));
        Ok(())
    })
    .await
}

/// `count` topics, spread over the tenants and the types.
fn sample(tenants: &[Tenant], count: usize) -> Vec<Topic> {
    let topic = |n: usize| Topic::new(&tenants[n * tenants.len() / count].namespace, TEN_KINDS[n % TEN_KINDS.len()]);
    (0..count).map(topic).collect()
}
