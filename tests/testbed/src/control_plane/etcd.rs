//! One etcd, with revisions of its own.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Port, Process, Reply};

/// `testbed` in base64. It lies outside the API server's prefix.
const SCRATCH_KEY: &str = "dGVzdGJlZA==";

pub struct Etcd {
    pub(super) process: Process,
    client_port: Port,
    _peer_port: Port,
}

impl Etcd {
    /// Keeps its data in `dir/NAME`, and its log in `dir/NAME.log`.
    pub(super) async fn start(bin_dir: &Path, dir: &Path, name: &str, flags: &[String]) -> Result<Self> {
        let (client_port, peer_port) = (Port::reserve()?, Port::reserve()?);
        let (client, peer) = (client_port.address(), peer_port.address());
        let mut command = Command::new(bin_dir.join("etcd"));
        command.current_dir(dir).args([
            &format!("--data-dir={name}"),
            "--unsafe-no-fsync",
            &format!("--listen-client-urls=http://{client}"),
            &format!("--advertise-client-urls=http://{client}"),
            &format!("--listen-peer-urls=http://{peer}"),
            &format!("--initial-advertise-peer-urls=http://{peer}"),
            &format!("--initial-cluster=default=http://{peer}"),
        ]);
        let process = Process::spawn(command.args(flags), &dir.join(name).with_extension("log"))?;
        process.wait_ready(|| async { Reply::from_plain_http(client, "/health").await?.ok().map(drop) }).await?;
        Ok(Self { process, client_port, _peer_port: peer_port })
    }

    pub fn address(&self) -> SocketAddr {
        self.client_port.address()
    }

    pub async fn revision(&self) -> Result<u64> {
        self.revision_after("/v3/kv/range").await
    }

    /// Writes a key that no API server reads, until the revision is at least `revision`.
    pub async fn advance_to(&self, revision: u64) -> Result<()> {
        while self.revision_after("/v3/kv/put").await? < revision {}
        Ok(())
    }

    async fn revision_after(&self, path: &str) -> Result<u64> {
        let answer = self.call(path, &json!({"key": SCRATCH_KEY})).await?.ok()?.json()?;
        Ok(answer["header"]["revision"].as_str().with_context(|| format!("no revision in {answer}"))?.parse()?)
    }

    pub(super) async fn call(&self, path: &str, body: &Value) -> Result<Reply> {
        Reply::from_plain_request(self.address(), http::Request::post(path), body.to_string().into()).await
    }
}
