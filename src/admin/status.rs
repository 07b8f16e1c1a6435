//! The proxy's state at one moment, for the status page and for the gauges that are read off it.

use std::cmp::Reverse;

use serde::Serialize;

use crate::{
    feed::Feed,
    gateway::Services,
    metrics::{Metrics, OTHER},
};

const BUSIEST_TENANTS: usize = 50;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    version: &'static str,
    ready: bool,
    rbac: Rbac,
    cache_bytes: usize,
    upstream_watches: i64,
    tenant_watches: i64,
    /// Watches on feeds, for each feed that has any.
    fan_out: f64,
    feeds: Vec<FeedReport>,
    tenants: Vec<TenantReport>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Rbac {
    healthy: bool,
    staleness_seconds: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct FeedReport {
    resource: String,
    api_version: String,
    encoding: &'static str,
    state: &'static str,
    objects: usize,
    bytes: usize,
    namespaces_left_out: usize,
    watchers: usize,
    lag_seconds: f64,
    resource_version: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TenantReport {
    name: String,
    #[serde(skip)]
    label: String,
    watches: usize,
    requests: u64,
    buffered_bytes: usize,
}

impl FeedReport {
    fn of(feed: &Feed) -> Self {
        let stats = feed.stats();
        Self {
            resource: feed.kind.key.to_string(),
            api_version: feed.kind.key.api_version(),
            encoding: feed.kind.encoding.name(),
            state: match stats.down_for {
                None => "live",
                Some(_) if stats.started => "down",
                Some(_) => "starting",
            },
            objects: stats.objects,
            bytes: stats.bytes,
            namespaces_left_out: stats.namespaces_left_out,
            watchers: stats.watchers,
            lag_seconds: stats.down_for.unwrap_or_default().as_secs_f64(),
            resource_version: stats.position.to_string(),
        }
    }
}

impl Report {
    pub fn of(services: &Services, ready: bool) -> Self {
        let feeds: Vec<_> = services.feeds.running().iter().map(|feed| FeedReport::of(feed)).collect();
        let watchers = feeds.iter().map(|feed| feed.watchers).filter(|watchers| *watchers > 0);
        #[expect(clippy::cast_precision_loss, reason = "counts of watches are far below 2^52")]
        let fan_out = watchers.clone().sum::<usize>() as f64 / watchers.count().max(1) as f64;
        let tenants = services.tenants.all().into_iter().map(|tenant| TenantReport {
            name: tenant.name.to_string(),
            label: tenant.label().to_owned(),
            watches: tenant.streams(),
            requests: tenant.requests(),
            buffered_bytes: tenant.budget.used(),
        });
        Self {
            version: env!("CARGO_PKG_VERSION"),
            ready,
            rbac: Rbac {
                healthy: !services.access.is_holding(),
                staleness_seconds: services.access.staleness().as_secs_f64(),
            },
            cache_bytes: services.feeds.cached_bytes(),
            upstream_watches: services.metrics.upstream_watches.get(),
            tenant_watches: services.metrics.watches.get(),
            fan_out,
            feeds,
            tenants: tenants.collect(),
        }
    }

    pub fn into_json(mut self) -> String {
        self.tenants.sort_by_cached_key(|tenant| (Reverse((tenant.watches, tenant.requests)), tenant.name.clone()));
        self.tenants.truncate(BUSIEST_TENANTS);
        serde_json::to_string(&self).unwrap_or_default()
    }

    /// Sets the gauges afresh, so that the series of a feed or a tenant go when it does.
    pub fn export(&self, metrics: &Metrics) {
        let whole = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
        metrics.cache_bytes.set(whole(self.cache_bytes));
        metrics.rbac_staleness.set(self.rbac.staleness_seconds);
        metrics.rbac_holding.set((!self.rbac.healthy).into());
        let counts =
            [&metrics.feed_objects, &metrics.feed_bytes, &metrics.feed_namespaces_left_out, &metrics.feed_watchers];
        for family in counts {
            family.clear();
        }
        metrics.feed_lag.clear();
        for feed in &self.feeds {
            let version = feed.api_version.rsplit('/').next().unwrap_or_default();
            let labels = [("resource", feed.resource.clone()), ("version", version.to_owned())];
            // A type's two feeds share their series. They hold the same objects, each at its own cost.
            for (family, count) in [(&metrics.feed_bytes, feed.bytes), (&metrics.feed_watchers, feed.watchers)] {
                family.get_or_create(&labels).inc_by(whole(count));
            }
            for (family, count) in
                [(&metrics.feed_objects, feed.objects), (&metrics.feed_namespaces_left_out, feed.namespaces_left_out)]
            {
                let gauge = family.get_or_create(&labels);
                gauge.set(gauge.get().max(whole(count)));
            }
            let lag = metrics.feed_lag.get_or_create(&labels);
            lag.set(lag.get().max(feed.lag_seconds));
        }
        metrics.tenant_watches.clear();
        let tenants = self.tenants.iter().map(|it| (it.label.as_str(), it.watches));
        for (name, watches) in tenants.chain([(OTHER, 0)]) {
            metrics.tenant_watches.get_or_create(&[("tenant", name.to_owned())]).inc_by(whole(watches));
        }
    }
}
