//! A cluster-wide watch that notes when each namespace's object comes and goes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use memchr::memmem::find;
use testbed::{Client, Watch};
use tokio::task::JoinHandle;

use crate::objects::{self, Kind, object_name};

/// What a watch has seen of one namespace.
#[derive(Clone, Copy)]
pub struct Stay {
    pub came: Instant,
    /// The last event that the proxy did not make up.
    pub last_heard: Option<Instant>,
    pub went: Option<Instant>,
}

#[derive(Default)]
pub struct Log {
    pub stays: HashMap<String, Stay>,
    pub relists: usize,
    pub failure: Option<String>,
}

impl Log {
    fn note(&mut self, line: &[u8], at: Instant) -> Result<()> {
        let namespace = objects::namespace(line).context("an event has no namespace")?;
        let held = self.stays.get_mut(namespace).filter(|stay| stay.went.is_none());
        match (held, line.starts_with(br#"{"type":"ADDED""#)) {
            (None, true) => {
                self.stays.insert(namespace.to_owned(), Stay { came: at, last_heard: None, went: None });
            }
            (Some(stay), false) if find(line, b"tenantmux/access-lost").is_some() => stay.went = Some(at),
            (Some(stay), false) => stay.last_heard = Some(at),
            (Some(_), true) => bail!("the object of {namespace} was added twice"),
            (None, false) => bail!("an event came from {namespace}, which the watch does not hold"),
        }
        Ok(())
    }
}

/// Dropping it closes the watch.
pub struct Follower {
    pub kind: Kind,
    log: Arc<Mutex<Log>>,
    task: JoinHandle<()>,
}

impl Follower {
    /// Watches from `revision`. After a 410 it starts over from the cached state.
    pub async fn open(client: &Client, kind: Kind, revision: u64) -> Result<Self> {
        let (client, log) = (client.clone(), Arc::<Mutex<Log>>::default());
        let (watch, shared) = (connect(&client, kind, revision).await?, log.clone());
        let task = tokio::spawn(async move {
            if let Err(error) = Box::pin(follow(&client, kind, watch, &shared)).await {
                lock(&shared).failure = Some(format!("{error:#}"));
            }
        });
        Ok(Self { kind, log, task })
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        lock(&self.log)
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn lock(log: &Mutex<Log>) -> MutexGuard<'_, Log> {
    log.lock().expect("not poisoned")
}

async fn connect(client: &Client, kind: Kind, revision: u64) -> Result<Watch> {
    client
        .watch(&format!("{}?watch=true&allowWatchBookmarks=true&resourceVersion={revision}", kind.cluster_wide_path()))
        .await
}

async fn follow(client: &Client, kind: Kind, mut watch: Watch, log: &Mutex<Log>) -> Result<()> {
    // A real cluster's controllers put other objects in each namespace.
    let ours = format!(r#""name":"{}""#, object_name(0));
    while let Some(line) = watch.line().await.context("it was cut")? {
        let at = Instant::now();
        if line.starts_with(br#"{"type":"ERROR""#) {
            ensure!(find(&line, br#""code":410"#).is_some(), "{}", String::from_utf8_lossy(&line));
            watch = connect(client, kind, 0).await?;
            let mut log = lock(log);
            log.relists += 1;
            log.stays.clear();
        } else if find(&line, ours.as_bytes()).is_some() {
            lock(log).note(&line, at)?;
        }
    }
    bail!("the server ended it")
}
