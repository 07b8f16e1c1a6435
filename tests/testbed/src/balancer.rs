//! A TCP balancer in front of API servers. As with a cloud's, nothing that it learns affects an open connection.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{ApiServer, Endpoint, Relay, eventually};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A server's own check of etcd gives up after 2 s.
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);

struct Backend {
    address: SocketAddr,
    in_rotation: bool,
    healthy: bool,
}

struct Rotation {
    backends: Vec<Backend>,
    turn: usize,
}

impl Rotation {
    /// If no server is healthy, all take their turns.
    fn next(&mut self) -> SocketAddr {
        let offered = || self.backends.iter().filter(|backend| backend.in_rotation);
        let any_healthy = offered().any(|backend| backend.healthy);
        let eligible: Vec<_> = offered().filter(|backend| backend.healthy || !any_healthy).collect();
        self.turn += 1;
        eligible[self.turn % eligible.len()].address
    }
}

/// Gives new connections to its servers in turn, on the runtime that started it. Dropping it closes everything.
pub struct Balancer {
    relay: Relay,
    rotation: Arc<Mutex<Rotation>>,
    checks: JoinSet<()>,
}

impl Balancer {
    /// One that takes every server for healthy.
    pub async fn unchecked(servers: &[&ApiServer]) -> Result<Self> {
        let backend = |server: &&ApiServer| Backend { address: server.address(), in_rotation: true, healthy: true };
        let rotation = Arc::new(Mutex::new(Rotation { backends: servers.iter().map(backend).collect(), turn: 0 }));
        let shared = rotation.clone();
        let relay = Relay::choosing(move || shared.lock().expect("not poisoned").next()).await?;
        Ok(Self { relay, rotation, checks: JoinSet::new() })
    }

    /// One that passes over a server whose `/readyz` fails.
    pub async fn checked(servers: &[&ApiServer]) -> Result<Self> {
        let mut balancer = Self::unchecked(servers).await?;
        for (index, server) in servers.iter().enumerate() {
            balancer.checks.spawn(keep_checking(server.endpoint(), index, balancer.rotation.clone()));
        }
        Ok(balancer)
    }

    pub fn address(&self) -> SocketAddr {
        self.relay.address()
    }

    /// How many connections it has accepted so far.
    pub fn accepted(&self) -> u64 {
        self.relay.accepted()
    }

    /// Gives new connections only to these of its servers.
    pub fn steer(&self, servers: &[&ApiServer]) {
        for backend in &mut self.rotation.lock().expect("not poisoned").backends {
            backend.in_rotation = servers.iter().any(|server| server.address() == backend.address);
        }
    }

    /// Waits until every server has passed its latest check.
    pub async fn wait_healthy(&self) -> Result<()> {
        eventually("the balancer to find its servers healthy", || async {
            let rotation = self.rotation.lock().expect("not poisoned");
            ensure!(rotation.backends.iter().all(|backend| backend.healthy), "a check still fails");
            Ok(())
        })
        .await
    }
}

async fn keep_checking(server: Endpoint, index: usize, rotation: Arc<Mutex<Rotation>>) {
    loop {
        let reply = timeout(CHECK_TIMEOUT, server.anonymous().get("/readyz").send()).await;
        let healthy = matches!(reply, Ok(Ok(reply)) if reply.status == 200);
        rotation.lock().expect("not poisoned").backends[index].healthy = healthy;
        sleep(CHECK_INTERVAL).await;
    }
}
