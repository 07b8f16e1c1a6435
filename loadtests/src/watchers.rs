//! Many open watches, each noting what it receives and when.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem;
use testbed::{Client, PROTOBUF, Reply, Watch, frame_outline};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::ledger::{Delivery, Ledger, Topic};
use crate::objects::{self, Kind};
use crate::progress::Progress;
use crate::side::{JSON, SOURCE_HEADER, Side};
use crate::tenants::Tenant;

/// A wait fails once no watch has got any further for this long.
const STALL_LIMIT: Duration = testbed::PATIENCE;
/// As in client-go.
const MAX_RETRIES: usize = 10;

/// How a watch starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// In the tenant's namespace, from the ledger's start.
    Resume,
    /// In the tenant's namespace, with a consistent streaming list, as a new informer.
    StreamingList,
    /// Cluster-wide, from any cached state. Only the proxy allows a tenant that.
    Merged,
}

/// Which watches to open: each tenant makes `connections`, and watches each of `kinds` `copies` times on each.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub tenants: &'a [Tenant],
    pub kinds: &'a [Kind],
    pub connections: usize,
    pub copies: usize,
    pub start: Start,
    /// Only a watch that resumes can be in protobuf.
    pub encoding: &'static str,
    /// All at once, rather than a few hundred at a time.
    pub storm: bool,
    /// A namespace that the tenants may gain while they watch.
    pub lent: Option<&'a str>,
}

impl<'a> Plan<'a> {
    /// One connection per tenant, with one watch per type.
    pub fn new(tenants: &'a [Tenant], kinds: &'a [Kind]) -> Self {
        Self {
            tenants,
            kinds,
            connections: 1,
            copies: 1,
            start: Start::Resume,
            encoding: JSON,
            storm: false,
            lent: None,
        }
    }

    pub fn total(&self) -> usize {
        self.tenants.len() * self.connections * self.kinds.len() * self.copies
    }
}

/// What one watch has seen so far.
#[derive(Default)]
pub struct Log {
    pub retries: usize,
    /// When its headers came or, for a streaming list, the closing bookmark.
    pub ready: Option<Instant>,
    /// The versions of objects that predate the ledger.
    pub initial: HashSet<u64>,
    changes: Vec<Delivery>,
    /// When a 410 ended it.
    pub expired: Option<Instant>,
    /// When it first got an object of the lent namespace.
    pub widened: Option<Instant>,
    failure: Option<String>,
}

pub struct Watcher {
    pub topic: Topic,
    lent: Option<String>,
    encoding: &'static str,
    log: Mutex<Log>,
}

/// Dropping it closes the watches and their connections.
pub struct Watchers {
    pub all: Vec<Arc<Watcher>>,
    _tasks: JoinSet<()>,
}

impl Watchers {
    /// Returns once every watch is ready.
    pub async fn open(side: &Side<'_>, ledger: &Ledger, plan: Plan<'_>) -> Result<Self> {
        let (mut all, mut tasks) = (Vec::new(), JoinSet::new());
        let gate = Arc::new(Semaphore::new(if plan.storm { plan.total() } else { 200 }));
        let mut progress = Progress::new("opening watches", plan.total());
        for tenant in plan.tenants.iter().flat_map(|tenant| std::iter::repeat_n(tenant, plan.connections)) {
            let client = side.client(tenant);
            for &kind in plan.kinds.iter().cycle().take(plan.kinds.len() * plan.copies) {
                let (topic, lent) = (Topic::new(&tenant.namespace, kind), plan.lent.map(str::to_owned));
                let watcher = Arc::new(Watcher { topic, lent, encoding: plan.encoding, log: Mutex::default() });
                all.push(watcher.clone());
                progress.reached(all.len());
                let (client, permit) = (client.clone(), gate.clone().acquire_owned().await?);
                let (start, version, through_proxy) = (plan.start, ledger.start, side.is_proxy());
                tasks.spawn(async move {
                    let follow = async {
                        let watch = Box::pin(watcher.connect(&client, start, version)).await?;
                        drop(permit);
                        ensure!(!through_proxy || watch.header(SOURCE_HEADER).is_some(), "the proxy forwarded it");
                        watcher.follow(watch, start, version).await
                    };
                    if let Err(error) = follow.await {
                        watcher.log().failure = Some(format!("{error:#}"));
                    }
                });
            }
        }
        let watchers = Self { all, _tasks: tasks };
        watchers.wait("opening watches", |_, log| log.ready.is_some()).await?;
        Ok(watchers)
    }

    /// Waits until `done` holds for every watch. Fails as soon as one has failed, or has expired without being done.
    pub async fn wait(&self, what: &str, done: impl Fn(&Topic, &Log) -> bool) -> Result<()> {
        let mut progress = Progress::new(what, self.all.len());
        for (index, watcher) in self.all.iter().enumerate() {
            let deadline = Instant::now() + STALL_LIMIT;
            while !done(&watcher.topic, &watcher.log()) {
                watcher.check_open()?;
                ensure!(Instant::now() < deadline, "{what}: {watcher} stalled for {STALL_LIMIT:?}");
                progress.reached(index);
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        Ok(())
    }

    /// Waits for the ledger's writes, and fails unless each watch got exactly its own and is still open.
    /// Returns the milliseconds from write to delivery of every event.
    pub async fn audit(&self, ledger: &Ledger) -> Result<Vec<f64>> {
        let caught_up =
            |topic: &Topic, log: &Log| log.changes.iter().map(|c| c.version).max() >= ledger.last_version(topic);
        self.wait("waiting for events", caught_up).await?;
        let mut latencies = Vec::new();
        for watcher in &self.all {
            watcher.check_open()?;
            let changes = watcher.log().changes.clone();
            latencies.extend(ledger.audit(&watcher.topic, &changes).with_context(|| watcher.to_string())?);
        }
        Ok(latencies)
    }

    /// When each watch became ready.
    pub fn ready_times(&self) -> impl Iterator<Item = Instant> {
        self.all.iter().filter_map(|watcher| watcher.log().ready)
    }

    /// How often a watch was refused with 429 or 503 and tried again.
    pub fn retries(&self) -> usize {
        self.all.iter().map(|watcher| watcher.log().retries).sum()
    }
}

impl Watcher {
    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().expect("not poisoned")
    }

    fn check_open(&self) -> Result<()> {
        match &*self.log() {
            Log { failure: Some(failure), .. } => bail!("{self}: {failure}"),
            Log { expired: Some(_), .. } => bail!("{self} was ended with 410"),
            _ => Ok(()),
        }
    }

    async fn connect(&self, client: &Client, start: Start, version: u64) -> Result<Watch> {
        let Topic { namespace, kind } = &self.topic;
        let target = match start {
            Start::Resume => format!("{}?resourceVersion={version}", kind.path(namespace)),
            Start::StreamingList => {
                format!("{}?sendInitialEvents=true&resourceVersionMatch=NotOlderThan", kind.path(namespace))
            }
            Start::Merged => format!("{}?resourceVersion=0", kind.cluster_wide_path()),
        } + "&watch=true&allowWatchBookmarks=true";
        loop {
            let response = client.get(&target).accept(self.encoding).stream().await?;
            if response.status() == 200 {
                return Ok(Watch::new(response));
            }
            let reply = Reply::read(response).await?;
            ensure!(matches!(reply.status, 429 | 503) && self.log().retries < MAX_RETRIES, "refused: {reply}");
            self.log().retries += 1;
            let seconds = reply.header("retry-after").and_then(|value| value.parse().ok()).unwrap_or(1);
            tokio::time::sleep(Duration::from_secs(seconds)).await;
        }
    }

    /// Reads until a 410, the one ending that a scenario may expect.
    async fn follow(&self, mut watch: Watch, start: Start, ledger_start: u64) -> Result<()> {
        if start != Start::StreamingList {
            self.log().ready = Some(Instant::now());
        }
        while let Some(line) = watch.line().await.context("it was cut")? {
            let (at, mut log) = (Instant::now(), self.log());
            if self.encoding == PROTOBUF {
                let [kind, namespace, version] = frame_outline(&line)?;
                if kind != "BOOKMARK" {
                    ensure!(namespace == self.topic.namespace, "{kind} {version} is foreign, from {namespace:?}");
                    log.changes.push(Delivery { version: version.parse()?, at });
                }
            } else if line.starts_with(br#"{"type":"BOOKMARK""#) {
                if memmem::find(&line, b"k8s.io/initial-events-end").is_some() {
                    log.ready.get_or_insert(at);
                }
            } else if line.starts_with(br#"{"type":"ERROR""#) {
                ensure!(memmem::find(&line, br#""code":410"#).is_some(), "{}", String::from_utf8_lossy(&line));
                log.expired = Some(at);
                return Ok(());
            } else if self.lent.as_deref().is_some_and(|lent| objects::namespace(&line) == Some(lent)) {
                log.widened.get_or_insert(at);
            } else {
                let (version, namespace) = (objects::resource_version(&line)?, objects::namespace(&line));
                ensure!(namespace == Some(&self.topic.namespace), "event {version} is foreign, from {namespace:?}");
                if start != Start::Resume && version <= ledger_start {
                    ensure!(log.initial.insert(version), "initial event {version} was repeated");
                } else {
                    log.changes.push(Delivery { version, at });
                }
            }
        }
        bail!("the server ended it")
    }
}

impl std::fmt::Display for Watcher {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "a watch of {} in {}", self.topic.kind.resource, self.topic.namespace)
    }
}
