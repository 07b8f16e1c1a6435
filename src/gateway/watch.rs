//! Answering a watch.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::StatusCode;
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::time::{Instant, Interval, interval_at};

use super::{
    Gateway,
    exchange::{Exchange, Route},
    read::{Read, Served},
    tenants::Usage,
    tunnel::Tunnel,
    websocket,
};
use crate::{
    access::{Access, Lease},
    api::{ListFreshness, Status, WatchStart, full_body},
    feed::{Feed, Listing, Presentation, Subscription, WatchEncoder, Watcher},
    stream::{Control, Ending},
};

/// The server's range for a watch that names no timeout.
const DEFAULT_TIMEOUT_SECONDS: std::ops::Range<u64> = 1800..3600;
const EMPTY_BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);

impl Gateway {
    pub(super) async fn watch(&self, read: Read<'_>, exchange: &mut Exchange) -> Result<Served, Status> {
        let Read { call, request, kind, options, grant, .. } = &read;
        let filter = match &read.filter {
            Ok(filter) => filter.clone(),
            Err(_) if grant.exact => return Ok(Served::Forward),
            Err(unknown) => return Err(self.worded_by_server(call, kind, grant, Status::bad_request(unknown)).await),
        };
        if let Some(gap) = grant.unwatchable().filter(|_| options.start != WatchStart::WithState && !grant.exact) {
            let why =
                format!("you may list but not watch {}, so this watch would miss changes to your list", gap.to_json());
            return Err(call.forbidden(request, &why));
        }
        let switching = websocket::accept(call, request)?;
        let resumes_from = if let WatchStart::After(revision) = options.start { Some(revision) } else { None };

        let mut feed = None;
        if !grant.scope.is_empty() {
            feed = self.feed_to_watch(&read, resumes_from).await?;
            if feed.is_none() {
                return Ok(Served::Forward);
            }
        }
        let presentation = feed.as_ref().map(|feed| feed.presentation()).unwrap_or_default();
        let (start, route) = match self.starting_point(&read, feed.as_deref()).await {
            // The server reports this inside the stream.
            Err(status) if status.code == StatusCode::GATEWAY_TIMEOUT && switching.is_none() => {
                let response = read.response(Route::Memory, &Presentation::default(), exchange);
                return Ok(Served::Answer(response.map(|_| full_body(status.to_watch_event()))));
            }
            outcome => outcome?,
        };
        if resumes_from.is_none() && !grant.is_current() {
            return Ok(Served::Again);
        }
        if let Some(revision) = resumes_from.filter(|_| !kind.own_revisions)
            && self.access.was_undone(revision).await?
        {
            exchange.control.end(Ending::Relisted);
        }

        let mut response = read.response(route, &presentation, exchange);
        let Read { call, request, kind, options, form, grant, .. } = read;
        let (scope, control, after) = (grant.scope.clone(), exchange.control.clone(), start.revision);
        let guard = grant.into_lease(resumes_from, call.own_connection(), &control);
        let (bookmarks, connection) = (options.bookmarks, call.peer.id);
        let watcher = Watcher { scope, filter, after, bookmarks, connection, control: control.clone() };
        let subscription = feed.map(|feed| feed.subscribe(watcher, call.tenant.budget.clone()));
        let deadline =
            Instant::now() + options.timeout.unwrap_or(Duration::from_secs(fastrand::u64(DEFAULT_TIMEOUT_SECONDS)));
        (exchange.finisher, exchange.deadline) = (subscription.as_ref().map(Subscription::finisher), Some(deadline));

        let idle = subscription.is_none() && options.bookmarks && !kind.own_revisions;
        let mut encoder = WatchEncoder::new(kind.clone(), form, subscription);
        if options.start == WatchStart::WithState {
            encoder.start_with(start, options.closing_bookmark);
        }
        let idle = idle.then(|| {
            let ticks = interval_at(Instant::now() + EMPTY_BOOKMARK_INTERVAL, EMPTY_BOOKMARK_INTERVAL);
            Box::new(EmptyWatch { access: self.access.clone(), cursor: after, ticks })
        });
        let lease = request.namespace.is_empty().then(|| guard.lease.clone());
        let events = WatchBody { encoder, control, lease, idle }.boxed_unsync();
        exchange.leases.push(guard);
        if let Some(switching) = switching {
            exchange.tunnel = Some(Box::new(Tunnel::Watch { client: call.client_upgrade()?, peer: call.peer.clone() }));
            response = switching;
        }
        *response.body_mut() = events;
        Ok(Served::Answer(response))
    }

    /// `None` if the watch should be forwarded. An outage is not a reason to: each tenant would keep its own watch.
    async fn feed_to_watch(&self, read: &Read<'_>, from: Option<u64>) -> Result<Option<Arc<Feed>>, Status> {
        let why = match self.feeds.feed(read.kind, from).await {
            Ok(feed) if read.form.is_table() && feed.presentation().columns.is_none() => {
                "the server has no Table for it"
            }
            Ok(feed) => {
                self.access.check_fresh()?;
                feed.check_fresh()?;
                return Ok(Some(feed));
            }
            Err(obstacle) => obstacle.lasting()?,
        };
        if read.grant.exact {
            return Ok(None);
        }
        let why = format!("the proxy cannot merge a watch of {}, because {why}; watch each namespace", read.kind.key);
        Err(read.call.forbidden(read.request, &why))
    }

    /// The revision after which events are wanted, with the objects at it if those are wanted too.
    async fn starting_point(&self, read: &Read<'_>, feed: Option<&Feed>) -> Result<(Listing, Route), Status> {
        let route = if feed.is_some() { Route::Memory } else { Route::Empty };
        let revision = match (read.options.start, feed) {
            (WatchStart::After(revision), _) => revision,
            (_, None) => self.empty_state(read).await?.revision,
            (WatchStart::WithState, Some(_)) => {
                let _listing = read.call.tenant.open(Usage::List)?;
                return Box::pin(self.latest_state(read)).await;
            }
            (WatchStart::FromNow, Some(feed)) => {
                let any = feed.position().filter(|_| read.options.freshness != ListFreshness::Consistent);
                match any.filter(|position| read.grant.resumable_from(*position) == *position) {
                    Some(position) => position,
                    None => self.wait_until_resumable(read).await?.max(feed.probe().await?),
                }
            }
        };
        Ok((Listing { revision, ..Listing::default() }, route))
    }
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
