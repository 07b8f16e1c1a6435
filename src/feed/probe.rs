//! Asking the API server for the current revision.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use tokio::time::Instant;

use super::{kind::ResourceType, wire::PageReader};
use crate::upstream::{JSON, Lane, Link, Upstream, UpstreamError, within};

/// The server waits 3 s for its watch cache, and then answers a consistent list from etcd.
const CACHE_WAIT: Duration = Duration::from_millis(2900);
const PROBE_TIMEOUT: Duration = Duration::from_secs(4);

/// A list that matches nothing: both forms read one empty key range, however many objects there are.
async fn list_nothing(
    upstream: &Upstream,
    lane: Lane,
    kind: &ResourceType,
    query: &str,
) -> Result<(u64, Link), UpstreamError> {
    let target = if kind.namespaced {
        format!("{}?limit=1{query}", kind.key.path("tenantmux.probe"))
    } else {
        format!("{}?limit=1&fieldSelector=metadata.name%3Dtenantmux..probe{query}", kind.key.path(""))
    };
    let listing = async {
        let response = upstream.open(None, lane, &target, JSON).await?;
        let link = Link::of(&response);
        Ok((PageReader::new(kind, response).finish().await?.known_revision()?, link))
    };
    within(PROBE_TIMEOUT, listing).await
}

/// It also makes the server's watch cache reach that revision, unless that cache has stalled.
pub(super) async fn current_revision(
    upstream: &Upstream,
    lane: Lane,
    kind: &ResourceType,
) -> Result<u64, UpstreamError> {
    let asked = Instant::now();
    let (revision, link) = list_nothing(upstream, lane, kind, "").await?;
    link.vouch(asked);
    Ok(revision)
}

/// Fails if the server's watch cache has stalled. Its watches then still end on time, but bring nothing.
pub(super) async fn cached_revision(
    upstream: &Upstream,
    lane: Lane,
    kind: &ResourceType,
) -> Result<u64, UpstreamError> {
    let asked = Instant::now();
    let revision = current_revision(upstream, lane.clone(), kind).await?;
    if asked.elapsed() >= CACHE_WAIT {
        let (cached, link) = list_nothing(upstream, lane, kind, "&resourceVersion=0").await?;
        if cached < revision {
            tracing::warn!(resource = %kind.key, cached, revision, "an API server's watch cache has stalled");
            link.retire();
            return Err(UpstreamError::unavailable("the API server's watch cache has stalled"));
        }
    }
    Ok(revision)
}

/// Lets concurrent callers share a probe, but only one that was sent after they asked.
#[derive(Default)]
pub(super) struct SharedProbe {
    sent: AtomicU64,
    last: tokio::sync::Mutex<Option<Probed>>,
}

struct Probed {
    number: u64,
    answered: Instant,
    result: Result<u64, UpstreamError>,
}

impl Probed {
    fn is_throttled(&self) -> bool {
        self.result.as_ref().err().and_then(UpstreamError::delay).is_some_and(|delay| self.answered.elapsed() < delay)
    }
}

impl SharedProbe {
    pub(super) async fn run(
        &self,
        probe: impl Future<Output = Result<u64, UpstreamError>>,
    ) -> Result<u64, UpstreamError> {
        let sent_before = self.sent.load(SeqCst);
        let mut last = self.last.lock().await;
        if let Some(last) = last.as_ref().filter(|last| last.number > sent_before || last.is_throttled()) {
            return last.result.clone();
        }
        let number = self.sent.fetch_add(1, SeqCst) + 1;
        let result = probe.await;
        *last = Some(Probed { number, answered: Instant::now(), result: result.clone() });
        result
    }
}
