//! What kubectl, Argo CD and a starting informer ask for when their tenant has many namespaces.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use testbed::Client;

use crate::lab::Lab;
use crate::objects::{CONFIG_MAPS, Kind, SECRETS, TEN_KINDS, count_config_maps};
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
    let (all, informers, teams, each, repeats) = lab.size((2000, 21, 20, 10, 9), (18, 3, 2, 2, 1));
    let namespaces = bulk("creating namespaces", all, async |_| lab.namespace().await).await?;
    lab.fill(&namespaces.iter().map(String::as_str).collect::<Vec<_>>(), 1).await?;
    let shares = [&namespaces[..], &namespaces[..informers]].into_iter().chain(namespaces.chunks(each).take(teams));
    let tenants = lab.tenants(2 + teams).await?.into_iter().zip(shares);
    let tenants = try_join_all(tenants.map(|(tenant, share)| Team::new(lab, tenant, share))).await?;
    let (person, operator, argo) = (&tenants[0], &tenants[1], &tenants[2..]);
    lab.describe(format!(
        "{all} namespaces have one ConfigMap each. An informer starts on {informers} of them. kubectl prints all, directly \
         as an administrator. {teams} teams of {each} namespaces take turns to list {} types as Argo CD does. Each read \
         follows a write to another type.",
        TEN_KINDS.len(),
    ));
    let elsewhere = lab.namespace().await?;
    let move_on = async || lab.create(&SECRETS.path(&elsewhere), &SECRETS.minimal()?).await;

    lab.compare(async |side| {
        side.warm(&person.tenant, &TEN_KINDS).await?;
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

        let clients: Vec<_> = argo.iter().map(|team| side.client(&team.tenant)).collect();
        let relist_all = async || {
            for (team, client) in argo.iter().zip(&clients) {
                move_on().await?;
                relist(side, team, client).await?;
            }
            anyhow::Ok(())
        };
        // The first round also pays for logins.
        relist_all().await?;
        let before = side.quiet_mark().await?;
        relist_all().await?;
        let cpu = side.quiet_mark().await?.cpu_since(&before);
        side.record_cost(
            &Figure::new("CPU for all teams' relists", "ms").target(Target::ApiServerTimesLess(5.0)),
            cpu * 1e3,
        );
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

async fn relist(side: &Side<'_>, team: &Team, client: &Client) -> Result<()> {
    let list = async |path: String| client.get(&format!("{path}?limit=500")).send().await?.ok();
    let replies = try_join_all(TEN_KINDS.iter().flat_map(|kind| team.paths(side, *kind)).map(list)).await?;
    let found: usize = replies.iter().map(|reply| count_config_maps(&reply.body)).sum();
    ensure!(found == team.namespaces.len(), "a team got {found} ConfigMaps");
    Ok(())
}
