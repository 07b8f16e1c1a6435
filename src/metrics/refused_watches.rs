//! The count of refused merged watches by tenant and type. Tenants choose the types, and some can define new ones.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family};

use super::{Named, OTHER};

const TYPES_PER_TENANT: usize = 50;
const TYPES_IN_ALL: usize = 1000;

pub struct RefusedWatches {
    counters: Family<Named<3>, Counter>,
    /// The types that have series of their own, by tenant. The rest count as `other`.
    named: Mutex<HashMap<String, HashSet<String>>>,
}

fn labels(tenant: &str, resource: &str, reason: &str) -> Named<3> {
    [("tenant", tenant.to_owned()), ("resource", resource.to_owned()), ("reason", reason.to_owned())]
}

impl RefusedWatches {
    pub(super) fn new(counters: Family<Named<3>, Counter>) -> Self {
        // Without any series, the metric would be missing from a healthy proxy.
        drop(counters.get_or_create(&labels(OTHER, OTHER, "proxy_rights")));
        Self { counters, named: Mutex::default() }
    }

    /// `tenant` is the name of an entry in the config, or `other`.
    pub fn count(&self, tenant: &str, resource: &str, reason: &'static str) {
        let mut named = self.named.lock();
        let has_room = named.values().map(HashSet::len).sum::<usize>() < TYPES_IN_ALL;
        let types = named.entry(tenant.to_owned()).or_default();
        if has_room && types.len() < TYPES_PER_TENANT {
            types.insert(resource.to_owned());
        }
        let resource = if types.contains(resource) { resource } else { OTHER };
        self.counters.get_or_create(&labels(tenant, resource, reason)).inc();
    }
}

#[cfg(test)]
mod tests {
    use super::{super::Metrics, *};

    #[test]
    fn series_are_bounded_and_every_refusal_is_counted() {
        let metrics = Metrics::new();
        let series = |text: &str| {
            let page = metrics.encode();
            let ours = page.lines().filter(|line| line.starts_with("tenantmux_merged_watch") && line.contains(text));
            ours.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect::<Vec<usize>>()
        };
        let flood = |tenant: &str| {
            (0..200).for_each(|n| metrics.refused_watches.count(tenant, &format!("type-{n}"), "proxy_rights"));
        };
        flood("greedy");
        metrics.refused_watches.count("greedy", "type-0", "proxy_rights");
        metrics.refused_watches.count("quiet", "secrets", "proxy_rights");
        assert_eq!(series("greedy").len(), TYPES_PER_TENANT + 1);
        assert_eq!(series(r#"tenant="greedy",resource="type-0""#), [2]);
        assert_eq!(series(r#"tenant="quiet",resource="secrets""#), [1]);

        (0..30).for_each(|n| flood(&format!("team-{n}")));
        assert_eq!(series("").len() - series(r#"resource="other""#).len(), TYPES_IN_ALL);
        assert_eq!(series("").iter().sum::<usize>(), 31 * 200 + 2);
    }
}
