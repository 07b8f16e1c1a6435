//! Every metric that the proxy exports. Label values come from fixed sets, the config or the cluster's types.

mod refused_watches;

use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use self::refused_watches::RefusedWatches;
use crate::logging;

/// The label of every tenant that the config does not list, and of types past a bound.
pub const OTHER: &str = "other";

type Fixed<const N: usize> = [(&'static str, &'static str); N];
type Named<const N: usize> = [(&'static str, String); N];
type RouteAndCode = (Fixed<1>, [(&'static str, u16); 1]);
type FloatGauge = Gauge<f64, std::sync::atomic::AtomicU64>;

pub struct Metrics {
    registry: Registry,
    pub connections: Gauge,
    pub upstream_watches: Gauge,
    pub watches: Gauge,
    pub forwarded_streams: Gauge,
    pub relayed_watches: Gauge,
    pub cache_bytes: Gauge,
    pub tenant_watches: Family<Named<1>, Gauge>,
    pub stored_token_expiry: Family<Named<1>, Gauge>,
    pub stored_tokens_expiring: Family<Named<1>, Gauge>,
    pub feed_objects: Family<Named<2>, Gauge>,
    pub feed_bytes: Family<Named<2>, Gauge>,
    pub feed_namespaces_left_out: Family<Named<2>, Gauge>,
    pub feed_watchers: Family<Named<2>, Gauge>,
    pub feed_lag: Family<Named<2>, FloatGauge>,
    pub rbac_staleness: FloatGauge,
    pub rbac_holding: Gauge,
    pub rbac_log_bytes: Gauge,
    pub rbac_objects_left_out: Gauge,
    pub views: Gauge,
    pub authorization_disagreement: Gauge,
    pub config_valid: Gauge,
    pub certificate_expiry: Gauge,
    pub feed_events: Counter,
    pub feed_lists: Counter,
    pub deliveries: Counter,
    pub share_changes: Counter,
    pub rbac_cutoffs: Counter,
    pub access_reviews: Counter,
    pub authorization_disagreements: Counter,
    pub authorizer_failures: Counter,
    pub audit_dropped: Counter,
    pub upstream_resends: Counter,
    pub upstream_credential_refusals: Counter,
    pub barriers: Tally,
    pub comparisons: Tally,
    pub views_computed: Tally,
    pub watch_ends: Tally,
    pub refusals: Tally,
    pub forwarded: Tally,
    pub token_reviews: Tally,
    pub refused_watches: RefusedWatches,
    token_refusals: Family<Fixed<2>, Counter>,
    reloads: Family<Fixed<2>, Counter>,
    requests: Family<RouteAndCode, Counter>,
    request_duration: Family<Fixed<1>, Histogram>,
}

/// A counter with one label.
pub struct Tally {
    label: &'static str,
    counters: Family<Fixed<1>, Counter>,
}

impl Tally {
    pub fn count(&self, value: &'static str) {
        self.counters.get_or_create(&[(self.label, value)]).inc();
    }
}

/// Holds a gauge one higher until it is dropped.
pub struct Raised(Gauge);

impl Raised {
    pub fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Raised {
    fn drop(&mut self) {
        self.0.dec();
    }
}

struct Builder(Registry);

impl Builder {
    fn add<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        self.add_made(name, help, M::default())
    }

    fn add_made<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.0.register(name, help, metric.clone());
        metric
    }

    /// The `known` values start at zero, so that a rate sees their first increase.
    fn tally(&mut self, name: &str, help: &str, label: &'static str, known: &[&'static str]) -> Tally {
        let counters: Family<Fixed<1>, Counter> = self.add(name, help);
        for value in known {
            drop(counters.get_or_create(&[(label, value)]));
        }
        Tally { label, counters }
    }
}

impl Metrics {
    pub fn new() -> Self {
        let mut all = Builder(Registry::with_prefix("tenantmux"));
        let build: Family<Fixed<1>, Gauge> = all.add("build_info", "The running version");
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        all.add_made("log_dropped", "Log lines lost because standard error was too slow", logging::DROPPED.clone());
        let durations: fn() -> Histogram = || Histogram::new(exponential_buckets(0.000_25, 4.0, 9));
        let metrics = Self {
            connections: all.add("connections", "Open client connections"),
            upstream_watches: all.add("upstream_watches", "Watches that feeds hold on the API server"),
            watches: all.add("watches", "Open watches that the proxy serves itself"),
            forwarded_streams: all.add("forwarded_streams", "Open forwarded watches, logs and tunnels"),
            relayed_watches: all.add("relayed_watches", "Merged watches that each have an upstream watch of their own"),
            cache_bytes: all.add("cache_bytes", "What counts toward cache.maxBytes"),
            tenant_watches: all.add("tenant_watches", "Open streams by configured tenant; the rest are `other`"),
            stored_token_expiry: all.add("stored_token_expiry_timestamp_seconds", "When a stored token next expires"),
            stored_tokens_expiring: all.add("stored_tokens_expiring", "Stored tokens in use that are near their end"),
            feed_objects: all.add("feed_objects", "Objects in a feed"),
            feed_bytes: all.add("feed_bytes", "Bytes of the objects in a feed"),
            feed_namespaces_left_out: all.add("feed_namespaces_left_out", "Namespaces that a feed does not hold"),
            feed_watchers: all.add("feed_watchers", "Watches on a feed"),
            feed_lag: all.add("feed_lag_seconds", "How long a feed's watch has been down"),
            rbac_staleness: all.add("rbac_staleness_seconds", "Time since RBAC was last known to be current"),
            rbac_holding: all.add("rbac_holding", "1 while open streams hold their events because RBAC is in doubt"),
            rbac_log_bytes: all.add("rbac_log_bytes", "Size of the log of RBAC changes that resumes are judged by"),
            rbac_objects_left_out: all.add("rbac_objects_left_out", "Roles and bindings past their namespace's limit"),
            views: all.add("views", "Cluster-wide views that are kept current"),
            views_computed: all.tally("views_computed", "Work on cluster-wide views", "how", &["built", "updated"]),
            authorization_disagreement: all.add("authorization_disagreement", "1 while the canary disagrees"),
            config_valid: all.add("config_valid", "0 while the config file is refused and the old one stays"),
            certificate_expiry: all.add("certificate_expiry_timestamp_seconds", "When the serving certificate expires"),
            feed_events: all.add("feed_events", "Events received from the API server"),
            feed_lists: all.add("feed_lists", "Full lists that feeds made"),
            deliveries: all.add("deliveries", "Events queued for watchers"),
            share_changes: all.add("share_changes", "Changes of share that open watches have adopted"),
            rbac_cutoffs: all.add("rbac_cutoffs", "Views and streams that were too costly to take through a change"),
            access_reviews: all.add("access_reviews", "SubjectAccessReviews sent"),
            authorization_disagreements: all.add("authorization_disagreements", "Served reads that the server denies"),
            authorizer_failures: all.add("authorizer_failures", "Reviews in which an authorizer failed or hung"),
            audit_dropped: all.add("audit_dropped", "Audit events lost because the log was too slow or failed"),
            upstream_resends: all.add("upstream_resends", "Requests sent again because the server did not take them"),
            upstream_credential_refusals: all.add("upstream_credential_refusals", "401s for the proxy's credential"),
            barriers: all.tally("barriers", "Proofs that a feed is current", "result", &["proven", "failed"]),
            comparisons: all.tally("comparisons", "Proofs that a share is current", "result", &["proven", "failed"]),
            watch_ends: all.tally("watch_ends", "Ended watches", "reason", &["timeout", "slow_reader", "relisted"]),
            refusals: all.tally("refusals", "Errors that the proxy answered", "reason", &["rate", "unavailable"]),
            forwarded: all.tally("forwarded", "Requests left to the API server", "reason", &["not_a_read", "uncached"]),
            token_reviews: all.tally("token_reviews", "TokenReviews sent", "result", &["valid", "invalid", "error"]),
            refused_watches: RefusedWatches::new(all.add("merged_watch_refusals", "Watches that cannot be merged")),
            token_refusals: all.add("token_refusals", "401s for tokens, by their kind"),
            reloads: all.add("reloads", "Reloads of the config, the serving TLS files and the upstream credentials"),
            requests: all.add("requests", "Requests by how they were answered"),
            request_duration: all.add_made(
                "request_duration_seconds",
                "Time until a response's headers",
                Family::new_with_constructor(durations),
            ),
            registry: all.0,
        };
        metrics.config_valid.set(1);
        for what in ["config", "tls", "upstream"] {
            drop(metrics.reloads.get_or_create(&[("what", what), ("result", "failed")]));
        }
        let expired = ["stored", "short_lived"].map(|token| (token, "expired"));
        let invalid = ["stored", "short_lived", "unsigned", "other"].map(|token| (token, "invalid"));
        for (token, reason) in expired.into_iter().chain(invalid) {
            drop(metrics.token_refusals.get_or_create(&[("token", token), ("reason", reason)]));
        }
        metrics
    }

    pub fn count_token_refusal(&self, token: &'static str, reason: &'static str) {
        self.token_refusals.get_or_create(&[("token", token), ("reason", reason)]).inc();
    }

    pub fn count_reload(&self, what: &'static str, succeeded: bool) {
        self.reloads.get_or_create(&[("what", what), ("result", if succeeded { "ok" } else { "failed" })]).inc();
    }

    pub fn count_request(&self, route: &'static str, code: http::StatusCode, took: std::time::Duration) {
        // A pod behind a `proxy` subresource picks its own code, so unknown ones are rounded down.
        let code = if code.canonical_reason().is_some() { code.as_u16() } else { code.as_u16() / 100 * 100 };
        self.requests.get_or_create(&([("route", route)], [("code", code)])).inc();
        self.request_duration.get_or_create(&[("route", route)]).observe(took.as_secs_f64());
    }

    pub fn encode(&self) -> String {
        let mut page = String::new();
        // Writing to a String cannot fail.
        let _ = text::encode(&mut page, &self.registry);
        page
    }
}
