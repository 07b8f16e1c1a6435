//! Wiring the proxy together, and its life from start-up to drain.

mod reload;
mod replica;
#[cfg(test)]
mod tests;

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use self::reload::Reloader;
pub use self::replica::Replica;
use crate::{
    admin::Admin,
    audit::AuditLog,
    config::ConfigFile,
    feed::LookupError,
    gateway::Services,
    listener::{Listener, Tls, TlsFiles},
    metrics::Metrics,
    upstream::{Lane, Pool, Refusal, SettingsSource, Upstream, UpstreamError},
};

/// For the barrier before a drain, and for the last responses after it.
const DRAIN_SLACK: Duration = Duration::from_secs(5);
/// Room for the clients of a replica that has just gone, which all arrive at once.
const ACCEPT_BACKLOG: u32 = 4096;

pub struct Options {
    pub kubeconfig: Option<PathBuf>,
    pub config: Option<PathBuf>,
    pub tls: TlsFiles,
    pub audit_log: PathBuf,
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    pub max_connections: usize,
    pub max_header_bytes: u32,
    pub handshake_timeout: Duration,
    pub upstream_max_connection_age: Duration,
    pub drain_delay: Duration,
    pub drain_period: Duration,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    run_with(options, |pool| Upstream::new(pool)).await
}

async fn run_with(options: Options, connect: impl FnOnce(Arc<Pool>) -> Upstream) -> anyhow::Result<()> {
    let (config_file, config) = options.config.map(ConfigFile::open).transpose()?.unzip();
    let tls = Arc::new(Tls::new(options.tls)?);
    let mut settings = SettingsSource::new(options.kubeconfig);
    let metrics = Arc::new(Metrics::new());
    let pool = Arc::new(Pool::new(settings.load().await?, options.upstream_max_connection_age, metrics.clone()));
    let audit = AuditLog::open(options.audit_log, &metrics)?;
    let (socket, admin_socket) = (bind(options.listen, "--listen")?, bind(options.admin_listen, "--admin-listen")?);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangup = signal(SignalKind::hangup())?;
    let mut stop = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

    let replica =
        Replica::start(connect(pool.clone()), config.unwrap_or_default(), metrics.clone(), Some(audit.clone()))?;
    let Replica { gateway, services } = &replica;
    let tasks = &services.tasks;
    let admin = Arc::new(Admin::new(services.clone()));
    let closing = CancellationToken::new();
    let listener = Listener {
        tls: tls.clone(),
        handler: gateway.clone(),
        metrics,
        max_connections: options.max_connections,
        max_header_bytes: options.max_header_bytes,
        handshake_timeout: options.handshake_timeout,
        closing: closing.clone(),
        tasks: gateway.connections().clone(),
    };
    tracing::info!(proxy = %socket.local_addr()?, admin = %admin_socket.local_addr()?, "listening");
    tasks.vital("the listener", listener.serve(socket));
    tasks.vital("the admin port", admin.clone().serve(admin_socket));
    tasks.vital("the warming of types", keep_warm(services.clone(), admin.clone()));
    let reloader = Reloader::new(replica.clone(), config_file, tls, settings, pool, audit.clone());
    tasks.vital("the reloading of files", reloader.run(hangup));

    let drain = async {
        // Balancers need a moment to notice that this replica is not ready.
        sleep(options.drain_delay).await;
        closing.cancel();
        gateway.connections().close();
        tokio::select! {
            () = gateway.connections().wait() => {}
            () = gateway.drain(&services.feeds, options.drain_period) => {}
            () = sleep(options.drain_period + DRAIN_SLACK) => tracing::warn!("some requests outlasted the drain"),
        }
    };
    let life = async {
        tokio::select! {
            () = stop() => {}
            Err(error) = check_start(services) => return Err(error),
        }
        tracing::info!("draining; a second signal exits at once");
        admin.draining.store(true, Relaxed);
        tokio::select! {
            () = drain => {}
            () = stop() => {}
        }
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = life => outcome,
        task = tasks.death() => Err(anyhow!("{task} has crashed, and the proxy cannot serve safely without it")),
    };
    audit.flush();
    outcome
}

fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(ACCEPT_BACKLOG)
    };
    listen().with_context(|| format!("cannot listen on {flag} {address}"))
}

/// Stops a start-up that waiting cannot cure. A server that is down or starting is waited for.
async fn check_start(Services { access, feeds, upstream, .. }: &Services) -> anyhow::Result<()> {
    let mut strikes = 0;
    while !access.is_synced() {
        sleep(Duration::from_secs(1)).await;
        let mut lasting = None;
        for failure in feeds.running().into_iter().filter_map(|feed| feed.failure()) {
            lasting = match failure {
                UpstreamError::Misconfigured(message) => Some(message),
                UpstreamError::Refused(Refusal::Forbidden, status) => {
                    upstream.is_ready(Lane::Call).await.then_some(status.message)
                }
                _ => continue,
            };
            break;
        }
        strikes = if lasting.is_some() { strikes + 1 } else { 0 };
        ensure!(
            strikes < 4,
            "the kubeconfig does not let the proxy read the cluster's RBAC: {}",
            lasting.unwrap_or_default()
        );
    }
    Ok(())
}

/// Keeps feeds running for each type that the config marks `warm`. The first round holds readiness back.
async fn keep_warm(Services { feeds, config, .. }: Services, admin: Arc<Admin>) {
    loop {
        let (mut warm, first) = (true, !admin.warm.load(Relaxed));
        for (group, resource) in config.load_full().warm_types() {
            let mut running = feeds.running().into_iter().filter(|feed| feed.kind.key.is(&group, &resource));
            if !first && running.any(|feed| feeds.has_all_encodings(&feed.kind)) {
                continue;
            }
            let lasting_problem = match feeds.resolve(&group, &resource).await {
                Ok(kind) => feeds.start_all_encodings(&kind).await.err().map(|obstacle| obstacle.lasting()),
                Err(LookupError::NotServed) => Some(Ok("the cluster does not serve it")),
                Err(error) => Some(Err(error.into())),
            };
            match lasting_problem {
                Some(Ok(why)) if first => tracing::warn!(group, resource, "a type cannot be kept warm, because {why}"),
                Some(Err(_)) => warm = false,
                _ => {}
            }
        }
        admin.warm.fetch_or(warm, Relaxed);
        sleep(Duration::from_secs(if warm { 5 } else { 1 })).await;
    }
}
