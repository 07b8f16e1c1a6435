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
    access::{Access, Client, Lease},
    feed::{Next, WatchEncoder},
    stream::{Control, Ending, ViewState},
};

const EMPTY_BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);

/// Yields whole lines, and ends once its `Control` has ended and nothing is left to send.
pub(super) struct WatchBody {
    pub encoder: WatchEncoder,
    pub control: Arc<Control>,
    /// Only a cluster-wide watch has to record what it hands out.
    pub lease: Option<(Arc<Lease>, Option<Client>)>,
    pub idle: Option<Box<EmptyWatch>>,
}

/// A watch of nothing has no feed, so its bookmarks come from the cluster's revision.
pub(super) struct EmptyWatch {
    access: Arc<Access>,
    ticks: Interval,
}

impl EmptyWatch {
    pub fn new(access: Arc<Access>) -> Self {
        Self { access, ticks: interval_at(Instant::now() + EMPTY_BOOKMARK_INTERVAL, EMPTY_BOOKMARK_INTERVAL) }
    }
}

impl WatchBody {
    fn empty_bookmark(&mut self) -> Option<(Bytes, u64)> {
        let revision = self.idle.as_ref()?.access.revision();
        Some((self.encoder.bookmark(revision)?, revision))
    }

    /// The client holds exactly its share at the last revision, so its next resume needs no proof of that.
    fn vouch(&self) {
        if let (Some((lease, Some(client))), Some(revision)) = (&self.lease, self.encoder.resume_point())
            && self.control.ending().is_some_and(|ending| ending.status().is_none())
        {
            lease.vouch(*client, revision);
        }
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
            match self.control.take_view() {
                ViewState::Same => {}
                ViewState::Changing => {
                    if ended {
                        self.control.end(Ending::ScopeChanged);
                    }
                    return Poll::Pending;
                }
                ViewState::Changed => {
                    self.encoder.expect_transitions();
                    if self.encoder.has_feed() {
                        self.idle = None;
                    }
                }
            }
            let next = match self.encoder.next_chunk(context) {
                Next::Chunk(chunk, revision) => Some((chunk, revision)),
                Next::Idle
                    if ended || self.idle.as_mut().is_some_and(|idle| idle.ticks.poll_tick(context).is_ready()) =>
                {
                    self.empty_bookmark()
                }
                Next::Idle | Next::Later => return Poll::Pending,
            };
            if let Some((chunk, revision)) = next {
                self.lease.as_ref().inspect(|(lease, _)| lease.hand_out(revision));
                return Poll::Ready(Some(Ok(Frame::data(chunk))));
            }
            if ended {
                self.vouch();
                return Poll::Ready(None);
            }
        }
    }
}
