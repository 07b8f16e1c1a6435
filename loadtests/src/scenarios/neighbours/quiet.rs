//! The quiet tenant. It has a thread of its own, so that generating the greedy load does not delay it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::stream::{FuturesUnordered, StreamExt};
use testbed::{Client, Endpoint, Watch};
use tokio::sync::{oneshot, watch};
use tokio::time::sleep;

use super::diary::{Diary, Experience};
use super::leaver::Leaver;
use super::requests::{LIST, RETRY_PAUSE, Step, next, resume};
use crate::objects::{CONFIG_MAPS, change, count_config_maps, object_name, resource_version};
use crate::pacing::millis_between;
use crate::tenants::Tenant;

pub const OBJECTS: usize = 10;
/// Lists a second, and writes a second.
pub const RATE: u32 = 20;

pub struct Quiet {
    pub proxy: Endpoint,
    /// Of the API server, and not yet connected.
    pub admin: Client,
    pub tenant: Tenant,
    pub leaver: Tenant,
    /// The longest wait for anything. What takes longer counts as having taken this long.
    pub patience: Duration,
}

/// Dropping it stops the tenant too.
pub struct Running {
    stop: watch::Sender<()>,
    outcome: oneshot::Receiver<Result<Experience>>,
}

impl Running {
    /// Returns after one more login, resume and revocation.
    pub async fn finish(self) -> Result<Experience> {
        drop(self.stop);
        self.outcome.await?
    }
}

impl Quiet {
    /// Returns once the tenant has its first event, or has failed to get it.
    pub async fn start(self) -> Running {
        let ((stop, stopped), (report, outcome)) = (watch::channel(()), oneshot::channel());
        let (ready, is_ready) = oneshot::channel();
        std::thread::spawn(move || {
            let client = self.proxy.client(&self.tenant.token);
            let (diary, (written, arrived)) = (Diary::new(self.patience), Default::default());
            let life = Life { quiet: self, client, stopped, diary, written, arrived };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let _ = report.send(runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(life.live(ready))));
        });
        let _ = is_ready.await;
        Running { stop, outcome }
    }
}

struct Life {
    quiet: Quiet,
    client: Client,
    stopped: watch::Receiver<()>,
    diary: Diary,
    /// When the API server answered each write, and when its event came, by resourceVersion.
    written: RefCell<HashMap<u64, Instant>>,
    arrived: RefCell<HashMap<u64, Instant>>,
}

impl Life {
    /// Fails only if the API server does.
    async fn live(self, ready: oneshot::Sender<()>) -> Result<Experience> {
        // This list loads the type, and is not timed.
        let first = self.diary.attempt("the first list", self.list(&self.client)).await;
        let Quiet { proxy, admin, leaver, .. } = &self.quiet;
        let leaver = Leaver { tenant: leaver, client: proxy.client(&leaver.token), admin, diary: &self.diary };
        let work = async {
            self.write().await?;
            self.await_events().await;
            let _ = ready.send(());
            let (often, seldom) = (Duration::from_secs(1) / RATE, Duration::from_secs(1));
            tokio::try_join!(
                self.open_loop(often, async || self.timed_list().await),
                self.keep_writing(often),
                self.open_loop(seldom, async || self.come_back(first).await),
                leaver.leave_again_and_again(seldom, self.stopped.clone()),
            )?;
            self.await_events().await;
            anyhow::Ok(())
        };
        tokio::select! {
            done = Box::pin(work) => done?,
            () = Box::pin(self.inform(first)) => {}
        }

        let (mut seen, arrived, now) = (self.diary.seen.take(), self.arrived.take(), Instant::now());
        for (version, written) in self.written.take() {
            seen.errors.extend((!arrived.contains_key(&version)).then(|| format!("event {version} never came")));
            seen.events.push(millis_between(written, *arrived.get(&version).unwrap_or(&now)).max(0.0));
        }
        Ok(seen)
    }

    /// Starts `step` at every interval, whether or not earlier ones have finished, and once more at the end.
    async fn open_loop(&self, interval: Duration, step: impl AsyncFn() -> Result<()>) -> Result<()> {
        let (mut steps, mut ticks) = (FuturesUnordered::new(), tokio::time::interval(interval));
        let mut stopped = self.stopped.clone();
        loop {
            tokio::select! {
                _ = ticks.tick() => steps.push(step()),
                Some(done) = steps.next() => done?,
                _ = stopped.changed() => break,
            }
        }
        steps.push(step());
        while steps.next().await.transpose()?.is_some() {}
        Ok(())
    }

    async fn list(&self, client: &Client) -> Result<u64> {
        let reply = client.get(LIST).send().await?;
        self.diary.seen.borrow_mut().audit_ids.extend(reply.header("audit-id").map(str::to_owned));
        let body = reply.ok()?.body;
        ensure!(count_config_maps(&body) == OBJECTS, "it has {} objects", count_config_maps(&body));
        resource_version(&body)
    }

    async fn timed_list(&self) -> Result<()> {
        let sent = Instant::now();
        self.diary.attempt("a list", self.list(&self.client)).await;
        self.diary.seen.borrow_mut().lists.push(millis_between(sent, Instant::now()));
        Ok(())
    }

    async fn write(&self) -> Result<()> {
        let name = object_name(fastrand::usize(..OBJECTS));
        let path = format!("{}/{name}", CONFIG_MAPS.path(&self.quiet.tenant.namespace));
        let reply = self.quiet.admin.patch(&path, &change()).send().await?.ok().context("the quiet tenant's write")?;
        self.written.borrow_mut().insert(resource_version(&reply.body)?, Instant::now());
        Ok(())
    }

    /// One at a time, so that writes do not pile up in an API server that the greedy tenant has slowed.
    async fn keep_writing(&self, interval: Duration) -> Result<()> {
        while self.stopped.has_changed().is_ok() {
            tokio::join!(self.write(), sleep(interval)).0?;
        }
        Ok(())
    }

    /// Until the last write's event has come, or the watch is known to have had trouble.
    async fn await_events(&self) {
        let deadline = Instant::now() + self.quiet.patience;
        let last = self.written.borrow().keys().max().copied();
        let is_awaited =
            || self.arrived.borrow().keys().max().copied() < last && self.diary.seen.borrow().errors.is_empty();
        while is_awaited() && Instant::now() < deadline {
            sleep(Duration::from_millis(5)).await;
        }
    }

    /// Watches for ever, as an informer does.
    async fn inform(&self, mut position: Option<u64>) {
        loop {
            if let Some(from) = position {
                if let Some(mut watch) = self.diary.attempt("a watch", resume(&self.client, from)).await {
                    position = self.follow(&mut watch, from).await;
                }
            } else {
                position = self.diary.attempt("a relist", self.list(&self.client)).await;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Reads a watch to its end. Returns where to resume, or `None` to list again.
    async fn follow(&self, watch: &mut Watch, mut position: u64) -> Option<u64> {
        loop {
            match next(watch).await {
                Ok(Step::Event(version)) => {
                    self.arrived.borrow_mut().entry(version).or_insert_with(Instant::now);
                    position = version;
                }
                Ok(Step::Expired) => {
                    self.diary.seen.borrow_mut().relists += 1;
                    return None;
                }
                Ok(Step::Ended) => return Some(position),
                Err(error) => {
                    self.diary.seen.borrow_mut().errors.push(format!("a watch: {error:#}"));
                    return Some(position);
                }
            }
        }
    }

    /// With a new token and on a new connection, resumes from before the greedy tenant began.
    async fn come_back(&self, from: Option<u64>) -> Result<()> {
        let Quiet { proxy, admin, tenant, .. } = &self.quiet;
        let client = proxy.client(&tenant.new_token(admin).await?);
        let first_step = async { next(&mut resume(&client, from.context("no list has worked")?).await?).await };
        if let Some(Step::Expired) = self.diary.attempt("a new login", first_step).await {
            self.diary.seen.borrow_mut().relists += 1;
        }
        Ok(())
    }
}
