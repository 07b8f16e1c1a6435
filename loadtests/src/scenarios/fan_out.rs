//! What it costs to deliver events.

use std::slice;

use anyhow::Result;
use testbed::{ControlPlane, PROTOBUF};

use crate::lab::Lab;
use crate::ledger::Ledger;
use crate::objects::CONFIG_MAPS;
use crate::report::{Figure, Target, percentile};
use crate::side::JSON;
use crate::watchers::{Plan, Watchers};
use crate::yardsticks::bare_server;

/// Writes go to this many objects in turn, so that two in flight never conflict.
const OBJECTS: usize = 20;
const SHARED_TARGETS: [Option<Target>; 2] = [Some(Target::TimesLess(8.0)), Some(Target::Lower)];

pub async fn shared(lab: &Lab<'_>) -> Result<()> {
    fan_out(lab, JSON, lab.size(100, 3), 10, SHARED_TARGETS).await
}

pub async fn shared_in_protobuf(lab: &Lab<'_>) -> Result<()> {
    fan_out(lab, PROTOBUF, lab.size(100, 3), 10, SHARED_TARGETS).await
}

pub async fn single(lab: &Lab<'_>) -> Result<()> {
    fan_out(lab, JSON, lab.size(1000, 10), 1, [Some(Target::TimesLessOrNearYardstick(2.5, 1.1)), None]).await
}

async fn fan_out(
    lab: &Lab<'_>,
    encoding: &'static str,
    connections: usize,
    copies: usize,
    targets: [Option<Target>; 2],
) -> Result<()> {
    const RATE: u32 = 20;
    let (writes, baseline_writes) = lab.size((120, 40), (6, 2));
    let tenant = lab.tenant().await?;
    lab.fill(&[&tenant.namespace], OBJECTS).await?;
    let plan = Plan { connections, copies, encoding, ..Plan::new(slice::from_ref(&tenant), &[CONFIG_MAPS]) };
    let (watches, name) = (plan.total(), if encoding == JSON { "JSON" } else { "protobuf" });
    lab.describe(format!(
        "{watches} watches of one namespace in {name} on {connections} connections, {RATE} writes/s."
    ));
    let [cpu_target, latency_target] = targets;

    let bare_server = async |cluster: &ControlPlane| {
        let watch =
            format!("{}?watch=1&resourceVersion={}", CONFIG_MAPS.path(&tenant.namespace), lab.revision().await?);
        bare_server::start(cluster, watch, encoding).await
    };

    lab.compare_with("a bare server", bare_server, async |side| {
        side.warm_in(encoding, &tenant, plan.kinds).await?;
        let unwatched = Ledger::open(lab).await?;
        let before = side.quiet_mark().await?;
        unwatched.change_config_maps(&tenant.namespace, OBJECTS, RATE, baseline_writes).await?;
        let cpu_per_write = side.mark().await?.cpu_since(&before) / baseline_writes;

        let ledger = Ledger::open(lab).await?;
        let watchers = Watchers::open(side, &ledger, plan).await?;
        let before = side.quiet_mark().await?;
        ledger.change_config_maps(&tenant.namespace, OBJECTS, RATE, writes).await?;
        let mut latencies = watchers.audit(&ledger).await?;
        let cpu = side.mark().await?.cpu_since(&before) - cpu_per_write * writes as f64;

        side.record_cost(&Figure::new("CPU per delivery", "µs").target(cpu_target), cpu / latencies.len() * 1e6);
        side.record_cost(&Figure::new("CPU per unwatched write, taken off the above", "µs"), cpu_per_write * 1e6);
        side.record(&Figure::new("Write to delivery, median", "ms"), percentile(&mut latencies, 50));
        side.record(
            &Figure::new("Write to delivery, p99", "ms").target(latency_target),
            percentile(&mut latencies, 99),
        );
        Ok(())
    })
    .await
}

/// An event should cost its recipients, however many others watch the same type.
pub async fn scaling(lab: &Lab<'_>) -> Result<()> {
    const RATE: u32 = 100;
    const WATCHES_PER_CONNECTION: usize = 10;
    let writes = lab.size(250, 10);
    let tenants = lab.tenants(1 + lab.size(50, 1)).await?;
    let (receiver, others) = tenants.split_at(1);
    lab.fill(&[&receiver[0].namespace], OBJECTS).await?;
    lab.describe(format!(
        "{RATE} writes/s reach {WATCHES_PER_CONNECTION} watches, while others watch the same type in other namespaces. \
         The write's own cost is included."
    ));
    let plan = |tenants, connections| Plan {
        connections,
        copies: WATCHES_PER_CONNECTION,
        ..Plan::new(tenants, &[CONFIG_MAPS])
    };
    let steps = [1, 10].map(|connections| {
        let bystanders = plan(others, connections);
        (bystanders, Figure::new(format!("CPU per event beside {} other watches", bystanders.total()), "µs"))
    });

    lab.compare(async |side| {
        side.warm(&receiver[0], &[CONFIG_MAPS]).await?;
        for (bystanders, figure) in &steps {
            let ledger = Ledger::open(lab).await?;
            let bystanders = Watchers::open(side, &ledger, *bystanders).await?;
            let receivers = Watchers::open(side, &ledger, plan(receiver, 1)).await?;
            let before = side.quiet_mark().await?;
            ledger.change_config_maps(&receiver[0].namespace, OBJECTS, RATE, writes).await?;
            receivers.audit(&ledger).await?;
            side.record_cost(figure, side.mark().await?.cpu_since(&before) / writes * 1e6);
            bystanders.audit(&ledger).await?;
        }
        Ok(())
    })
    .await?;
    lab.record_ratio(&Figure::growth(), &steps[1].1, &steps[0].1);
    Ok(())
}
