//! What the proxy adds to calls that it only passes on, beside `kubectl proxy`.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use http::Method;
use testbed::ControlPlane;

use crate::lab::Lab;
use crate::objects::{CONFIG_MAPS, change, count_config_maps, object_name};
use crate::options::Route;
use crate::pacing::{millis_between, open_loop};
use crate::report::{Figure, Target, percentile};
use crate::yardsticks::kubectl_proxy::{self, PlainClient};

const OBJECTS: usize = 20;
const RATE: u32 = 100;
const IN_FLIGHT: usize = 32;
const MERGE_PATCH: &str = "application/merge-patch+json";

pub async fn run(lab: &Lab<'_>) -> Result<()> {
    let (warm_up, calls, flood) = lab.size((20, 300, 5000), (1, 10, 40));
    let tenant = lab.tenant().await?;
    lab.fill(&[&tenant.namespace], OBJECTS).await?;
    lab.describe(format!(
        "Calls on single objects. Idle, {calls} of each kind come {RATE} a second. Saturated, {IN_FLIGHT} of {flood} GETs \
         are in flight at a time. kubectl's clients use no TLS and no credential."
    ));
    let kubectl = async |cluster: &ControlPlane| kubectl_proxy::start(cluster, &tenant.token).await;
    let lowest = |name: String| Figure::new(name, "ms").target(Target::BelowYardstick);

    lab.compare_with("kubectl proxy", kubectl, async |side| {
        let (client, plain) = (side.client(&tenant), PlainClient::new(side.endpoint()));
        let call = async |method: Method, index: usize| {
            let path = format!("{}/{}", CONFIG_MAPS.path(&tenant.namespace), object_name(index % OBJECTS));
            let body = if method == Method::GET { String::new() } else { change().to_string() };
            let sent = Instant::now();
            let reply = if side.route == Route::Yardstick {
                plain.send(method, &path, MERGE_PATCH, body).await?
            } else {
                client.request(method, &path).body(MERGE_PATCH, body).send().await?
            };
            let millis = millis_between(sent, Instant::now());
            ensure!(reply.status == 200 && count_config_maps(&reply.body) == 1, "not the object: {reply}");
            Ok(millis)
        };

        for method in [Method::GET, Method::PATCH] {
            let call = async |index, _| call(method.clone(), index).await;
            open_loop(RATE, warm_up, call).await?;
            let before = side.quiet_mark().await?;
            let mut latencies = open_loop(RATE, calls, call).await?;
            let cpu = side.mark().await?.cpu_since(&before);
            side.record(&lowest(format!("Idle {method}, median")), percentile(&mut latencies, 50));
            side.record(&Figure::new(format!("Idle {method}, p99"), "ms"), percentile(&mut latencies, 99));
            side.record_cost(&lowest(format!("CPU per idle {method}")), cpu / calls * 1e3);
        }

        let before = side.quiet_mark().await?;
        let gets = stream::iter(0..flood).map(|index| call(Method::GET, index));
        let mut latencies: Vec<_> = gets.buffer_unordered(IN_FLIGHT).try_collect().await?;
        let cpu = side.mark().await?.cpu_since(&before);
        side.record(&lowest("Saturated GET, median".into()), percentile(&mut latencies, 50));
        side.record_cost(&lowest("CPU per saturated GET".into()), cpu / flood * 1e3);
        Ok(())
    })
    .await
}
