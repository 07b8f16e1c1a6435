//! Answering a watch.

use std::{sync::Arc, time::Duration};

use http::Response;
use http_body_util::BodyExt;
use tokio::time::Instant;

use super::{
    granted::{Read, Setback},
    plan::{Events, Source, Start},
    source,
    watch_body::{EmptyWatch, WatchBody},
    websocket,
};
use crate::{
    api::{Body, ListFreshness, Status, full_body},
    call::{Holdings, Route},
    feed::{Feed, Listing, Page, Presentation, Relay, RelayRequest, Subscription, WatchEncoder, Watcher},
    stream::Ending,
    tenants::Usage,
};

/// The server's range for a watch that names no timeout.
const DEFAULT_TIMEOUT_SECONDS: std::ops::Range<u64> = 1800..3600;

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
    let (state, route) = match starting_point(&read, start, events, feed.as_deref()).await {
        // The server reports this inside the stream.
        Err(Setback::FutureRevision(status)) if switching.is_none() => {
            let response = read.response(Route::Memory, &Presentation::default(), holdings);
            return Ok(response.map(|_| full_body(status.to_watch_event())));
        }
        outcome => outcome?,
    };
    let timeout = read.options.timeout.unwrap_or(Duration::from_secs(fastrand::u64(DEFAULT_TIMEOUT_SECONDS)));
    let relay = Box::pin(open_relay(&read, events, state.revision, timeout)).await?;
    if resumes_from.is_none() && !read.grant.is_current() {
        return Err(Setback::Replan);
    }
    if let Some(revision) = resumes_from.filter(|_| !read.kind.own_revisions && read.kind.uncacheable.is_none())
        && read.access.was_undone(revision).await?
    {
        holdings.control.end(Ending::Relisted);
    }

    let mut response = read.response(route, &presentation, holdings);
    let Read { access, call, request, kind, options, form, grant, filter, .. } = read;
    let (scope, control, after) = (grant.scope.clone(), holdings.control.clone(), state.revision);
    let guard = grant.into_lease(resumes_from, call.own_connection(), &control);
    let (filter, bookmarks, connection) = (filter.map_err(Status::bad_request)?, options.bookmarks, call.peer.id);
    let budget = call.tenant.budget.clone();
    let watcher = Watcher {
        filter,
        after,
        bookmarks,
        is_table: form.is_table(),
        connection,
        control: control.clone(),
        budget: budget.clone(),
    };
    let subscription = match (feed, relay) {
        (Some(feed), _) => Some(Subscription::new(feed, scope, watcher)),
        (None, relay) => relay.map(|relay| relay.subscribe(watcher)),
    };
    holdings.finisher = subscription.as_ref().and_then(Subscription::finisher);
    holdings.deadline = Some(Instant::now() + timeout);

    let idle = (events == Events::None && bookmarks && !kind.own_revisions)
        .then(|| Box::new(EmptyWatch::new(access.clone(), after)));
    let mut encoder = WatchEncoder::new(kind, form, subscription, control.clone(), budget);
    if let Start::State([_, ..]) = start {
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

async fn open_relay(read: &Read<'_>, events: Events, after: u64, timeout: Duration) -> Result<Option<Relay>, Setback> {
    let Read { call, kind, options, grant, .. } = read;
    let identity = match events {
        Events::Feed | Events::None => return Ok(None),
        Events::RelayAsCaller => Some(&*call.identity),
        Events::RelayAsProxy => None,
    };
    let (scope, as_table, budget) = (&grant.scope, read.form.is_table(), &call.tenant.budget);
    let opening =
        read.feeds.open_relay(RelayRequest { kind, scope, identity, options, as_table, after, timeout, budget });
    Ok(Some(if identity.is_some() { opening.await } else { call.tenant.on_proxys_account(opening).await }?))
}

/// The revision after which events are wanted, with the objects at it if those are wanted too.
async fn starting_point(
    read: &Read<'_>,
    start: Start,
    events: Events,
    feed: Option<&Feed>,
) -> Result<(Listing, Route), Setback> {
    let route = match events {
        Events::Feed => Route::Memory,
        Events::RelayAsCaller | Events::RelayAsProxy => Route::Upstream,
        Events::None => Route::Empty,
    };
    let revision = match (start, feed) {
        (Start::After(revision), _) => revision,
        (Start::State([]), _) => 0,
        (Start::State(sources), _) => {
            let _listing = read.call.tenant.open(Usage::List)?;
            return Box::pin(source::first_of(read, sources, Page::default())).await;
        }
        (Start::Now, None) if events == Events::None => source::resumable_revision(read).await?,
        (Start::Now, None) => {
            let page = Page { limit: Some(1), ..Page::default() };
            Box::pin(source::first_of(read, &[Source::Upstream], page)).await?.0.revision
        }
        (Start::Now, Some(feed)) => {
            match source::usable_position(read, feed).filter(|_| read.options.freshness != ListFreshness::Consistent) {
                Some(position) => position,
                None => source::resumable_revision(read).await?.max(feed.probe().await?),
            }
        }
    };
    Ok((Listing { revision, ..Listing::default() }, route))
}
