//! The scenarios. Each sets up its tenants and objects once, then measures each run on each side.

mod argo_relist;
mod cache_memory;
mod fan_out;
mod forwarded;
mod informers;
mod lists;
mod many_watches;
mod merged_reads;
mod neighbours;
mod quiet;
mod rbac_change;
mod share_churn;
mod wide_reads;

use anyhow::{Result, ensure};
use futures_util::future::LocalBoxFuture;

use crate::lab::Lab;
use crate::options::{Options, Route};
use crate::progress::say;

type Run = for<'a> fn(&'a Lab<'a>) -> LocalBoxFuture<'a, Result<()>>;

pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    pub run: Run,
    pub api_server_flags: &'static [&'static str],
    loopback_only: bool,
    proxy_only: bool,
}

impl Scenario {
    const fn new(name: &'static str, about: &'static str, run: Run) -> Self {
        Self { name, about, run, api_server_flags: &[], loopback_only: false, proxy_only: false }
    }

    /// It would do a real cluster harm.
    const fn loopback_only(self) -> Self {
        Self { loopback_only: true, ..self }
    }

    const fn proxy_only(self) -> Self {
        Self { proxy_only: true, ..self }
    }

    const fn api_server_flags(self, api_server_flags: &'static [&'static str]) -> Self {
        Self { api_server_flags, ..self }
    }

    fn obstacle(&self, options: &Options) -> Option<&'static str> {
        if self.loopback_only && options.cluster.is_some() {
            return Some("it runs only on the tool's own control plane");
        }
        (self.proxy_only && options.only == Some(Route::Direct)).then_some("it has no direct side")
    }
}

/// The server's own copy of very many objects would take minutes and gigabytes, and is not what is measured.
const NO_WATCH_CACHE: &[&str] = &["--watch-cache-sizes=configmaps#0"];

pub const ALL: &[Scenario] = &[
    Scenario::new("fan-out", "one namespace's events to many watches", |lab| Box::pin(fan_out::shared(lab))),
    Scenario::new("fan-out-protobuf", "the same in protobuf", |lab| Box::pin(fan_out::shared_in_protobuf(lab))),
    Scenario::new("fan-out-single", "in JSON, with a connection per watch", |lab| Box::pin(fan_out::single(lab))),
    Scenario::new("open-watches", "the cost of opening and holding a watch", |lab| Box::pin(many_watches::open(lab))),
    Scenario::new("lists", "a list from cache, in each encoding", |lab| Box::pin(lists::encodings(lab))),
    Scenario::new("reconnect", "all watches reconnect at once", |lab| Box::pin(many_watches::reconnect(lab))),
    Scenario::new("forwarded", "the latency added to GET and PATCH", |lab| Box::pin(forwarded::run(lab))),
    Scenario::new("capacity", "very many watches on one replica", |lab| Box::pin(many_watches::capacity(lab)))
        .proxy_only(),
    Scenario::new("cache-memory", "very many cached objects", |lab| Box::pin(cache_memory::run(lab)))
        .proxy_only()
        .loopback_only()
        .api_server_flags(NO_WATCH_CACHE),
    Scenario::new("rbac-change", "how soon a grant or revocation is in force", |lab| Box::pin(rbac_change::run(lab)))
        .proxy_only(),
    Scenario::new("share-churn", "namespaces come and go under open watches", |lab| Box::pin(share_churn::run(lab)))
        .proxy_only(),
    Scenario::new("informer-storm", "informers start at once", |lab| Box::pin(informers::storm(lab))),
    Scenario::new("merged-reads", "consistent lists across namespaces", |lab| Box::pin(merged_reads::run(lab))),
    Scenario::new("wide-reads", "real clients' reads of many namespaces", |lab| Box::pin(wide_reads::run(lab))),
    Scenario::new("argo-relist", "Argo CD lists every type again", |lab| Box::pin(argo_relist::run(lab)))
        .loopback_only(),
    Scenario::new("event-scaling", "an event's cost as other watches grow", |lab| Box::pin(fan_out::scaling(lab))),
    Scenario::new("list-scaling", "a list's cost as other tenants' objects grow", |lab| Box::pin(lists::scaling(lab))),
    Scenario::new("informer-cost", "what a sync costs a client-go informer", |lab| {
        Box::pin(informers::client_cost(lab))
    })
    .loopback_only(),
    Scenario::new("quiet", "requests to the API server under quiet watches", |lab| Box::pin(quiet::run(lab)))
        .loopback_only(),
    Scenario::new("neighbours", "a quiet tenant beside a greedy one", |lab| Box::pin(neighbours::run(lab)))
        .proxy_only()
        .loopback_only(),
];

/// The scenarios that the command line names, or else all that can run.
pub fn select(options: &Options) -> Result<Vec<&'static Scenario>> {
    for name in &options.scenarios {
        ensure!(ALL.iter().any(|scenario| scenario.name == name), "there is no scenario {name:?}; --list shows them");
    }
    neighbours::check_rows(&options.rows)?;
    let everything = options.scenarios.is_empty();
    let mut selected = Vec::new();
    for scenario in ALL.iter().filter(|scenario| everything || options.scenarios.iter().any(|n| n == scenario.name)) {
        if let Some(obstacle) = scenario.obstacle(options) {
            ensure!(everything, "cannot run {}: {obstacle}", scenario.name);
            say(format_args!("leaving out {}: {obstacle}", scenario.name));
        } else {
            selected.push(scenario);
        }
    }
    Ok(selected)
}
