//! Counting the memory that each tenant's requests hold.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use http_body_util::BodyExt;

use crate::api::{Body, Status};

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

    /// For a holder that counts its own bytes.
    pub fn set(&mut self, bytes: usize) {
        match bytes.checked_sub(self.bytes) {
            Some(more) => drop(self.add(more)),
            None => self.release(self.bytes - bytes),
        }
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
