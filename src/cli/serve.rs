//! `tenantmux serve`: its flags and its logging.

use std::{io::IsTerminal, net::SocketAddr, num::NonZeroUsize, path::PathBuf, time::Duration};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{
    app,
    listener::{self, TlsFiles},
    logging,
};

const EXAMPLES: &str = "\
SIGHUP reloads every file and reopens the audit log. SIGTERM drains.

Examples:
  tenantmux serve --kubeconfig proxy.kubeconfig --tls-cert tls.crt --tls-key tls.key
  tenantmux serve --tls-cert /tls/tls.crt --tls-key /tls/tls.key --admin-listen 0.0.0.0:9090 --config config.yaml";

/// Run the proxy
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The proxy's own kubeconfig [default: $KUBECONFIG, the pod's ServiceAccount, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where tenants connect, over TLS
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:8443", value_parser = address)]
    listen: SocketAddr,
    /// The serving certificate, with any intermediates, in PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: PathBuf,
    /// The serving certificate's private key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: PathBuf,
    /// Where /livez, /readyz, /metrics and /status are served, over plain HTTP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9090", value_parser = address)]
    admin_listen: SocketAddr,
    /// Tenants, limits and cache settings, in YAML or JSON; reloaded when it changes
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Also accept client certificates that this CA signed
    #[arg(long, value_name = "FILE")]
    client_ca: Option<PathBuf>,
    /// Where audit events are appended, as JSON lines; `-` is standard output
    #[arg(long, value_name = "FILE", default_value = "-")]
    audit_log: PathBuf,
    /// How long to go on accepting connections after SIGTERM, while balancers take the replica out
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    drain_delay: Duration,
    /// The time over which a drain spreads the ends of watches
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = duration)]
    drain_period: Duration,
    /// At this many, a new connection displaces one of the heaviest holder, or is closed at once
    #[arg(long, value_name = "N", default_value = "20000")]
    max_connections: NonZeroUsize,
    /// Larger request headers get 431
    #[arg(long, value_name = "BYTES", default_value_t = 65536, value_parser = clap::value_parser!(u32).range(8192..=1 << 20))]
    max_header_bytes: u32,
    /// The limit for a TLS handshake, and again for the first request's headers
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = time_limit)]
    handshake_timeout: Duration,
    /// An older connection to the API server gets no new requests, so that load spreads over the servers
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = connection_age)]
    upstream_max_connection_age: Duration,
    /// The form of the log, which goes to standard error
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// One of error, warn, info and debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Takes `:8443` and `localhost:8443` too, as Kubernetes' own programs do.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    text.parse().map_err(|_| "expected an IP address and a port, such as 0.0.0.0:8443 or [::1]:8443")
}

fn duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if duration > Duration::from_secs(86_400) { Err("more than a day".to_owned()) } else { Ok(duration) }
}

fn time_limit(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|limit| !limit.is_zero()).ok_or_else(|| "nothing can finish in no time".to_owned())
}

fn connection_age(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|age| age.as_secs() > 0).ok_or_else(|| "less than a second".to_owned())
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    logging::start()?;
    // Libraries' debug logs can hold headers, and so tokens.
    let filter =
        Targets::new().with_default(args.log_level.min(LevelFilter::WARN)).with_target("tenantmux", args.log_level);
    let logs = tracing_subscriber::registry().with(filter);
    let lines = tracing_subscriber::fmt::layer().with_writer(|| logging::Writer).with_target(false);
    match args.log_format {
        LogFormat::Text => logs.with(lines.with_ansi(std::io::stderr().is_terminal())).init(),
        LogFormat::Json => logs.with(lines.json().flatten_event(true)).init(),
    }
    app::run(app::Options {
        kubeconfig: args.kubeconfig,
        config: args.config,
        tls: TlsFiles { certificate: args.tls_cert, key: args.tls_key, client_ca: args.client_ca },
        audit_log: args.audit_log,
        listen: args.listen,
        admin_listen: args.admin_listen,
        max_connections: listener::make_room_for(args.max_connections.get()),
        max_header_bytes: args.max_header_bytes,
        handshake_timeout: args.handshake_timeout,
        upstream_max_connection_age: args.upstream_max_connection_age,
        drain_delay: args.drain_delay,
        drain_period: args.drain_period,
    })
    .await
}
