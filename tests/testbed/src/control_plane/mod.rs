//! etcd and kube-apiserver on loopback, and the faults that can be done to them.

mod api_server;
mod builder;
mod etcd;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, ensure};
pub use api_server::ApiServer;
pub use builder::{ControlPlaneBuilder, WebhookOrder};
pub use etcd::Etcd;
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::OnceCell;

use crate::{
    Authority, Client, Credential, Endpoint, Metrics, Port, Process, Reply, Signal, Tool, repository, scratch_dir,
};

/// A running control plane. It holds no connection and no task, so any runtime may use it.
pub struct ControlPlane {
    // Fields drop in order: the processes go before their folder.
    controller_manager: Option<Process>,
    api_server: ApiServer,
    etcd: Etcd,
    second_etcd: Option<Etcd>,
    ca: Authority,
    bin_dir: PathBuf,
    dir: TempDir,
}

impl ControlPlane {
    pub fn builder() -> ControlPlaneBuilder {
        ControlPlaneBuilder::default()
    }

    /// The control plane that all tests of this process share, with the audit log on.
    /// Tests that stop or freeze one start their own.
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<Result<ControlPlane>> = OnceCell::const_new();
        let started = SHARED.get_or_init(|| Self::builder().audit_log().start()).await;
        started.as_ref().map_err(|error| anyhow!("the shared control plane did not start: {error:#}"))
    }

    async fn launch(options: ControlPlaneBuilder) -> Result<Self> {
        let bin_dir = options.variant.bin_dir().await?;
        let dir = scratch_dir("cluster")?;
        let ca = Authority::new("testbed")?;
        let admin_token = format!("{:032x}", fastrand::u128(..));
        let mut options = options.user(&admin_token, "admin", "admin", &["system:masters"]);
        options.write_files(dir.path(), &ca)?;

        let etcd = Etcd::start(&bin_dir, dir.path(), "etcd", &options.etcd_flags).await?;
        let mut second_etcd = None;
        if let Some(resource) = options.kept_apart.take() {
            let etcd = second_etcd.insert(Etcd::start(&bin_dir, dir.path(), "second-etcd", &options.etcd_flags).await?);
            options = options.flag(format!("--etcd-servers-overrides={resource}#http://{}", etcd.address()));
        }
        let port = Port::reserve()?;
        let api_server = ApiServer {
            process: Mutex::default(),
            program: bin_dir.join("kube-apiserver"),
            flags: options.api_server_flags(dir.path(), port.address(), etcd.address()),
            log: dir.path().join("apiserver.log"),
            ca: ca.pem(),
            port,
            admin_token,
        };
        let mut cluster = Self { controller_manager: None, api_server, etcd, second_etcd, ca, bin_dir, dir };
        let kubeconfig = cluster.admin_kubeconfig();
        cluster.endpoint().write_kubeconfig(&kubeconfig, Credential::Token(cluster.admin_token()), None)?;
        cluster.start_api_server().await?;
        // Validation would download the whole OpenAPI document.
        let create = cluster.kubectl(&kubeconfig).args(["create", "--validate=false", "--filename"]);
        create.args([repository().join("deploy/rbac.yaml")]).run().await?;
        if options.controller_manager {
            cluster.controller_manager = Some(cluster.start_controller_manager().await?);
        }
        Ok(cluster)
    }

    async fn start_controller_manager(&self) -> Result<Process> {
        let mut command = Command::new(self.bin_dir.join("kube-controller-manager"));
        command.current_dir(self.dir()).args([
            "--kubeconfig=admin.kubeconfig",
            "--root-ca-file=ca.crt",
            "--service-account-private-key-file=accounts.key",
            "--flex-volume-plugin-dir=volume-plugins",
            "--leader-elect=false",
            "--secure-port=0",
        ]);
        let process = Process::spawn(&mut command, &self.dir().join("controller-manager.log"))?;
        let admin = self.admin();
        let roles_are_aggregated = || async {
            let role = admin.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/admin").json().await?;
            ensure!(role["rules"].to_string().contains("pods/log"), "the admin role does not include view yet");
            Ok(())
        };
        process.wait_ready(roles_are_aggregated).await?;
        Ok(process)
    }

    /// Starts one more API server on the same etcd. It has the first one's flags, but for those given here.
    pub async fn add_api_server(&self, flags: &[&str]) -> Result<ApiServer> {
        let (first, port) = (&self.api_server, Port::reserve()?);
        let number = port.address().port();
        let mut own_flags = vec![format!("--secure-port={number}")];
        own_flags.extend(flags.iter().map(ToString::to_string));
        let server = ApiServer {
            process: Mutex::default(),
            program: first.program.clone(),
            flags: builder::overridden(first.flags.iter().map(String::as_str), &own_flags),
            log: self.dir().join(format!("apiserver-{number}.log")),
            ca: first.ca.clone(),
            port,
            admin_token: first.admin_token.clone(),
        };
        server.start().await?;
        Ok(server)
    }

    /// The first API server, to which the control plane's own clients and methods go.
    pub fn api_server(&self) -> &ApiServer {
        &self.api_server
    }

    pub fn etcd(&self) -> &Etcd {
        &self.etcd
    }

    pub fn second_etcd(&self) -> Result<&Etcd> {
        self.second_etcd.as_ref().context("this control plane has one etcd")
    }

    pub fn address(&self) -> SocketAddr {
        self.api_server.address()
    }

    pub fn endpoint(&self) -> Endpoint {
        self.api_server.endpoint()
    }

    /// A direct client, on a new connection.
    pub fn client(&self, token: &str) -> Client {
        self.endpoint().client(token)
    }

    /// A direct client in `system:masters`, on a new connection.
    pub fn admin(&self) -> Client {
        self.api_server.admin()
    }

    pub fn admin_token(&self) -> &str {
        &self.api_server.admin_token
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.dir().join("admin.kubeconfig")
    }

    /// Signs the API server's and the proxies' certificates. The API server accepts its client certificates.
    pub fn ca(&self) -> &Authority {
        &self.ca
    }

    pub fn ca_file(&self) -> PathBuf {
        self.dir().join("ca.crt")
    }

    /// Holds certificates, etcd's data and the logs (`etcd.log`, `apiserver.log`).
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn bin_dir(&self) -> &Path {
        &self.bin_dir
    }

    pub fn kubectl(&self, kubeconfig: &Path) -> Tool {
        Tool::new(&self.bin_dir.join("kubectl"), kubeconfig)
    }

    pub fn helm(&self, kubeconfig: &Path) -> Tool {
        Tool::new(&self.bin_dir.join("helm"), kubeconfig)
    }

    pub fn audit_log(&self) -> PathBuf {
        self.dir().join("audit.log")
    }

    /// The audit events so far whose JSON contains `text`, such as a namespace's name. A request is logged just
    /// after its response, and a watch twice: at stages `ResponseStarted` and `ResponseComplete`.
    pub fn audit_events(&self, text: &str) -> Result<Vec<Value>> {
        let log = fs::read(self.audit_log()).context("this control plane has no audit log")?;
        let log = String::from_utf8_lossy(&log);
        let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.contains(text));
        Ok(lines.map(serde_json::from_str).collect::<Result<_, _>>()?)
    }

    /// The API server's metrics.
    pub async fn metrics(&self) -> Result<Metrics> {
        self.api_server.metrics().await
    }

    /// How many watches of `resource`, such as `configmaps`, the API server is serving, its own included.
    pub async fn open_watches(&self, resource: &str) -> Result<i64> {
        Ok(self.metrics().await?.count("apiserver_longrunning_requests", &[("verb", "WATCH"), ("resource", resource)]))
    }

    /// Posts to etcd's JSON gateway, behind the API server's back.
    pub async fn etcd_call(&self, path: &str, body: &Value) -> Result<Reply> {
        self.etcd.call(path, body).await
    }

    pub fn etcd_pid(&self) -> u32 {
        self.etcd.process.pid()
    }

    pub fn api_server_pid(&self) -> Result<u32> {
        Ok(self.api_server.running()?.pid())
    }

    /// Starts the API server on its usual port, and waits until it is ready.
    pub async fn start_api_server(&self) -> Result<()> {
        self.api_server.start().await
    }

    /// Stops the API server with SIGTERM, and waits until it has gone.
    pub async fn stop_api_server(&self) -> Result<()> {
        self.api_server.stop().await
    }

    /// Stops the API server with SIGKILL.
    pub fn kill_api_server(&self) -> Result<()> {
        self.api_server.kill()
    }

    /// Kills the API server and starts it again.
    pub async fn restart_api_server(&self) -> Result<()> {
        self.kill_api_server()?;
        self.start_api_server().await
    }

    /// Suspends etcd. Its connections stay open.
    pub fn freeze_etcd(&self) -> Result<()> {
        self.etcd.process.signal(Signal::Stop)
    }

    pub fn thaw_etcd(&self) -> Result<()> {
        self.etcd.process.signal(Signal::Cont)
    }
}
