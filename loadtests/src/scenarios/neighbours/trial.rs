//! One greedy load on a new proxy, and the figures that every row has.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use testbed::{Client, Proxy, ProxyBuilder};

use super::diary::Experience;
use super::gauges::{Limits, Peaks};
use super::quiet::Quiet;
use super::stage::Stage;
use crate::progress::say;
use crate::report::{Figure, Target, percentile};
use crate::tenants::Tenant;
use crate::usage::{MIB, Meter, Reading};

/// How a row's proxy differs from the defaults.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub limits: Limits,
    pub confirm: bool,
    pub flags: &'a [&'a str],
}

impl Setting<'_> {
    pub const DEFAULT: Self = Self { limits: Limits::DEFAULT, confirm: false, flags: &[] };

    pub fn proxy(&self, stage: &Stage<'_>) -> ProxyBuilder {
        let config = json!({
            "defaults": {"limits": {"bufferedBytes": format!("{}Mi", self.limits.buffered_bytes / MIB)}},
            "cache": {"maxBytes": format!("{}Mi", self.limits.max_bytes / MIB)},
            "authorization": {"confirm": self.confirm},
        });
        Proxy::builder(stage.proxy_bin).config(&config.to_string()).flags(self.flags).quiet()
    }
}

pub struct Trial<'a> {
    stage: &'a Stage<'a>,
    name: String,
    limits: Limits,
    pub proxy: Proxy,
}

/// What came of a load, beside the figures that were recorded.
pub struct Findings<T> {
    pub held: T,
    pub quiet: Experience,
    pub peaks: Peaks,
}

impl<'a> Trial<'a> {
    pub async fn start(stage: &'a Stage<'a>, name: &str, setting: Setting<'_>) -> Result<Self> {
        let proxy = setting.proxy(stage).start(stage.cluster).await?;
        Ok(Self { stage, name: name.to_owned(), limits: setting.limits, proxy })
    }

    /// On a new connection.
    pub fn client(&self, tenant: &Tenant) -> Client {
        self.proxy.client(&tenant.token)
    }

    pub fn record(&self, what: &str, unit: &'static str, at_most: Option<f64>, value: f64) {
        let figure = Figure::new(format!("{}: {what}", self.name), unit).target(at_most.map(Target::AtMost));
        self.stage.lab.update_row(&figure, |row| row.proxy.push(value));
    }

    /// Runs `load` beside the quiet tenant. What it returns is kept open until that tenant is done.
    pub async fn beside_quiet<T>(&self, load: impl Future<Output = Result<T>>) -> Result<Findings<T>> {
        self.beside_quiet_unread(load, |_| 0).await
    }

    /// The same for a load that leaves streams unread, as many as `unread` says.
    pub async fn beside_quiet_unread<T>(
        &self,
        load: impl Future<Output = Result<T>>,
        unread: impl FnOnce(&T) -> usize,
    ) -> Result<Findings<T>> {
        let Stage { lab, cluster, quiet, leaver, .. } = self.stage;
        let patience = Duration::from_secs(lab.size(30, 3));
        let (proxy, admin) = (self.proxy.endpoint(), cluster.admin());
        let quiet = Quiet { proxy, admin, tenant: quiet.clone(), leaver: leaver.clone(), patience };
        // Enough for a hundred lists and events, and for what a load has set off to show.
        let [at_least, aftermath] = lab.size([5, 1], [0, 0]).map(Duration::from_secs);
        let both = async {
            let running = quiet.start().await;
            let at_least = tokio::time::sleep(at_least);
            let held = Box::pin(load).await?;
            tokio::join!(at_least, tokio::time::sleep(aftermath));
            anyhow::Ok((held, running.finish().await?))
        };
        let mut peaks = Peaks::default();
        let (held, mut quiet) = tokio::select! {
            done = Box::pin(both) => done?,
            never = Box::pin(peaks.follow(&self.proxy)) => match never {},
        };

        if let Some(first) = quiet.errors.first() {
            say(format_args!("    the first of the quiet tenant's {} errors: {first:.300}", quiet.errors.len()));
        }
        self.record("failed for the quiet tenant", "requests", Some(0.0), quiet.errors.len() as f64);
        self.record("forced on the quiet tenant", "relists", Some(0.0), quiet.relists as f64);
        self.record("lists, p99", "ms", Some(100.0), percentile(&mut quiet.lists, 99));
        self.record("events, p99", "ms", Some(100.0), percentile(&mut quiet.events, 99));
        self.record("slowest revocation", "ms", Some(1000.0), percentile(&mut quiet.revocations, 100));
        let (peak, bound) = (self.reading().await?.peak_resident, peaks.memory_bound(self.limits, unread(&held)));
        self.record("peak memory", "MiB", None, peak / MIB);
        self.record("peak memory over its bound", "times", Some(1.0), peak / bound);
        Ok(Findings { held, quiet, peaks })
    }

    /// The proxy's CPU for each of `count` steps, in milliseconds, with the work that they leave behind.
    pub async fn cpu_for_each(&self, count: usize, step: impl AsyncFn() -> Result<()>) -> Result<f64> {
        let before = self.reading_at_rest().await?;
        for _ in 0..count {
            step().await?;
        }
        Ok(self.reading_at_rest().await?.cpu_since(&before) * 1e3 / count as f64)
    }

    async fn reading(&self) -> Result<Reading> {
        Meter::Process(self.proxy.pid()).read().await
    }

    /// Gives up on a proxy that is still busy after 20 s.
    async fn reading_at_rest(&self) -> Result<Reading> {
        const WINDOW: Duration = Duration::from_millis(100);
        let mut reading = self.reading().await?;
        for _ in 0..self.stage.lab.size(200, 0) {
            tokio::time::sleep(WINDOW).await;
            let earlier = std::mem::replace(&mut reading, self.reading().await?);
            if reading.cpu_since(&earlier) < 0.1 * WINDOW.as_secs_f64() {
                break;
            }
        }
        Ok(reading)
    }
}
