//! Two API servers behind a TCP balancer. Each scenario begins with all of a proxy's connections at the second.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use testbed::{ApiServer, Balancer, Client, ControlPlane, Next, Proxy, ProxyBuilder, Relay, Watch, eventually, unique};

use super::support::Scenarios;
use super::traffic::{MayWait, Traffic};
use crate::credentials::{PROXY_USER, holder_of};
use crate::scene::{CONFIG_MAPS, list_and_watch};
use crate::tenants::support::{Team, expect_added, follow, namespaces_seen};

fn proxy(more_config: &str) -> ProxyBuilder {
    crate::proxy().config(&format!("resources: {{secrets: {{cache: forward}}}}\n{more_config}"))
}

#[tokio::test]
async fn tenants_follow_the_balancer_to_the_other_server() -> Result<()> {
    let cluster = ControlPlane::builder().start().await?;
    let link_to_etcd = Relay::start(cluster.etcd().address()).await?;
    let etcd = format!("--etcd-servers=http://{}", link_to_etcd.address());
    let second =
        cluster.add_api_server(&[&etcd, "--shutdown-delay-duration=1s", "--shutdown-send-retry-after"]).await?;
    let plane = Plane { second, link_to_etcd, cluster };

    let mut scenarios = Scenarios::default();
    scenarios.run("connections age", plane.connections_age()).await;
    scenarios.run("a server loses etcd", Box::pin(plane.server_loses_etcd())).await;
    plane.link_to_etcd.resume();
    scenarios.run("a server stops", plane.server_stops()).await;
    scenarios.finish()
}

struct Plane {
    second: ApiServer,
    link_to_etcd: Relay,
    cluster: ControlPlane,
}

impl Plane {
    fn both(&self) -> [&ApiServer; 2] {
        [self.cluster.api_server(), &self.second]
    }

    async fn proxy_at_second(&self, balancer: &Balancer, proxy: ProxyBuilder) -> Result<Proxy> {
        balancer.steer(&[&self.second]);
        proxy.upstream(balancer.address()).start(&self.cluster).await
    }

    async fn connections_age(&self) -> Result<()> {
        let (cluster, balancer) = (&self.cluster, Balancer::unchecked(&self.both()).await?);
        let team = Traffic::onboard(cluster).await?;
        let proxy = self.proxy_at_second(&balancer, proxy("").flags(["--upstream-max-connection-age=2s"])).await?;
        let traffic = Traffic::new(cluster, team, &proxy).await?;
        let keys = format!("{}?fieldSelector=metadata.name%3Dkey&watch=1", traffic.team.secrets());
        let mut forwarded = traffic.client.watch(&keys).await?;
        // Besides the server's own.
        let rbac_watches = cluster.open_watches("clusterrolebindings").await?;

        balancer.steer(&[cluster.api_server()]);
        let moved = eventually("load to reach the first server", || async {
            let labels = [("verb", "PATCH"), ("resource", "secrets")];
            ensure!(cluster.metrics().await?.count("apiserver_request_total", &labels) > 0, "no call has");
            ensure!(cluster.open_watches("clusterrolebindings").await? > rbac_watches, "no feed has");
            Ok(())
        });
        traffic.during(MayWait::LargeBodies, moved).await?;

        cluster.create(&traffic.team.secrets(), &json!({"metadata": {"name": "key"}})).await?;
        expect_added(&mut forwarded, "key").await.context("the forwarded watch")?;
        traffic.check().await
    }

    /// Without health checks, every other new connection leads to the same server again.
    async fn server_loses_etcd(&self) -> Result<()> {
        let (checked, unchecked) = (Balancer::checked(&self.both()).await?, Balancer::unchecked(&self.both()).await?);
        let (for_tokens, for_certified) =
            (Balancer::checked(&self.both()).await?, Balancer::checked(&self.both()).await?);
        let server = json!({
            "server": format!("https://{}", for_certified.address()),
            "certificate-authority": self.cluster.ca_file(),
        });
        let holder = holder_of(&self.cluster.ca().client(PROXY_USER, &[])?);
        let with_tokens = proxy("forwarding: token\n");
        let (one, other, by_token, certified) = tokio::try_join!(
            self.settle(&checked, proxy("")),
            self.settle(&unchecked, proxy("")),
            self.settle(&for_tokens, with_tokens.clone()),
            self.settle(&for_certified, with_tokens.kubeconfig(&server, &holder)),
        )?;

        self.link_to_etcd.stall();
        let recovery = async |tenant: Tenant| expect_cut(Box::pin(tenant.recovers(&self.cluster)).await?).await;
        // The last cannot check on the connections that carry callers' tokens, so it cuts no stream.
        let (one, other, by_token, certified) = tokio::join!(
            recovery(one),
            recovery(other),
            recovery(by_token),
            Box::pin(certified.recovers(&self.cluster))
        );
        one.context("with health checks")?;
        other.context("without health checks")?;
        by_token.context("with callers' tokens")?;
        certified.map(drop).context("with callers' tokens, and a certificate of its own")
    }

    async fn settle(&self, balancer: &Balancer, proxy: ProxyBuilder) -> Result<Tenant> {
        let team = Team::onboard(&self.cluster).await?;
        let proxy = self.proxy_at_second(balancer, proxy).await?;
        let client = team.client(&proxy);
        let watches = [follow(&client, CONFIG_MAPS).await?, list_and_watch(&client, &team.config_maps()).await?.1];
        // Forwarded streams have a connection of their own.
        let forwarded = follow(&client, &team.secrets()).await?;
        balancer.steer(&self.both());
        Ok(Tenant { team, client, watches, forwarded, _proxy: proxy })
    }

    async fn server_stops(&self) -> Result<()> {
        eventually("the second server to have etcd", || async {
            self.second.admin().get("/readyz").send().await?.ok()
        })
        .await?;
        let (balancer, team) = (Balancer::checked(&self.both()).await?, Traffic::onboard(&self.cluster).await?);
        let proxy = self.proxy_at_second(&balancer, proxy("")).await?;
        let traffic = Traffic::new(&self.cluster, team, &proxy).await?;

        balancer.steer(&self.both());
        traffic.during(MayWait::All, self.second.stop()).await?;
        traffic.check().await
    }
}

struct Tenant {
    team: Team,
    client: Client,
    watches: [Watch; 2],
    forwarded: Watch,
    _proxy: Proxy,
}

impl Tenant {
    async fn recovers(mut self, cluster: &ControlPlane) -> Result<Self> {
        let Self { team, client, watches, .. } = &mut self;
        let began = Instant::now();
        cluster.config_map(&team.namespace, "meanwhile").await?;
        for watch in &mut *watches {
            expect_added(watch, "meanwhile").await?;
        }
        eprintln!("watches went on after {:.1?}", began.elapsed());

        // A server without etcd would keep each attempt for a minute.
        let secrets = format!("{}?timeout=2s", team.secrets());
        let newcomer = client.with_token(&cluster.token(&team.namespace, &team.account.name).await?);
        let name = eventually("a new token's write", || async {
            let name = unique("key");
            newcomer.post(&secrets, &json!({"metadata": {"name": name}})).json().await.map(|_| name)
        })
        .await?;
        ensure!(namespaces_seen(&newcomer).await? == [&*team.namespace]);
        let key = format!(
            "{}?watch=1&timeoutSeconds=2&resourceVersion=0&fieldSelector=metadata.name%3D{name}",
            team.secrets()
        );
        eventually("a forwarded watch", || async { expect_added(&mut newcomer.watch(&key).await?, &name).await })
            .await?;
        eprintln!("all else worked after {:.1?}", began.elapsed());

        cluster.config_map(&team.namespace, "afterwards").await?;
        for watch in watches {
            expect_added(watch, "afterwards").await?;
        }
        Ok(self)
    }
}

async fn expect_cut(tenant: Tenant) -> Result<()> {
    let (_, ending) = tenant.forwarded.finish().await.context("the forwarded watch at the sick server")?;
    ensure!(ending != Next::Eof, "it ended as if it were complete");
    Ok(())
}
