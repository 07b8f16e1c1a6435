//! How many requests the API server gets while tenants only hold watches.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use testbed::{Client, ControlPlane, Watch};

use crate::lab::Lab;
use crate::objects::TEN_KINDS;
use crate::report::{Figure, Target};
use crate::side::SOURCE_HEADER;

/// The timeouts of client-go's watches.
const SECONDS: std::ops::Range<usize> = 300..600;

pub async fn run(lab: &Lab<'_>) -> Result<()> {
    let cluster = lab.site.control_plane().context("there is no control plane to count at")?;
    let tenants = lab.tenants(lab.size(50, 2)).await?;
    // Whole rounds of the proxy's RBAC watches and of its TokenReviews.
    let (count, window) = (tenants.len() * TEN_KINDS.len(), Duration::from_secs(lab.size(64, 3)));
    lab.describe(format!("{} tenants hold {count} watches without events, counted for {window:?}.", tenants.len()));

    lab.compare(async |side| {
        side.warm(&tenants[0], &TEN_KINDS).await?;
        let mut watches = Vec::new();
        for (tenant, client) in tenants.iter().map(|tenant| (tenant, side.client(tenant))) {
            for kind in TEN_KINDS {
                let path = if side.is_proxy() { kind.cluster_wide_path() } else { kind.path(&tenant.namespace) };
                // They end as evenly as watches that have been reopened for hours.
                let seconds = 1 + watches.len() * SECONDS.start.midpoint(SECONDS.end) / count;
                let watch = open(&client, &path, seconds).await?;
                ensure!(!side.is_proxy() || watch.header(SOURCE_HEADER).is_some(), "the proxy forwarded a watch");
                watches.push(keep_open(client.clone(), path, watch));
            }
        }
        let before = Counts::read(cluster).await?;
        tokio::select! {
            failed = try_join_all(watches) => drop(failed?),
            () = tokio::time::sleep(window) => {}
        }
        let after = Counts::read(cluster).await?;
        let hourly =
            |of: fn(&Counts) -> f64| (of(&after) - of(&before)) * 3600.0 / (after.at - before.at).as_secs_f64();
        ensure!(hourly(|counts| counts.all) > 0.0, "the API server counted no request");

        side.record(&Figure::new("All requests", "an hour"), hourly(|counts| counts.all));
        if side.is_proxy() {
            let fixed = hourly(|counts| counts.all - counts.token_reviews - counts.access_reviews);
            side.record(&Figure::new("Fixed requests", "an hour").target(Target::AtMost(3600.0)), fixed);
            side.record(&Figure::new("TokenReviews", "an hour"), hourly(|counts| counts.token_reviews));
            side.record(&Figure::new("SubjectAccessReviews", "an hour"), hourly(|counts| counts.access_reviews));
        }
        Ok(())
    })
    .await
}

async fn open(client: &Client, path: &str, seconds: usize) -> Result<Watch> {
    client.watch(&format!("{path}?watch=true&resourceVersion=0&timeoutSeconds={seconds}")).await
}

async fn keep_open(client: Client, path: String, mut watch: Watch) -> Result<()> {
    loop {
        match watch.line().await? {
            Some(line) if line.starts_with(br#"{"type":"ERROR""#) => bail!("{}", String::from_utf8_lossy(&line)),
            Some(_) => {}
            None => watch = open(&client, &path, fastrand::usize(SECONDS)).await?,
        }
    }
}

struct Counts {
    at: Instant,
    all: f64,
    token_reviews: f64,
    access_reviews: f64,
}

impl Counts {
    async fn read(cluster: &ControlPlane) -> Result<Self> {
        let (at, metrics) = (Instant::now(), cluster.metrics().await?);
        // These flow schemas take the tenants, the proxy and its `/readyz`, but not the server's requests to itself.
        let begun = |schema| metrics.sum("apiserver_flowcontrol_dispatched_requests_total", &[("flow_schema", schema)]);
        let answered = |resource| metrics.sum("apiserver_request_total", &[("resource", resource)]);
        Ok(Self {
            at,
            all: begun("service-accounts") + begun("probes"),
            token_reviews: answered("tokenreviews"),
            access_reviews: answered("subjectaccessreviews"),
        })
    }
}
