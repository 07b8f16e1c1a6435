//! Running a tenantmux binary in front of an API server.

use std::ffi::OsString;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::Result;
use serde_json::Value;
use tempfile::TempDir;

use crate::process::write_file;
use crate::{
    Authority, Client, ControlPlane, Credential, Endpoint, Metrics, PATIENCE, Port, Process, Reply, Signal, scratch_dir,
};

const CONFIG: &str = "config.yaml";
const KUBECONFIG: &str = "upstream.kubeconfig";
const LOG: &str = "proxy.log";

#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ProxyBuilder {
    binary: PathBuf,
    config: Option<String>,
    flags: Vec<OsString>,
    env: Vec<(String, OsString)>,
    files: Vec<(String, String)>,
    upstream: Option<SocketAddr>,
    token: Option<String>,
    quiet: bool,
}

impl ProxyBuilder {
    /// The text of the config file. Without this the proxy gets no `--config`.
    pub fn config(self, yaml: &str) -> Self {
        Self { config: Some(yaml.to_owned()), ..self }
    }

    /// Adds flags to `tenantmux serve`. It runs in [`Proxy::dir`], so relative paths land there.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.to_owned(), value.into()));
        self
    }

    /// Puts a file in [`Proxy::dir`] before the proxy starts, in place of any usual one of that name.
    pub fn file(mut self, name: &str, contents: &str) -> Self {
        self.files.push((name.to_owned(), contents.to_owned()));
        self
    }

    /// Runs with these entries of a kubeconfig. Their relative paths start at [`Proxy::dir`].
    pub fn kubeconfig(self, cluster: &Value, user: &Value) -> Self {
        self.file(KUBECONFIG, &crate::kubeconfig::render(cluster, user, None))
    }

    /// Reaches the API server at this address, such as a [`Relay`](crate::Relay)'s.
    pub fn upstream(self, address: SocketAddr) -> Self {
        Self { upstream: Some(address), ..self }
    }

    /// Runs with this token in place of one for the account in `deploy/rbac.yaml`.
    pub fn token(self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self }
    }

    /// Prints no log on drop. For programs, whose output no test harness holds back.
    pub fn quiet(self) -> Self {
        Self { quiet: true, ..self }
    }

    /// Starts the proxy and waits until it is ready.
    pub async fn start(self, cluster: &ControlPlane) -> Result<Proxy> {
        let proxy = self.spawn(cluster).await?;
        proxy.wait_ready().await?;
        Ok(proxy)
    }

    /// Starts the proxy and does not wait.
    pub async fn spawn(self, cluster: &ControlPlane) -> Result<Proxy> {
        let token = match &self.token {
            Some(token) => token.clone(),
            None => cluster.token("tenantmux", "tenantmux").await?,
        };
        let upstream = cluster.endpoint().via(self.upstream.unwrap_or(cluster.address()));
        self.spawn_before(&upstream, &token, cluster.ca())
    }

    /// Starts the proxy in front of any server, with a serving certificate from `ca`, and does not wait.
    pub fn spawn_before(self, upstream: &Endpoint, token: &str, ca: &Authority) -> Result<Proxy> {
        let dir = scratch_dir("proxy")?;
        let file = |name| dir.path().join(name);
        let serving = ca.server()?;
        fs::write(file("tls.crt"), serving.cert)?;
        fs::write(file("tls.key"), serving.key)?;
        fs::write(file("token"), token)?;
        upstream.write_kubeconfig(&file(KUBECONFIG), Credential::TokenFile(&file("token")), None)?;
        for (name, contents) in &self.files {
            fs::write(dir.path().join(name), contents)?;
        }

        let (port, admin_port) = (Port::reserve()?, Port::reserve()?);
        let mut command = Command::new(std::path::absolute(&self.binary)?);
        command.current_dir(dir.path()).envs(self.env).arg("serve").arg("--kubeconfig").arg(file(KUBECONFIG));
        command.arg("--tls-cert").arg(file("tls.crt")).arg("--tls-key").arg(file("tls.key"));
        command.arg(format!("--listen={}", port.address())).arg(format!("--admin-listen={}", admin_port.address()));
        if let Some(config) = &self.config {
            fs::write(file(CONFIG), config)?;
            command.arg("--config").arg(file(CONFIG));
        }
        if !self.flags.iter().any(|flag| flag.to_string_lossy().starts_with("--drain-delay")) {
            command.arg("--drain-delay=0s");
        }
        let process = Process::spawn(command.args(self.flags), &file(LOG))?;
        Ok(Proxy { process, command, port, admin_port, ca: ca.pem(), quiet: self.quiet, dir })
    }
}

/// A running proxy, killed on drop. It then prints the end of its log, which the test harness shows on a failure.
pub struct Proxy {
    process: Process,
    command: Command,
    port: Port,
    admin_port: Port,
    ca: String,
    quiet: bool,
    dir: TempDir,
}

impl Proxy {
    pub fn builder(binary: impl Into<PathBuf>) -> ProxyBuilder {
        ProxyBuilder { binary: binary.into(), ..ProxyBuilder::default() }
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.admin_port.address()
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint { address: self.address().to_string(), ca: self.ca.clone() }
    }

    /// A client of the proxy, on a new connection.
    pub fn client(&self, token: &str) -> Client {
        self.endpoint().client(token)
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// Holds `tls.crt`, `tls.key`, `token`, `upstream.kubeconfig`, `upstream.ca.crt`, `config.yaml` and `proxy.log`.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Replaces a file of [`dir`](Self::dir) in one step.
    pub fn write(&self, name: &str, contents: &str) -> Result<()> {
        write_file(&self.dir().join(name), contents)
    }

    /// Replaces the config file. Sends no signal.
    pub fn write_config(&self, yaml: &str) -> Result<()> {
        self.write(CONFIG, yaml)
    }

    /// Everything that it has printed, across restarts.
    pub fn logs(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join(LOG)).unwrap_or_default()).into_owned()
    }

    /// A GET on the admin port.
    pub async fn admin(&self, target: &str) -> Result<Reply> {
        Reply::from_plain_http(self.admin_address(), target).await
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        Ok(Metrics { text: self.admin("/metrics").await?.ok()?.text() })
    }

    pub async fn status(&self) -> Result<Value> {
        self.admin("/status.json").await?.ok()?.json()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.process.signal(signal)
    }

    pub async fn wait_ready(&self) -> Result<()> {
        self.process.wait_ready(|| async { self.admin("/readyz").await?.ok().map(drop) }).await
    }

    pub async fn wait_exit(&self) -> Result<ExitStatus> {
        self.process.wait(PATIENCE).await
    }

    /// Kills it, unless it has ended, starts it again on the same ports and files, and waits until it is ready.
    pub async fn restart(&mut self) -> Result<()> {
        self.process.kill();
        self.process = Process::spawn(&mut self.command, &self.dir.path().join(LOG))?;
        self.wait_ready().await
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if !self.quiet {
            eprintln!("--- the proxy's log ends:\n{}\n---", self.process.log_tail());
        }
    }
}
