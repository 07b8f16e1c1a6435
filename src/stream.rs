//! Control of an open response from outside it.
//!
//! A response whose client has stalled is never polled, so it cannot notice a revocation or a limit by itself.
//! Whoever does notice ends it through its `Control`, and what then fails to finish has its task cut.

use std::{
    future::Future,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed},
    },
    task::Waker,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{
    future::{AbortHandle, Abortable, Aborted},
    task::AtomicWaker,
};
use http_body_util::BodyExt;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::api::{Body, Status};

/// Why a stream ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Timeout,
    ClientGone,
    ScopeChanged,
    Relisted,
    TooOld,
    SlowReader,
    CredentialExpired,
    CredentialRevoked,
    Draining,
    FeedStopped,
    UpstreamEnded,
}

impl Ending {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::ClientGone => "client_gone",
            Self::ScopeChanged => "scope_changed",
            Self::Relisted => "relisted",
            Self::TooOld => "too_old",
            Self::SlowReader => "slow_reader",
            Self::CredentialExpired => "credential_expired",
            Self::CredentialRevoked => "credential_revoked",
            Self::Draining => "draining",
            Self::FeedStopped => "feed_stopped",
            Self::UpstreamEnded => "upstream_ended",
        }
    }

    /// The error that tells a watcher to list again. After any other ending it can resume.
    pub fn status(self) -> Option<Status> {
        Some(Status::expired(match self {
            Self::ScopeChanged => "what you may see of this resource has changed; list again",
            Self::Relisted => "the proxy missed changes to this resource; list again",
            Self::TooOld => "too old resource version; list again",
            Self::FeedStopped => "the proxy's watch of this resource has stopped; list again",
            _ => return None,
        }))
    }

    /// Whether the events that are already queued may still be sent.
    pub fn is_orderly(self) -> bool {
        matches!(self, Self::Timeout | Self::Draining | Self::Relisted | Self::FeedStopped)
    }
}

#[derive(Default)]
pub struct Control {
    ending: OnceLock<Ending>,
    /// Set by an ending that forbids more data, which may follow an orderly one.
    stopped: OnceLock<()>,
    /// Set while the stream's credential or permission cannot be confirmed.
    held: AtomicBool,
    activity: AtomicU8,
    waker: AtomicWaker,
}

/// What a response's body did last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Waiting,
    /// It has data but must not send it.
    Held,
    Sent,
    /// It sent data before the last look, and has not been asked for more.
    Stalled,
}

impl Control {
    /// The first ending is the one that is reported.
    pub fn end(&self, ending: Ending) {
        if !ending.is_orderly() {
            let _ = self.stopped.set(());
        }
        let _ = self.ending.set(ending);
        self.waker.wake();
    }

    pub fn ending(&self) -> Option<Ending> {
        self.ending.get().copied()
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.get().is_some()
    }

    pub fn set_held(&self, held: bool) {
        self.held.store(held, Relaxed);
    }

    pub fn is_held(&self) -> bool {
        self.held.load(Relaxed)
    }

    pub fn note(&self, activity: Activity) {
        self.activity.store(activity as u8, Relaxed);
    }

    /// For the one task that looks at every stream in turn.
    pub fn look(&self) -> Activity {
        let swapped = self.activity.compare_exchange(Activity::Sent as u8, Activity::Stalled as u8, Relaxed, Relaxed);
        let (Ok(last) | Err(last)) = swapped;
        [Activity::Waiting, Activity::Held, Activity::Sent, Activity::Stalled][usize::from(last)]
    }

    pub fn register(&self, waker: &Waker) {
        self.waker.register(waker);
    }

    pub fn wake(&self) {
        self.waker.wake();
    }
}

tokio::task_local! {
    static CURRENT: AbortHandle;
}

/// Wraps the task of an HTTP/2 stream, an HTTP/1 connection or a tunnel, so that its response can cut it.
pub fn cuttable<F: Future>(task: F) -> impl Future<Output = Result<F::Output, Aborted>> {
    let (handle, registration) = AbortHandle::new_pair();
    CURRENT.scope(handle, Abortable::new(task, registration))
}

pub fn current_task() -> Option<AbortHandle> {
    CURRENT.try_with(Clone::clone).ok()
}

/// The bytes that the proxy holds for one tenant's readers.
#[derive(Default)]
pub struct Budget {
    used: AtomicUsize,
    limit: AtomicUsize,
}

impl Budget {
    pub fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, Relaxed);
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }
}

/// A part of a `Budget`, returned on drop.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Charge {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns whether the tenant is still within its budget.
    pub fn add(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        self.budget.used.fetch_add(bytes, Relaxed) + bytes <= self.budget.limit.load(Relaxed)
    }

    pub fn try_add(&mut self, bytes: usize) -> Result<(), Status> {
        let advice = "this would exceed your tenant's limits.bufferedBytes; for a list, ask for pages with `limit`";
        self.add(bytes).then_some(()).ok_or_else(|| Status::too_many_requests("buffered_bytes", advice))
    }

    /// Reads a body into memory, charging each piece as it arrives.
    pub async fn read(&mut self, mut body: Body, broken: impl Fn(anyhow::Error) -> Status) -> Result<Bytes, Status> {
        let mut whole = Vec::new();
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(&broken)?.into_data().unwrap_or_default();
            self.try_add(data.len())?;
            whole.extend_from_slice(&data);
        }
        Ok(whole.into())
    }

    pub fn release(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.budget.used.fetch_sub(bytes, Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.release(self.bytes);
    }
}

/// The schedule of something that an open stream depends on, and that has to be confirmed again and again.
pub struct Recheck {
    confirmed: Mutex<Instant>,
    running: AtomicBool,
}

impl Recheck {
    pub fn new() -> Self {
        Self { confirmed: Mutex::new(Instant::now()), running: AtomicBool::new(false) }
    }

    pub fn is_due(&self, now: Instant, interval: Duration) -> bool {
        now > *self.confirmed.lock() + interval
    }

    /// Whether the caller should start a check now. It must then call `finish`.
    pub fn start(&self, now: Instant, interval: Duration) -> bool {
        self.is_due(now, interval) && !self.running.swap(true, Relaxed)
    }

    pub fn confirm(&self) {
        *self.confirmed.lock() = Instant::now();
    }

    pub fn finish(&self) {
        self.running.store(false, Relaxed);
    }

    /// Whether checks have failed for so long that the stream must hold its data.
    pub fn is_overdue(&self, now: Instant, interval: Duration) -> bool {
        self.is_due(now, interval + (interval / 2).max(Duration::from_secs(3)))
    }
}
