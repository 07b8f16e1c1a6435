//! Asking the API server for the current revision.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use super::{kind::ResourceType, wire::PageReader};
use crate::upstream::{JSON, Lane, Upstream, UpstreamError, within};

/// The server itself waits 3 s for its cache before it fails a consistent list.
const PROBE_TIMEOUT: Duration = Duration::from_secs(4);

/// A consistent list that matches nothing. It also makes the server's watch cache reach that revision.
pub(super) async fn current_revision(
    upstream: &Upstream,
    lane: Lane,
    kind: &ResourceType,
) -> Result<u64, UpstreamError> {
    // Both forms read one empty key range, however many objects there are.
    let target = if kind.namespaced {
        format!("{}?limit=1", kind.key.path("tenantmux.probe"))
    } else {
        format!("{}?limit=1&fieldSelector=metadata.name%3Dtenantmux..probe", kind.key.path(""))
    };
    let listing = async { PageReader::new(kind, upstream.open(None, lane, &target, JSON).await?).finish().await };
    within(PROBE_TIMEOUT, listing).await?.known_revision()
}

/// Lets concurrent callers share a probe, but only one that was sent after they asked.
#[derive(Default)]
pub(super) struct SharedProbe {
    sent: AtomicU64,
    last: tokio::sync::Mutex<Option<(u64, Result<u64, UpstreamError>)>>,
}

impl SharedProbe {
    pub(super) async fn run(
        &self,
        probe: impl Future<Output = Result<u64, UpstreamError>>,
    ) -> Result<u64, UpstreamError> {
        let sent_before = self.sent.load(SeqCst);
        let mut last = self.last.lock().await;
        if let Some((_, result)) = last.as_ref().filter(|(number, _)| *number > sent_before) {
            return result.clone();
        }
        let number = self.sent.fetch_add(1, SeqCst) + 1;
        let result = probe.await;
        *last = Some((number, result.clone()));
        result
    }
}
