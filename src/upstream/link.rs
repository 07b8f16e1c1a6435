//! What the users of a connection can tell it, and learn about it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::Response;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// When the `/readyz` of any API server last said that it has etcd, and that it has not.
#[derive(Default)]
pub(super) struct Sightings {
    pub healthy: Mutex<Option<Instant>>,
    pub sick: Mutex<Option<Instant>>,
    /// For how long good news of a server may stand.
    pub life: Mutex<Duration>,
}

/// One connection, and so one API server. Each response carries its own as an extension.
#[derive(Clone, Default)]
pub struct Link(Arc<State>);

#[derive(Default)]
struct State {
    retired: CancellationToken,
    doubted: AtomicBool,
    vouched: Mutex<Option<Instant>>,
    sightings: Arc<Sightings>,
}

impl Link {
    pub(super) fn new(sightings: Arc<Sightings>) -> Self {
        Self(Arc::new(State { sightings, ..State::default() }))
    }

    pub fn of<B>(response: &Response<B>) -> Self {
        response.extensions().get().cloned().unwrap_or_default()
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// New requests take another connection. Open ones go on.
    pub fn retire(&self) {
        self.0.retired.cancel();
    }

    pub fn is_retired(&self) -> bool {
        self.0.retired.is_cancelled()
    }

    pub async fn until_retired(&self) {
        self.0.retired.cancelled().await;
    }

    /// Notes that its server answered from etcd to a request that was sent at `asked`.
    pub fn vouch(&self, asked: Instant) {
        let mut latest = self.0.vouched.lock();
        *latest = (*latest).max(Some(asked));
    }

    pub(super) fn vouched(&self) -> Option<Instant> {
        *self.0.vouched.lock()
    }

    /// Has its server checked soon.
    pub(super) fn doubt(&self) {
        self.0.doubted.store(true, Relaxed);
    }

    pub(super) fn take_doubt(&self) -> bool {
        self.0.doubted.swap(false, Relaxed)
    }

    pub(super) fn sightings(&self) -> &Sightings {
        &self.0.sightings
    }
}
