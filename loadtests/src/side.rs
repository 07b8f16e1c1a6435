//! One run on one side of the comparison: where tenants connect, what that costs, and where the figures go.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testbed::{Client, Endpoint, eventually_within};

use crate::lab::Lab;
use crate::objects::Kind;
use crate::options::Route;
use crate::report::Figure;
use crate::site::Front;
use crate::tenants::Tenant;
use crate::usage::{Meter, Reading, Split};

pub const JSON: &str = "application/json";
/// Present on reads that the proxy answered itself.
pub const SOURCE_HEADER: &str = "x-tenantmux-source";

pub struct Side<'a> {
    pub route: Route,
    lab: &'a Lab<'a>,
    front: Front,
    api_server_meter: Meter,
}

/// Both processes at one moment.
pub struct Mark {
    pub at: Instant,
    api_server: Reading,
    proxy: Reading,
}

impl Mark {
    /// In seconds.
    pub fn cpu_since(&self, earlier: &Self) -> Split {
        Split {
            api_server: self.api_server.cpu_since(&earlier.api_server),
            proxy: self.proxy.cpu_since(&earlier.proxy),
        }
    }

    /// In bytes.
    pub fn memory(&self) -> Split {
        Split { api_server: self.api_server.resident, proxy: self.proxy.resident }
    }

    /// The most since each process started, in bytes.
    pub fn peak_memory(&self) -> Split {
        Split { api_server: self.api_server.peak_resident, proxy: self.proxy.peak_resident }
    }
}

impl<'a> Side<'a> {
    pub fn new(lab: &'a Lab<'a>, route: Route, front: Front) -> Result<Self> {
        Ok(Self { route, lab, front, api_server_meter: lab.site.api_server_meter()? })
    }

    pub fn is_proxy(&self) -> bool {
        self.route == Route::Proxy
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.front.endpoint
    }

    /// On a new connection.
    pub fn client(&self, tenant: &Tenant) -> Client {
        self.endpoint().client(&tenant.token)
    }

    /// Waits until this side serves these types from its cache.
    pub async fn warm(&self, tenant: &Tenant, kinds: &[Kind]) -> Result<()> {
        self.warm_in(JSON, tenant, kinds).await
    }

    /// The proxy caches each encoding on its own.
    pub async fn warm_in(&self, encoding: &str, tenant: &Tenant, kinds: &[Kind]) -> Result<()> {
        self.warm_collections(encoding, tenant, kinds.iter().map(|kind| kind.path(&tenant.namespace))).await
    }

    pub async fn warm_collections(
        &self,
        encoding: &str,
        tenant: &Tenant,
        collections: impl IntoIterator<Item = String>,
    ) -> Result<()> {
        let client = self.client(tenant);
        for collection in collections.into_iter().filter(|_| self.route != Route::Yardstick) {
            let target = format!("{collection}?resourceVersion=0&fieldSelector=metadata.name=none");
            let limit = Duration::from_secs(self.lab.size(300, 60));
            eventually_within(limit, &format!("{collection} to be cached"), || async {
                let reply = client.get(&target).accept(encoding).send().await?.ok()?;
                let source = reply.header(SOURCE_HEADER).unwrap_or("a forwarded request");
                ensure!(!self.is_proxy() || source == "memory", "the proxy answered from {source}");
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    pub async fn mark(&self) -> Result<Mark> {
        let (api_server, proxy) = (self.api_server_meter.read().await?, self.front.proxy_meter.read().await?);
        Ok(Mark { at: Instant::now(), api_server, proxy })
    }

    /// A mark once both processes have finished earlier work, or after a few seconds if they stay busy.
    pub async fn quiet_mark(&self) -> Result<Mark> {
        const WINDOW: Duration = Duration::from_millis(250);
        const IDLE_SHARE: f64 = 0.1;
        let mut mark = self.mark().await?;
        for _ in 0..self.lab.size(20, 0) {
            tokio::time::sleep(WINDOW).await;
            let earlier = std::mem::replace(&mut mark, self.mark().await?);
            let cpu = mark.cpu_since(&earlier);
            if cpu.api_server.max(cpu.proxy) < IDLE_SHARE * WINDOW.as_secs_f64() {
                break;
            }
        }
        Ok(mark)
    }

    /// Records something that the tenant sees, such as a latency.
    pub fn record(&self, figure: &Figure, value: f64) {
        self.lab.update_row(figure, |row| match self.route {
            Route::Direct => row.direct.push(value),
            Route::Proxy => row.proxy.push(value),
            Route::Yardstick => row.yardstick.push(value),
        });
    }

    /// Records something that each process spends.
    pub fn record_cost(&self, figure: &Figure, cost: Split) {
        self.lab.update_row(figure, |row| match self.route {
            Route::Direct => row.direct.push(cost.api_server),
            Route::Proxy => {
                row.proxy.push(cost.proxy);
                row.api_server_behind_proxy.push(cost.api_server);
                row.sum.push(cost.proxy + cost.api_server);
            }
            Route::Yardstick => row.yardstick.push(cost.proxy),
        });
    }

    pub fn show_proxy_log(&self) {
        if let Some(proxy) = &self.front.started {
            let log = proxy.logs();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("The proxy's log ends:\n{}", lines[lines.len().saturating_sub(20)..].join("\n"));
        }
    }
}
