//! What starting informers costs the servers, and what it costs an informer.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use testbed::{Credential, PROTOBUF, Process, Rule, Subject, repository, scratch_dir};

use crate::lab::Lab;
use crate::ledger::Ledger;
use crate::objects::{CONFIG_MAPS, PODS, SECRETS, pod};
use crate::pacing::{bulk, millis_between};
use crate::report::{Figure, Target, percentile};
use crate::watchers::{Plan, Start, Watchers};

pub async fn storm(lab: &Lab<'_>) -> Result<()> {
    let (count, objects) = lab.size((200, 25), (5, 3));
    let tenants = lab.tenants(count).await?;
    lab.fill(&tenants.iter().map(|tenant| tenant.namespace.as_str()).collect::<Vec<_>>(), objects).await?;
    lab.describe(format!(
        "{count} tenants each start an informer on their {objects} objects at once, with a consistent streaming list. \
         The type is cached already; their tokens are new."
    ));
    let elsewhere = lab.namespace().await?;

    lab.compare(async |side| {
        side.warm(&tenants[0], &[CONFIG_MAPS]).await?;
        let tenants = lab.with_new_tokens(&tenants).await?;
        // A real cluster's revision is always ahead of a quiet type's last event.
        lab.create(&SECRETS.path(&elsewhere), &SECRETS.minimal()?).await?;
        let ledger = Ledger::open(lab).await?;
        let before = side.quiet_mark().await?;
        let plan = Plan { start: Start::StreamingList, storm: true, ..Plan::new(&tenants, &[CONFIG_MAPS]) };
        let watchers = Watchers::open(side, &ledger, plan).await?;
        let cpu = side.quiet_mark().await?.cpu_since(&before);

        for watcher in &watchers.all {
            let list = lab.admin.get(&CONFIG_MAPS.path(&watcher.topic.namespace)).json().await?;
            let items = list["items"].as_array().into_iter().flatten();
            let stored = items.filter_map(|item| item["metadata"]["resourceVersion"].as_str()?.parse().ok()).collect();
            ensure!(watcher.log().initial == stored, "{watcher} did not start with exactly the stored objects");
        }
        ledger.change_config_maps(&tenants[0].namespace, objects, 100, objects).await?;
        watchers.audit(&ledger).await?;

        let mut times: Vec<_> = watchers.ready_times().map(|synced| millis_between(before.at, synced)).collect();
        side.record_cost(&Figure::new("CPU", "ms"), cpu * 1e3);
        side.record(&Figure::new("Time to sync, median", "ms"), percentile(&mut times, 50));
        side.record(
            &Figure::new("Time to sync, slowest", "ms").target(Target::AtMostTimes(1.0)),
            percentile(&mut times, 100),
        );
        Ok(())
    })
    .await
}

/// What `tests/clients/cmd/informercost` prints.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InformerCost {
    objects: usize,
    sync_seconds: f64,
    cpu_seconds: f64,
}

pub async fn client_cost(lab: &Lab<'_>) -> Result<()> {
    let pods = lab.size(5000, 20);
    let cluster = lab.site.control_plane().context("this scenario needs the tool's own control plane")?;
    let tenant = lab.tenant().await?;
    let everyone = Subject::Group(format!("system:serviceaccounts:{}", tenant.namespace));
    cluster.grant(everyone, None, &[Rule::read(&["pods"])]).await?;
    bulk("creating Pods", pods, async |n| lab.create(&PODS.path(&tenant.namespace), &pod(n)).await).await?;
    lab.describe(format!(
        "One typed client-go informer syncs {pods} Pods, by a consistent streaming list in protobuf. The type is cached already."
    ));

    lab.compare(async |side| {
        side.warm_in(PROTOBUF, &tenant, &[PODS]).await?;
        let dir = scratch_dir("informer")?;
        side.endpoint().write_kubeconfig(&dir.path().join("kubeconfig"), Credential::Token(&tenant.token), None)?;
        side.quiet_mark().await?;
        let (mut cpu, mut time) = (Vec::new(), Vec::new());
        // One sync is so short that a single garbage collection shows in it.
        for _ in 0..lab.size(5, 1) {
            let cost = run_informer(dir.path()).await?;
            ensure!(cost.objects == pods, "the informer has {} Pods, not {pods}", cost.objects);
            cpu.push(cost.cpu_seconds * 1e3);
            time.push(cost.sync_seconds * 1e3);
        }
        let figure = |name: &str, times| Figure::new(name, "ms").target(Target::AtMostTimes(times));
        side.record(&figure("The informer's CPU", 1.1), percentile(&mut cpu, 50));
        side.record(&figure("Time to sync", 1.0), percentile(&mut time, 50));
        Ok(())
    })
    .await
}

async fn run_informer(dir: &Path) -> Result<InformerCost> {
    let (mut command, log) = (Command::new("go"), dir.join("log"));
    command.current_dir(repository().join("tests/clients"));
    command.args(["run", "./cmd/informercost", "--kubeconfig"]).arg(dir.join("kubeconfig"));
    let process = Process::spawn(&mut command, &log).context("this scenario needs Go and tests/clients")?;
    // The first run compiles client-go.
    let status = process.wait(Duration::from_secs(540)).await?;
    ensure!(status.success(), "informercost ended with {status}:\n{}", process.log_tail());
    let output = fs::read_to_string(log)?;
    let line = output.lines().rfind(|line| line.starts_with('{')).unwrap_or_default();
    serde_json::from_str(line).with_context(|| format!("informercost printed:\n{output}"))
}
