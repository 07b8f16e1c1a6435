//! What kubectl and a starting informer ask for when their tenant has many namespaces.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use testbed::Client;

use crate::lab::Lab;
use crate::objects::{CONFIG_MAPS, Kind, SECRETS, count_config_maps};
use crate::pacing::{bulk, millis_between};
use crate::report::{Figure, Target, percentile};
use crate::side::Side;
use crate::tenants::Tenant;

const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";
const STREAMING: &str = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";

/// A tenant and its namespaces, each of which has one ConfigMap.
struct Team {
    tenant: Tenant,
    namespaces: Vec<String>,
}

impl Team {
    async fn new(lab: &Lab<'_>, tenant: Tenant, namespaces: &[String]) -> Result<Self> {
        bulk("binding", namespaces.len(), async |index| lab.grant(&tenant, &namespaces[index]).await).await?;
        Ok(Self { tenant, namespaces: namespaces.to_vec() })
    }

    /// Through the proxy one request does for all.
    fn paths(&self, side: &Side<'_>, kind: Kind) -> Vec<String> {
        if side.is_proxy() {
            vec![kind.cluster_wide_path()]
        } else {
            self.namespaces.iter().map(|it| kind.path(it)).collect()
        }
    }
}

pub async fn run(lab: &Lab<'_>) -> Result<()> {
    let (all, informers, repeats) = lab.size((2000, 21, 9), (18, 3, 1));
    let namespaces = bulk("creating namespaces", all, async |_| lab.namespace().await).await?;
    lab.fill(&namespaces.iter().map(String::as_str).collect::<Vec<_>>(), 1).await?;
    let tenants = lab.tenants(2).await?.into_iter().zip([&namespaces[..], &namespaces[..informers]]);
    let tenants = try_join_all(tenants.map(|(tenant, share)| Team::new(lab, tenant, share))).await?;
    let (person, operator) = (&tenants[0], &tenants[1]);
    lab.describe(format!(
        "{all} namespaces have one ConfigMap each. An informer starts on {informers} of them. kubectl prints all, directly \
         as an administrator. Each read follows a write to another type."
    ));
    let elsewhere = lab.namespace().await?;
    let move_on = async || lab.create(&SECRETS.path(&elsewhere), &SECRETS.minimal()?).await;

    lab.compare(async |side| {
        side.warm(&person.tenant, &[CONFIG_MAPS]).await?;
        let informer = side.client(&operator.tenant);
        let kubectl = if side.is_proxy() { side.client(&person.tenant) } else { lab.admin.clone() };
        let (mut syncs, mut prints) = (Vec::new(), Vec::new());
        for _ in 0..repeats {
            move_on().await?;
            let began = Instant::now();
            let counts =
                try_join_all(operator.paths(side, CONFIG_MAPS).iter().map(|path| sync(&informer, path))).await?;
            syncs.push(millis_between(began, Instant::now()));
            ensure!(counts.iter().sum::<usize>() == informers, "the informer got {counts:?}");

            let began = Instant::now();
            let rows = print(&kubectl).await?;
            prints.push(millis_between(began, Instant::now()));
            ensure!(rows == all || (rows > all && !side.is_proxy()), "kubectl got {rows} rows");
        }
        let figure = |name: &str, times| Figure::new(name, "ms").target(Target::AtMostTimes(times));
        side.record(&figure("A streaming list, median", 1.0), percentile(&mut syncs, 50));
        side.record(&figure("kubectl get -A, median", 2.0), percentile(&mut prints, 50));
        Ok(())
    })
    .await
}

/// Returns the number of initial objects.
async fn sync(client: &Client, path: &str) -> Result<usize> {
    let (mut watch, mut objects) = (client.watch(&format!("{path}?{STREAMING}")).await?, 0);
    loop {
        match count_config_maps(&watch.line().await?.context("the watch has ended")?) {
            0 => return Ok(objects),
            more => objects += more,
        }
    }
}

/// Returns the number of rows.
async fn print(client: &Client) -> Result<usize> {
    let (mut rows, mut next) = (0, String::new());
    loop {
        let target = format!("{}?limit=500&continue={next}", CONFIG_MAPS.cluster_wide_path());
        let page = client.get(&target).accept(TABLE).json().await?;
        rows += page["rows"].as_array().map_or(0, Vec::len);
        next = utf8_percent_encode(page["metadata"]["continue"].as_str().unwrap_or_default(), NON_ALPHANUMERIC)
            .to_string();
        if next.is_empty() {
            return Ok(rows);
        }
    }
}
