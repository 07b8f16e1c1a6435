//! Taking up changed files while running. A file that is refused leaves the old one in force.

use std::{sync::Arc, time::Duration};

use tokio::{
    signal::unix::Signal,
    sync::Notify,
    time::{Instant, timeout},
};

use super::replica::Replica;
use crate::{
    audit::AuditLog,
    config::ConfigFile,
    files::WatchedFiles,
    listener::Tls,
    metrics::Metrics,
    upstream::{Pool, SettingsSource},
};

/// Polling contents works on every file system, and sees a ConfigMap's symlink swap.
const POLL: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(10);

pub(super) struct Reloader {
    replica: Replica,
    config: Option<ConfigFile>,
    tls: Arc<Tls>,
    tls_files: WatchedFiles,
    settings: SettingsSource,
    pool: Arc<Pool>,
    audit: Arc<AuditLog>,
}

impl Reloader {
    pub fn new(
        replica: Replica,
        config: Option<ConfigFile>,
        tls: Arc<Tls>,
        settings: SettingsSource,
        pool: Arc<Pool>,
        audit: Arc<AuditLog>,
    ) -> Self {
        let mut tls_files = WatchedFiles::default();
        [&tls.files.certificate, &tls.files.key]
            .into_iter()
            .chain(&tls.files.client_ca)
            .for_each(|path| tls_files.add(path));
        replica.services.metrics.certificate_expiry.set(tls.expires());
        Self { replica, config, tls, tls_files, settings, pool, audit }
    }

    pub async fn run(self, mut hangup: Signal) {
        let Self { replica, mut config, tls, mut tls_files, settings, pool, audit } = self;
        let (metrics, upstream_forced) = (&replica.services.metrics, Notify::new());
        let own_files = async {
            loop {
                let forced = timeout(POLL, hangup.recv()).await.is_ok();
                if forced {
                    audit.reopen();
                    upstream_forced.notify_one();
                }
                if let Some(read) = config.as_mut().and_then(|file| file.poll(forced)) {
                    let outcome = read.and_then(|config| replica.reconfigure(config));
                    metrics.config_valid.set(outcome.is_ok().into());
                    report(metrics, "config", outcome);
                }
                if tls_files.changed() || forced {
                    report(metrics, "tls", tls.reload());
                    metrics.certificate_expiry.set(tls.expires());
                }
            }
        };
        tokio::join!(own_files, follow_upstream(settings, &pool, &upstream_forced, metrics));
    }
}

/// Apart from the other files, since a credential plugin can take its time, or fail for a while.
async fn follow_upstream(mut settings: SettingsSource, pool: &Pool, forced: &Notify, metrics: &Metrics) {
    let mut failed: Option<Instant> = None;
    loop {
        let is_news = timeout(POLL, forced.notified()).await.is_ok() | settings.changed();
        if is_news || failed.is_some_and(|at| at.elapsed() > RETRY) {
            let outcome = settings.load().await.map(|settings| pool.replace_settings(settings));
            failed = outcome.is_err().then(Instant::now);
            if is_news || outcome.is_ok() {
                report(metrics, "upstream", outcome);
            }
        }
    }
}

fn report(metrics: &Metrics, what: &'static str, outcome: anyhow::Result<()>) {
    metrics.count_reload(what, outcome.is_ok());
    match outcome {
        Ok(()) => tracing::info!(what, "reloaded"),
        Err(error) => {
            tracing::error!(what, error = ?format!("{error:#}"), "cannot reload, so the old one stays in force");
        }
    }
}
