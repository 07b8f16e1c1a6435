//! One kube-apiserver, which keeps its port across restarts.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};

use crate::{Client, Endpoint, Metrics, PATIENCE, Port, Process, Signal, eventually};

pub struct ApiServer {
    pub(super) process: Mutex<Option<Arc<Process>>>,
    pub(super) port: Port,
    pub(super) program: PathBuf,
    pub(super) flags: Vec<String>,
    pub(super) log: PathBuf,
    pub(super) ca: String,
    pub(super) admin_token: String,
}

impl ApiServer {
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint { address: self.address().to_string(), ca: self.ca.clone() }
    }

    /// A client in `system:masters`, on a new connection.
    pub fn admin(&self) -> Client {
        self.endpoint().client(&self.admin_token)
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        Ok(Metrics { text: self.admin().get("/metrics").send().await?.ok()?.text() })
    }

    pub(super) fn running(&self) -> Result<Arc<Process>> {
        self.process.lock().expect("not poisoned").clone().context("the API server is not running")
    }

    /// Starts it, and waits until it is ready.
    pub async fn start(&self) -> Result<()> {
        ensure!(self.running().is_err(), "the API server is already running");
        let process = Process::spawn(Command::new(&self.program).args(&self.flags), &self.log)?;
        let admin = self.admin();
        process.wait_ready(|| async { admin.get("/readyz").send().await?.ok().map(drop) }).await?;
        *self.process.lock().expect("not poisoned") = Some(Arc::new(process));
        // A controller makes it, shortly after readiness.
        eventually("the default namespace", || admin.get("/api/v1/namespaces/default").json()).await.map(drop)
    }

    /// Stops it with SIGTERM, and waits until it has gone.
    pub async fn stop(&self) -> Result<()> {
        let process = self.running()?;
        process.signal(Signal::Term)?;
        process.wait(2 * PATIENCE).await?;
        self.kill()
    }

    /// Stops it with SIGKILL.
    pub fn kill(&self) -> Result<()> {
        self.process.lock().expect("not poisoned").take().context("the API server is not running")?.kill();
        Ok(())
    }
}
