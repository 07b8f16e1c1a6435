//! Wiring the proxy together, and its life from start-up to drain.

mod reload;

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, ensure};
use http::StatusCode;
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use self::reload::Reloader;
use crate::{
    admin::Admin,
    audit::AuditLog,
    config::ConfigFile,
    gateway::Gateway,
    listener::{Listener, Tls, TlsFiles},
    metrics::Metrics,
    upstream::{Lane, MISCONFIGURED, Pool, SettingsSource, Upstream},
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
    pub drain_delay: Duration,
    pub drain_period: Duration,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let (config_file, config) = options.config.map(ConfigFile::open).transpose()?.unzip();
    let tls = Arc::new(Tls::new(options.tls)?);
    let mut settings = SettingsSource::new(options.kubeconfig);
    let pool = Arc::new(Pool::new(settings.load().await?));
    let metrics = Arc::new(Metrics::new());
    let audit = AuditLog::open(options.audit_log, metrics.clone())?;
    let (socket, admin_socket) = (bind(options.listen, "--listen")?, bind(options.admin_listen, "--admin-listen")?);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangup = signal(SignalKind::hangup())?;
    let mut stop = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

    let upstream = Upstream::new(pool.clone());
    let gateway = Gateway::start(upstream.clone(), config.unwrap_or_default(), metrics.clone(), Some(audit.clone()))?;
    let admin = Arc::new(Admin::new(gateway.clone()));
    let closing = CancellationToken::new();
    let listener = Listener {
        tls: tls.clone(),
        handler: gateway.clone(),
        metrics,
        max_connections: options.max_connections,
        max_header_bytes: options.max_header_bytes,
        handshake_timeout: options.handshake_timeout,
        closing: closing.clone(),
        tasks: gateway.tasks.clone(),
    };
    tracing::info!(proxy = %socket.local_addr()?, admin = %admin_socket.local_addr()?, "listening");
    tokio::spawn(listener.serve(socket));
    tokio::spawn(admin.clone().serve(admin_socket));
    tokio::spawn(keep_warm(gateway.clone(), admin.clone()));
    tokio::spawn(Reloader::new(gateway.clone(), config_file, tls, settings, pool, audit.clone()).run(hangup));

    tokio::select! {
        () = stop() => {}
        Err(error) = check_start(&gateway, &upstream) => return Err(error),
    }
    tracing::info!("draining; a second signal exits at once");
    admin.draining.store(true, Relaxed);
    let drain = async {
        // Balancers need a moment to notice that this replica is not ready.
        sleep(options.drain_delay).await;
        closing.cancel();
        gateway.tasks.close();
        tokio::select! {
            () = gateway.tasks.wait() => {}
            () = gateway.drain(options.drain_period) => {}
            () = sleep(options.drain_period + DRAIN_SLACK) => tracing::warn!("some requests outlasted the drain"),
        }
    };
    tokio::select! {
        () = drain => {}
        () = stop() => {}
    }
    audit.flush();
    Ok(())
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
async fn check_start(gateway: &Gateway, upstream: &Upstream) -> anyhow::Result<()> {
    let mut strikes = 0;
    while !gateway.access.is_synced() {
        sleep(Duration::from_secs(1)).await;
        let mut failures = gateway.feeds.running().into_iter().filter_map(|feed| feed.failure());
        let refusal = failures.find(|status| status.code == StatusCode::FORBIDDEN || status.cause == MISCONFIGURED);
        match refusal {
            Some(status) if status.cause == MISCONFIGURED || upstream.is_ready(Lane::Call).await => {
                strikes += 1;
                ensure!(
                    strikes < 4,
                    "the kubeconfig does not let the proxy read the cluster's RBAC: {}",
                    status.message
                );
            }
            _ => strikes = 0,
        }
    }
    Ok(())
}

/// Keeps a feed running for each type that the config marks `warm`. The first round holds readiness back.
async fn keep_warm(gateway: Arc<Gateway>, admin: Arc<Admin>) {
    loop {
        let (mut warm, first) = (true, !admin.warm.load(Relaxed));
        for (group, resource) in gateway.config.load_full().warm_types() {
            if !first && gateway.feeds.running().iter().any(|feed| feed.kind.key.is(&group, &resource)) {
                continue;
            }
            let lasting_problem = match gateway.feeds.resolve(&group, &resource).await {
                Ok(kind) => gateway.feeds.feed(&kind, None).await.err().map(|obstacle| obstacle.lasting()),
                Err(status) if status.code == StatusCode::NOT_FOUND => Some(Ok("the cluster does not serve it")),
                Err(status) => Some(Err(status)),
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
