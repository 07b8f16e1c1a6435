//! However one client fills `--max-connections`, its neighbour gets in and keeps what it has.

use anyhow::Result;
use futures_util::{StreamExt, future::try_join_all};
use testbed::{Client, ControlPlane, PATIENCE, Proxy};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_tungstenite::tungstenite::ClientRequestBuilder;

use crate::tenants::support::{CONFIG_MAPS, Team, await_metric, follow, metric, namespaces_seen};

const LIMIT: i64 = 16;

struct Street {
    cluster: &'static ControlPlane,
    proxy: Proxy,
    greedy: Team,
    quiet: Team,
}

impl Street {
    async fn new() -> Result<Self> {
        let cluster = ControlPlane::shared().await?;
        let (greedy, quiet) = Team::pair(cluster).await?;
        let flags = [format!("--max-connections={LIMIT}"), "--handshake-timeout=1h".to_owned()];
        Ok(Self { cluster, proxy: crate::proxy().flags(flags).start(cluster).await?, greedy, quiet })
    }

    /// Takes every connection but one with `hold`, and returns what that gave. The neighbour then opens two more.
    async fn withstands<T>(&self, hold: impl AsyncFn(Client) -> Result<T>) -> Result<Vec<T>> {
        let mut watches = vec![follow(&self.quiet.client(&self.proxy), CONFIG_MAPS).await?];
        let mut held = Vec::new();
        for _ in 1..LIMIT {
            held.push(hold(self.greedy.client(&self.proxy)).await?);
        }
        await_metric(&self.proxy, "connections", &[], LIMIT..=LIMIT).await?;
        for _ in 0..2 {
            watches.push(follow(&self.quiet.client(&self.proxy), CONFIG_MAPS).await?);
        }
        assert_eq!((self.refusals("displaced").await?, self.refusals("connections").await?), (2, 0));
        self.cluster.config_map(&self.quiet.namespace, "news").await?;
        for watch in &mut watches {
            assert_eq!(watch.change().await?.name(), "news");
        }
        Ok(held)
    }

    async fn refusals(&self, reason: &str) -> Result<i64> {
        metric(&self.proxy, "refusals_total", &[("reason", reason)]).await
    }
}

#[tokio::test]
async fn idle_connections_give_way() -> Result<()> {
    Street::new().await?.withstands(async |client| namespaces_seen(&client).await.map(|_| client)).await.map(drop)
}

#[tokio::test]
async fn connections_with_a_watch_each_give_way() -> Result<()> {
    let street = Street::new().await?;
    let _watches = street.withstands(async |client| follow(&client, CONFIG_MAPS).await).await?;
    // The neighbour's three have closed too.
    await_metric(&street.proxy, "watches", &[], LIMIT - 3..=LIMIT - 3).await
}

#[tokio::test]
async fn tunnels_give_way() -> Result<()> {
    let street = Street::new().await?;
    let url: http::Uri = format!("wss://{}{CONFIG_MAPS}?watch=1", street.proxy.address()).parse()?;
    let request = ClientRequestBuilder::new(url).with_header("origin", "https://example.com");
    let request = request.with_header("authorization", format!("Bearer {}", street.greedy.account.token));
    let open = async |client: Client| {
        Ok(tokio_tungstenite::client_async(request.clone(), client.http1().connect().await?).await?.0)
    };
    for socket in street.withstands(open).await?.into_iter().rev().take(2) {
        timeout(PATIENCE, socket.take_while(|message| std::future::ready(message.is_ok())).count()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn stalled_requests_give_way() -> Result<()> {
    let street = Street::new().await?;
    let (target, token) = (street.greedy.config_maps(), &street.greedy.account.token);
    let head = format!(
        "POST {target} HTTP/1.1\r\nHost: proxy\r\nAuthorization: Bearer {token}\r\n\
         Content-Type: application/json\r\nContent-Length: 100\r\nExpect: 100-continue\r\n\r\n"
    );
    let stall = async |client: Client| {
        let mut stream = client.http1().connect().await?;
        stream.write_all(head.as_bytes()).await?;
        stream.flush().await?;
        // The first byte of "100 Continue" shows that the request is under way.
        timeout(PATIENCE, stream.read_u8()).await??;
        Ok(stream)
    };
    street.withstands(stall).await.map(drop)
}

#[tokio::test]
async fn connections_that_never_authenticate_give_way() -> Result<()> {
    let street = Street::new().await?;
    let mut held = street.withstands(async |_| Ok(TcpStream::connect(street.proxy.address()).await?)).await?;
    assert!(timeout(PATIENCE, held[0].read_u8()).await?.is_err());
    Ok(())
}

#[tokio::test]
async fn tenant_that_keeps_reconnecting_displaces_only_itself_and_no_shared_connection() -> Result<()> {
    let street = Street::new().await?;
    let Street { cluster, proxy, greedy, quiet } = &street;
    let mut held = try_join_all((1..LIMIT).map(async |_| follow(&greedy.client(proxy), CONFIG_MAPS).await)).await?;
    // The newest, and so the first to go if it were the greedy tenant's alone.
    let balancer = greedy.client(proxy);
    held.push(follow(&balancer, CONFIG_MAPS).await?);
    let mut shared = follow(&balancer.with_token(&quiet.account.token), CONFIG_MAPS).await?;

    for _ in 0..2 * LIMIT {
        held.push(follow(&greedy.client(proxy), CONFIG_MAPS).await?);
    }
    assert_eq!(street.refusals("displaced").await?, 2 * LIMIT);
    assert_eq!(namespaces_seen(&quiet.client(proxy)).await?, [&*quiet.namespace]);
    quiet.expect_delivery(cluster, &mut shared).await
}

#[tokio::test]
async fn replica_full_of_evenly_spread_busy_clients_refuses_more() -> Result<()> {
    let street = Street::new().await?;
    let (third, fourth) = Team::pair(street.cluster).await?;
    let teams = [&street.greedy, &street.quiet, &third, &fourth].repeat(4);
    let watches = teams.iter().map(async |team| follow(&team.client(&street.proxy), CONFIG_MAPS).await);
    let _watches = try_join_all(watches).await?;
    assert!(namespaces_seen(&third.client(&street.proxy)).await.is_err());
    assert_eq!((street.refusals("displaced").await?, street.refusals("connections").await?), (0, 1));
    Ok(())
}
