//! Counting the memory that each tenant's requests hold.

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::{
        Arc, Weak,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{Relaxed, SeqCst},
        },
    },
};

use bytes::Bytes;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::control::Control;
use crate::{
    api::{Body, Status},
    rate::RateLimit,
};

/// What a connection keeps beside the bytes of a piece: its place in the queue, and after the last one the stream.
const PIECE_BYTES: usize = 512;
/// How many of a tenant's long computations may be waiting for a thread at once.
const TURNS: usize = 2;
/// Microseconds of the API server's CPU, a second and at once, for what the proxy reads as itself to be quicker.
const UPSTREAM_RATE: NonZeroU32 = NonZeroU32::new(150_000).unwrap();
const UPSTREAM_BURST: NonZeroU32 = NonZeroU32::new(500_000).unwrap();

/// What the proxy spends on one tenant: the bytes that it holds, turns on a thread, and the API server's time.
pub struct Budget {
    used: AtomicUsize,
    limit: AtomicUsize,
    has_waiters: AtomicBool,
    waiters: Mutex<HashMap<usize, Weak<Control>>>,
    pub(super) turns: Semaphore,
    upstream: RateLimit,
}

impl Default for Budget {
    fn default() -> Self {
        let (used, limit, has_waiters, waiters) = Default::default();
        Self {
            used,
            limit,
            has_waiters,
            waiters,
            turns: Semaphore::new(TURNS),
            upstream: RateLimit::new(UPSTREAM_RATE, UPSTREAM_BURST),
        }
    }
}

impl Budget {
    /// Takes that many microseconds of the API server's CPU, if the tenant has them left.
    pub fn spend_upstream(&self, cost: usize) -> bool {
        u32::try_from(cost).is_ok_and(|cost| self.upstream.take(cost))
    }

    pub fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, Relaxed);
    }

    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    pub fn used(&self) -> usize {
        self.used.load(SeqCst)
    }

    pub fn is_exceeded(&self) -> bool {
        self.used() > self.limit()
    }

    /// Whether half of it would still be free. What a tenant can do without must not cost it its other responses.
    pub fn can_spare(&self, bytes: usize) -> bool {
        self.used() + bytes <= self.limit() / 2
    }

    pub fn check(&self) -> Result<(), Status> {
        let advice = "your tenant's unread responses fill its limits.bufferedBytes; read or close them";
        if self.is_exceeded() { Err(Status::too_many_requests("buffered_bytes", advice)) } else { Ok(()) }
    }

    /// Charges for `bytes` until their last clone is dropped, which the connection does once it has sent them.
    pub fn hold(self: &Arc<Self>, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        struct Held<T> {
            bytes: T,
            _charge: Charge,
        }
        impl<T: AsRef<[u8]>> AsRef<[u8]> for Held<T> {
            fn as_ref(&self) -> &[u8] {
                self.bytes.as_ref()
            }
        }
        Bytes::from_owner(Held { _charge: Charge::of(self.clone(), PIECE_BYTES + bytes.as_ref().len()), bytes })
    }

    /// Whether the budget is kept. If not, `control` is woken when it is.
    pub fn has_room_or_wake(&self, control: &Arc<Control>) -> bool {
        if self.is_exceeded() {
            let mut waiters = self.waiters.lock();
            if waiters.len() == waiters.capacity() {
                waiters.retain(|_, waiter| waiter.strong_count() > 0);
            }
            waiters.insert(Arc::as_ptr(control).addr(), Arc::downgrade(control));
            self.has_waiters.store(true, SeqCst);
        }
        !self.is_exceeded()
    }

    fn give_back(&self, bytes: usize) {
        self.used.fetch_sub(bytes, SeqCst);
        if self.has_waiters.load(SeqCst) && !self.is_exceeded() && self.has_waiters.swap(false, SeqCst) {
            let waiters = std::mem::take(&mut *self.waiters.lock());
            waiters.values().filter_map(Weak::upgrade).for_each(|control| control.wake());
        }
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

    pub fn of(budget: Arc<Budget>, bytes: usize) -> Self {
        let mut charge = Self::new(budget);
        charge.add(bytes);
        charge
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    /// Returns whether the tenant is still within its budget.
    pub fn add(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        self.budget.used.fetch_add(bytes, SeqCst) + bytes <= self.budget.limit()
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

    /// For a holder that counts its own bytes.
    pub fn set(&mut self, bytes: usize) {
        match bytes.checked_sub(self.bytes) {
            Some(more) => drop(self.add(more)),
            None => self.release(self.bytes - bytes),
        }
    }

    pub fn release(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.budget.give_back(bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.release(self.bytes);
    }
}
