//! The body of a watch that the proxy answers.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http_body::Frame;
use tokio::time::{Instant, Interval, interval_at};

use crate::{
    access::{Access, Lease},
    feed::{Next, WatchEncoder},
    stream::Control,
};

const EMPTY_BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);

/// Yields whole lines, and ends once its `Control` has ended and nothing is left to send.
pub(super) struct WatchBody {
    pub encoder: WatchEncoder,
    pub control: Arc<Control>,
    /// Only a cluster-wide watch has to record what it hands out.
    pub lease: Option<Arc<Lease>>,
    pub idle: Option<Box<EmptyWatch>>,
}

/// A watch of nothing has no feed, so its bookmarks come from the cluster's revision.
pub(super) struct EmptyWatch {
    access: Arc<Access>,
    cursor: u64,
    ticks: Interval,
}

impl EmptyWatch {
    pub fn new(access: Arc<Access>, cursor: u64) -> Self {
        let ticks = interval_at(Instant::now() + EMPTY_BOOKMARK_INTERVAL, EMPTY_BOOKMARK_INTERVAL);
        Self { access, cursor, ticks }
    }
}

impl WatchBody {
    fn empty_bookmark(&mut self) -> Option<(Bytes, u64)> {
        let idle = self.idle.as_mut()?;
        let revision = Some(idle.access.revision()).filter(|revision| *revision > idle.cursor)?;
        idle.cursor = revision;
        Some((self.encoder.bookmark(revision), revision))
    }
}

impl http_body::Body for WatchBody {
    type Data = Bytes;
    type Error = anyhow::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, anyhow::Error>>> {
        loop {
            // Read first: whatever was queued before the ending is then still sent.
            let ended = self.control.ending().is_some();
            let next = match self.encoder.next_chunk() {
                Next::Chunk(chunk, revision) => Some((chunk, revision)),
                Next::Idle
                    if ended || self.idle.as_mut().is_some_and(|idle| idle.ticks.poll_tick(context).is_ready()) =>
                {
                    self.empty_bookmark()
                }
                Next::Idle | Next::NoRoom => return Poll::Pending,
            };
            if let Some((chunk, revision)) = next {
                self.lease.as_ref().inspect(|lease| lease.hand_out(revision));
                return Poll::Ready(Some(Ok(Frame::data(chunk))));
            }
            if ended {
                return Poll::Ready(None);
            }
        }
    }
}
