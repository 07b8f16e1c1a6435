//! Where the load goes: a control plane on loopback that this tool runs, or the user's own cluster.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use testbed::{Client, ControlPlane, Endpoint, Proxy, RunningTool};

use crate::options::{ClusterOptions, Options, Scale};
use crate::usage::Meter;

/// The benchmark measures cost, so no limit may refuse its load.
const LIMITS: &str =
    "{watches: 1000000, requestsPerSecond: 1000000, burst: 1000000, concurrentLists: 100000, bufferedBytes: 4Gi}";

pub enum Site {
    Loopback { cluster: Box<ControlPlane>, proxy_bin: PathBuf },
    Remote { server: Endpoint, token: String, proxy: Endpoint, proxy_pid: Option<u32> },
}

/// What tenants connect to during one run.
pub struct Front {
    pub endpoint: Endpoint,
    pub proxy_meter: Meter,
    /// A proxy that was started for this run.
    pub started: Option<Proxy>,
    /// A yardstick's program, which ends with the run.
    _yardstick: Option<RunningTool>,
}

impl Front {
    fn new(endpoint: Endpoint, proxy_meter: Meter) -> Self {
        Self { endpoint, proxy_meter, started: None, _yardstick: None }
    }

    pub fn of_yardstick(endpoint: Endpoint, program: RunningTool) -> Self {
        let front = Self::new(endpoint, Meter::Process(program.process.pid()));
        Self { _yardstick: Some(program), ..front }
    }
}

impl Site {
    pub async fn open(options: &Options, api_server_flags: &[&str]) -> Result<Self> {
        if let Some(ClusterOptions { server, server_ca, token_file, proxy, proxy_ca, proxy_pid }) = &options.cluster {
            return Ok(Self::Remote {
                server: endpoint(server, server_ca)?,
                token: read(token_file)?.trim().to_owned(),
                proxy: endpoint(proxy, proxy_ca)?,
                proxy_pid: *proxy_pid,
            });
        }
        let proxy_bin = options.proxy_bin.clone().context("--proxy-bin is required")?;
        ensure!(proxy_bin.is_file(), "--proxy-bin: there is no file {}", proxy_bin.display());
        let flags = if options.scale == Scale::Full { api_server_flags } else { &[] };
        let builder = ControlPlane::builder().etcd_flag("--quota-backend-bytes=8589934592");
        let cluster = flags.iter().fold(builder, |builder, flag| builder.flag(*flag)).start().await?;
        Ok(Self::Loopback { cluster: Box::new(cluster), proxy_bin })
    }

    pub fn control_plane(&self) -> Option<&ControlPlane> {
        match self {
            Self::Loopback { cluster, .. } => Some(cluster),
            Self::Remote { .. } => None,
        }
    }

    /// A client of the API server itself, on a new connection.
    pub fn direct(&self, token: &str) -> Client {
        self.server().client(token)
    }

    pub fn admin(&self) -> Client {
        match self {
            Self::Loopback { cluster, .. } => cluster.admin(),
            Self::Remote { token, .. } => self.direct(token),
        }
    }

    fn server(&self) -> Endpoint {
        match self {
            Self::Loopback { cluster, .. } => cluster.endpoint(),
            Self::Remote { server, .. } => server.clone(),
        }
    }

    pub async fn version(&self) -> Result<String> {
        let version = self.admin().get("/version").json().await.context("cannot reach the API server")?;
        Ok(version["gitVersion"].as_str().unwrap_or("unknown").to_owned())
    }

    pub fn api_server_meter(&self) -> Result<Meter> {
        Ok(match self {
            Self::Loopback { cluster, .. } => Meter::Process(cluster.api_server_pid()?),
            Self::Remote { .. } => Meter::Metrics(self.admin()),
        })
    }

    pub fn no_front(&self) -> Front {
        Front::new(self.server(), Meter::Missing)
    }

    /// `unreadable` is the tenants' setting of that name, for a proxy that this tool starts.
    pub async fn proxy(&self, unreadable: &str) -> Result<Front> {
        Ok(match self {
            Self::Loopback { cluster, proxy_bin } => {
                let config =
                    format!("defaults: {{limits: {LIMITS}, unreadable: {unreadable}}}\ncache: {{maxBytes: 8Gi}}\n");
                let proxy = Proxy::builder(proxy_bin).config(&config).quiet().start(cluster).await?;
                let front = Front::new(proxy.endpoint(), Meter::Process(proxy.pid()));
                Front { started: Some(proxy), ..front }
            }
            Self::Remote { proxy, proxy_pid, .. } => {
                Front::new(proxy.clone(), proxy_pid.map_or(Meter::Missing, Meter::Process))
            }
        })
    }
}

fn endpoint(url: &str, ca: &Path) -> Result<Endpoint> {
    let uri = url.parse::<http::Uri>().ok().filter(|uri| uri.scheme_str() == Some("https") && uri.path() == "/");
    let uri = uri.with_context(|| format!("{url:?} is not of the form https://HOST[:PORT]"))?;
    let address = format!("{}:{}", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(443));
    Ok(Endpoint { address, ca: read(ca)? })
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}
