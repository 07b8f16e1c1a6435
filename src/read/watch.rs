//! Answering a watch.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::Response;
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::time::{Instant, Interval, interval_at};

use super::{
    granted::{Read, Setback},
    plan::{Events, Start},
    source, websocket,
};
use crate::{
    access::{Access, Lease},
    api::{Body, ListFreshness, Status, full_body},
    call::{Holdings, Route},
    feed::{Feed, Listing, Page, Presentation, Subscription, WatchEncoder, Watcher},
    stream::{Control, Ending},
    tenants::Usage,
};

/// The server's range for a watch that names no timeout.
const DEFAULT_TIMEOUT_SECONDS: std::ops::Range<u64> = 1800..3600;
const EMPTY_BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);

pub(super) async fn answer(
    read: Read<'_>,
    start: Start,
    events: Events,
    feed: Option<Arc<Feed>>,
    holdings: &mut Holdings,
) -> Result<Response<Body>, Setback> {
    let switching = websocket::accept(read.call, read.request)?;
    let feed = feed.filter(|_| events == Events::Feed);
    let resumes_from = if let Start::After(revision) = start { Some(revision) } else { None };
    let presentation = feed.as_ref().map(|feed| feed.presentation()).unwrap_or_default();
    let (state, route) = match starting_point(&read, start, feed.as_deref()).await {
        // The server reports this inside the stream.
        Err(Setback::FutureRevision(status)) if switching.is_none() => {
            let response = read.response(Route::Memory, &Presentation::default(), holdings);
            return Ok(response.map(|_| full_body(status.to_watch_event())));
        }
        outcome => outcome?,
    };
    if resumes_from.is_none() && !read.grant.is_current() {
        return Err(Setback::ScopeChanged);
    }
    if let Some(revision) = resumes_from.filter(|_| !read.kind.own_revisions)
        && read.access.was_undone(revision).await?
    {
        holdings.control.end(Ending::Relisted);
    }

    let mut response = read.response(route, &presentation, holdings);
    let Read { access, call, request, kind, options, form, grant, filter, .. } = read;
    let (scope, control, after) = (grant.scope.clone(), holdings.control.clone(), state.revision);
    let guard = grant.into_lease(resumes_from, call.own_connection(), &control);
    let (filter, bookmarks, connection) = (filter.map_err(Status::bad_request)?, options.bookmarks, call.peer.id);
    let watcher = Watcher { scope, filter, after, bookmarks, connection, control: control.clone() };
    let subscription = feed.map(|feed| Subscription::new(feed, watcher, call.tenant.budget.clone()));
    let deadline =
        Instant::now() + options.timeout.unwrap_or(Duration::from_secs(fastrand::u64(DEFAULT_TIMEOUT_SECONDS)));
    (holdings.finisher, holdings.deadline) = (subscription.as_ref().map(Subscription::finisher), Some(deadline));

    let idle = (events == Events::None && bookmarks && !kind.own_revisions).then(|| {
        let ticks = interval_at(Instant::now() + EMPTY_BOOKMARK_INTERVAL, EMPTY_BOOKMARK_INTERVAL);
        Box::new(EmptyWatch { access: access.clone(), cursor: after, ticks })
    });
    let mut encoder = WatchEncoder::new(kind, form, subscription);
    if let Start::State(_) = start {
        encoder.start_with(state, options.closing_bookmark);
    }
    let lease = request.namespace.is_empty().then(|| guard.lease.clone());
    holdings.leases.push(guard);
    if let Some(switching) = switching {
        holdings.tunnel = Some(websocket::tunnel(call.client_upgrade()?, call.peer.clone()));
        response = switching;
    }
    *response.body_mut() = WatchBody { encoder, control, lease, idle }.boxed_unsync();
    Ok(response)
}

/// The revision after which events are wanted, with the objects at it if those are wanted too.
async fn starting_point(read: &Read<'_>, start: Start, feed: Option<&Feed>) -> Result<(Listing, Route), Setback> {
    let revision = match (start, feed) {
        (Start::After(revision), _) => revision,
        (Start::State(sources), _) => {
            let _listing = feed.map(|_| read.call.tenant.open(Usage::List)).transpose()?;
            return Box::pin(source::first_of(read, sources, Page::default())).await;
        }
        (Start::Now, None) => source::resumable_revision(read).await?,
        (Start::Now, Some(feed)) => {
            match source::usable_position(read, feed).filter(|_| read.options.freshness != ListFreshness::Consistent) {
                Some(position) => position,
                None => source::resumable_revision(read).await?.max(feed.probe().await?),
            }
        }
    };
    Ok((Listing { revision, ..Listing::default() }, if feed.is_some() { Route::Memory } else { Route::Empty }))
}

/// Yields whole lines, and ends once its `Control` has ended and nothing is left to send.
struct WatchBody {
    encoder: WatchEncoder,
    control: Arc<Control>,
    /// Only a cluster-wide watch has to record what it hands out.
    lease: Option<Arc<Lease>>,
    idle: Option<Box<EmptyWatch>>,
}

/// A watch of nothing has no feed, so its bookmarks come from the cluster's revision.
struct EmptyWatch {
    access: Arc<Access>,
    cursor: u64,
    ticks: Interval,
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
                Some(chunk) => Some(chunk),
                None if ended || self.idle.as_mut().is_some_and(|idle| idle.ticks.poll_tick(context).is_ready()) => {
                    self.empty_bookmark()
                }
                None => return Poll::Pending,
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
