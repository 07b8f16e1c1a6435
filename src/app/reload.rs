//! Taking up changed files while running. A file that is refused leaves the old one in force.

use std::{sync::Arc, time::Duration};

use tokio::signal::unix::Signal;

use super::replica::Replica;
use crate::{
    audit::AuditLog,
    config::ConfigFile,
    files::WatchedFiles,
    listener::Tls,
    upstream::{Pool, SettingsSource},
};

/// Polling contents works on every file system, and sees a ConfigMap's symlink swap.
const POLL: Duration = Duration::from_millis(500);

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

    pub async fn run(mut self, mut hangup: Signal) {
        loop {
            let forced = tokio::time::timeout(POLL, hangup.recv()).await.is_ok();
            if forced {
                self.audit.reopen();
            }
            if let Some(read) = self.config.as_mut().and_then(|file| file.poll(forced)) {
                let outcome = read.and_then(|config| self.replica.reconfigure(config));
                self.replica.services.metrics.config_valid.set(outcome.is_ok().into());
                self.report("config", outcome);
            }
            if self.tls_files.changed() || forced {
                self.report("tls", self.tls.reload());
                self.replica.services.metrics.certificate_expiry.set(self.tls.expires());
            }
            if self.settings.changed() || forced {
                let outcome = self.settings.load().await.map(|settings| self.pool.replace_settings(settings));
                self.report("upstream", outcome);
            }
        }
    }

    fn report(&self, what: &'static str, outcome: anyhow::Result<()>) {
        self.replica.services.metrics.count_reload(what, outcome.is_ok());
        match outcome {
            Ok(()) => tracing::info!(what, "reloaded"),
            Err(error) => {
                tracing::error!(what, error = ?format!("{error:#}"), "cannot reload, so the old one stays in force");
            }
        }
    }
}
