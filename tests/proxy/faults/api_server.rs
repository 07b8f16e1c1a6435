//! An API server that restarts, and that allows few streams on a connection.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::json;
use testbed::{ControlPlane, Proxy, Relay, Watch, eventually};

use crate::tenants::support::{
    CONFIG_MAPS, Team, await_metric, await_status, expect_end, expect_retry, follow, metric, namespaces_seen, text,
};

const TEAMS: usize = 8;

/// The scenarios take turns, since a control plane is dear.
#[tokio::test]
async fn tenants_ride_out_api_server_restarts() -> Result<()> {
    let cluster = ControlPlane::builder().audit_log().flag("--http2-max-streams-per-connection=10").start().await?;
    let teams = try_join_all((0..TEAMS).map(|_| Team::onboard(&cluster))).await?;
    let relay = Relay::start(cluster.address()).await?;
    let config = "resources: {secrets: {cache: forward}}\n";
    let proxy = crate::proxy().config(config).upstream(relay.address()).start(&cluster).await?;
    let scene = Scene { proxy, relay, teams, cluster };

    scene.held_streams_do_not_delay_a_write().await?;
    let clients: Vec<_> = scene.teams.iter().map(|team| team.client(&scene.proxy)).collect();
    let mut watches = try_join_all(clients.iter().map(|client| follow(client, CONFIG_MAPS))).await?;
    scene.crash_interrupts_no_watch(&mut watches).await?;
    scene.changes_missed_in_a_restart_end_only_their_watches(watches).await
}

struct Scene {
    proxy: Proxy,
    relay: Relay,
    teams: Vec<Team>,
    cluster: ControlPlane,
}

impl Scene {
    async fn held_streams_do_not_delay_a_write(&self) -> Result<()> {
        let (team, client) = (&self.teams[0], self.teams[0].client(&self.proxy));
        let target = format!("{}?watch=1&resourceVersion=0", team.secrets());
        let mut held = try_join_all((0..30).map(|_| client.watch(&target))).await?;
        client.post(&team.secrets(), &json!({"metadata": {"name": "key"}})).json().await?;
        for watch in &mut held {
            assert_eq!(watch.change().await?.name(), "key");
        }
        Ok(())
    }

    async fn crash_interrupts_no_watch(&self, watches: &mut [Watch]) -> Result<()> {
        let Self { cluster, teams, relay, proxy } = self;
        let (team, client) = (&teams[0], teams[0].client(proxy));
        let unseen_token = cluster.token(&team.namespace, &team.account.name).await?;
        self.expect_deliveries(teams, watches).await?;
        namespaces_seen(&client).await?;
        let (lists, dials) = (self.upstream_lists()?, relay.accepted());

        cluster.kill_api_server()?;
        let killed = Instant::now();
        await_metric(proxy, "feed_lag_seconds", &[("resource", "configmaps")], 3..).await?;
        // Five feeds, whose pauses double from 0.1 s to 2 s. One of them also asks whether the server is ready.
        let (dials, seconds) = (relay.accepted() - dials, killed.elapsed().as_secs());
        assert!(dials <= 6 * (6 + seconds / 2), "{dials} connections in {seconds} s");

        let object = json!({"metadata": {"name": "lost"}});
        for request in [client.get("/version"), client.post(&team.config_maps(), &object)] {
            expect_retry(&request.send().await?, 503, "API server")?;
        }
        expect_retry(&proxy.client(&unseen_token).get(CONFIG_MAPS).send().await?, 503, "API server")?;
        assert_eq!(proxy.admin("/readyz").await?.status, 200);
        assert_eq!(metric(proxy, "rbac_holding", &[]).await?, 1);

        cluster.start_api_server().await?;
        await_metric(proxy, "rbac_holding", &[], ..1).await?;
        await_metric(proxy, "upstream_watches", &[], 5..).await?;
        self.expect_deliveries(teams, watches).await?;
        assert!(self.upstream_lists()? - lists <= 1, "{} lists", self.upstream_lists()? - lists);
        eventually("one upstream watch", || async {
            let labels = [("verb", "WATCH"), ("resource", "configmaps"), ("scope", "cluster")];
            let watches = cluster.metrics().await?.count("apiserver_longrunning_requests", &labels);
            ensure!(watches == 1, "there are {watches}");
            Ok(())
        })
        .await?;
        await_status(&proxy.client(&unseen_token), CONFIG_MAPS, 200).await.map(drop)
    }

    async fn changes_missed_in_a_restart_end_only_their_watches(&self, mut watches: Vec<Watch>) -> Result<()> {
        let Self { cluster, teams, relay, .. } = self;
        relay.stall();
        relay.cut();
        cluster.admin().delete(&format!("{}/first", teams[0].config_maps())).json().await?;
        cluster.revoke(&teams[1].grant).await?;
        cluster.stop_api_server().await?;
        cluster.start_api_server().await?;
        cluster.config_map(&teams[1].namespace, "no-longer-theirs").await?;
        relay.cut();
        relay.resume();

        for watch in watches.drain(..2) {
            expect_end(watch, Some(410)).await?;
        }
        await_metric(&self.proxy, "rbac_holding", &[], ..1).await?;
        self.expect_deliveries(&teams[2..], &mut watches).await
    }

    async fn expect_deliveries(&self, teams: &[Team], watches: &mut [Watch]) -> Result<()> {
        let deliveries = teams.iter().zip(watches).map(|(team, watch)| team.expect_delivery(&self.cluster, watch));
        try_join_all(deliveries).await.map(drop)
    }

    /// The cluster-wide lists of ConfigMaps that the server has answered for the proxy.
    fn upstream_lists(&self) -> Result<usize> {
        let events = self.cluster.audit_events("\"requestURI\":\"/api/v1/configmaps?")?.into_iter();
        let lists = events.filter(|event| event["verb"] == "list" && event["responseStatus"]["code"] == 200);
        Ok(lists.filter(|event| text(&event["userAgent"]).starts_with("tenantmux/")).count())
    }
}
