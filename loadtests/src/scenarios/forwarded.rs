//! The latency that the proxy adds to calls that it only passes on.

use anyhow::{Result, ensure};
use http::Method;

use crate::lab::Lab;
use crate::objects::{CONFIG_MAPS, change, count_config_maps, object_name};
use crate::pacing::{open_loop, timed};
use crate::report::{Figure, Target, percentile};

const OBJECTS: usize = 20;
const RATE: u32 = 100;

pub async fn run(lab: &Lab<'_>) -> Result<()> {
    let (warm_up, calls) = lab.size((20, 250), (1, 10));
    let tenant = lab.tenant().await?;
    lab.fill(&[&tenant.namespace], OBJECTS).await?;
    lab.describe(format!("{calls} calls of each kind on single objects, {RATE} a second, over one connection."));

    lab.compare(async |side| {
        let client = side.client(&tenant);
        for method in [Method::GET, Method::PATCH] {
            let call = async |index: usize, _| {
                let path = format!("{}/{}", CONFIG_MAPS.path(&tenant.namespace), object_name(index % OBJECTS));
                let request = if method == Method::GET { client.get(&path) } else { client.patch(&path, &change()) };
                let (reply, millis) = timed(request).await?;
                ensure!(count_config_maps(&reply.body) == 1, "not the object: {reply}");
                Ok(millis)
            };
            open_loop(RATE, warm_up, call).await?;
            let before = side.quiet_mark().await?;
            let mut latencies = open_loop(RATE, calls, call).await?;
            let cpu = side.mark().await?.cpu_since(&before);

            let median = Figure::new(format!("{method}, median"), "ms").target(Target::AtMostAdded(0.5));
            side.record(&median, percentile(&mut latencies, 50));
            side.record(&Figure::new(format!("{method}, p99"), "ms"), percentile(&mut latencies, 99));
            side.record_cost(&Figure::new(format!("CPU per {method}"), "ms"), cpu / calls * 1e3);
        }
        Ok(())
    })
    .await
}
