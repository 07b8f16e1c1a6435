//! Answering a watch.

use std::{sync::Arc, time::Duration};

use http::Response;
use http_body_util::BodyExt;
use tokio::time::Instant;

use super::{
    granted::{self, Read, Setback},
    live::{Follower, News},
    plan::{Events, Source, Start},
    source,
    unmergeable::Unmergeable,
    watch_body::{EmptyWatch, WatchBody},
    websocket,
};
use crate::{
    access::Question,
    api::{Body, ListFreshness, Status, full_body},
    call::{Holdings, Route},
    feed::{
        Feed, Filter, Listing, NoFeed, Page, Presentation, Relay, RelayRequest, Subscription, WatchEncoder, Watcher,
    },
    stream::Ending,
    tenants::Usage,
};

/// The server's range for a watch that names no timeout.
const DEFAULT_TIMEOUT_SECONDS: std::ops::Range<u64> = 1800..3600;

pub(super) async fn answer(
    mut read: Read<'_>,
    start: Start,
    events: Events,
    feed: Option<Arc<Feed>>,
    holdings: &mut Holdings,
) -> Result<Response<Body>, Setback> {
    let switching = websocket::accept(read.call, read.request)?;
    let feed = feed.filter(|_| events == Events::Feed);
    let resumes_from = if let Start::After(revision) = start { Some(revision) } else { None };
    let presentation = feed.as_ref().map(|feed| feed.presentation()).unwrap_or_default();
    let (state, route) = match starting_point(&mut read, start, events, feed.as_deref()).await {
        // The server reports this inside the stream.
        Err(Setback::FutureRevision(status)) if switching.is_none() => {
            let response = read.response(Route::Memory, &Presentation::default(), holdings);
            let event = read.call.tenant.budget.hold(status.to_watch_event(read.kind.encoding));
            return Ok(response.map(|_| full_body(event)));
        }
        outcome => outcome?,
    };
    let timeout = read.options.timeout.unwrap_or(Duration::from_secs(fastrand::u64(DEFAULT_TIMEOUT_SECONDS)));
    let relay = Box::pin(open_relay(&read, events, state.revision, timeout)).await?;
    if resumes_from.is_none() {
        read.check_current(&state, route)?;
    }
    if let Some(revision) = resumes_from.filter(|_| !read.kind.has_own_revisions() && read.kind.uncacheable.is_none())
        && read.access.was_undone(revision).await?
    {
        holdings.control.end(Ending::Relisted);
    }

    let mut response = read.response(route, &presentation, holdings);
    if let Some(switching) = switching {
        holdings.tunnel =
            Some(websocket::tunnel(read.call.client_upgrade()?, read.call.peer.clone(), read.kind.encoding));
        response = switching;
    }
    holdings.deadline = Some(Instant::now() + timeout);
    *response.body_mut() = stream(read, start, state, feed, relay, holdings)?.boxed_unsync();
    Ok(response)
}

/// Ties the watch to its grant and to its events.
fn stream(
    read: Read<'_>,
    start: Start,
    state: Listing,
    feed: Option<Arc<Feed>>,
    relay: Option<Relay>,
    holdings: &mut Holdings,
) -> Result<WatchBody, Status> {
    let client = read.client();
    let Read { access, feeds, call, request, kind, options, form, grant, filter, .. } = read;
    let (scope, control, is_opaque) = (grant.scope.clone(), holdings.control.clone(), kind.uncacheable.is_some());
    // Otherwise the list before it lacked a part of its scope, and no transition would make up for that.
    let holds_whole_scope = grant.terms.listable || matches!(start, Start::State(_));
    let guard = grant.into_lease(granted::resumes_from(&kind, options), client, &control);
    let lease = guard.lease.clone();
    holdings.leases.push(guard);

    let watcher = Watcher {
        // The server tests a relay's selectors.
        filter: if relay.is_some() { Filter::default() } else { filter.map_err(Status::bad_request)? },
        after: state.revision,
        bookmarks: options.bookmarks,
        is_table: form.is_table(),
        connection: call.peer.id,
        control: control.clone(),
        budget: call.tenant.budget.clone(),
    };
    let (is_relayed, is_empty) = (relay.is_some(), relay.is_none() && feed.is_none());
    let subscription = match relay {
        Some(relay) => relay.subscribe(watcher),
        None => Subscription::new(feed, scope, watcher),
    };
    holdings.seat = Some(subscription.seat.clone());
    if request.namespace.is_empty() && !is_relayed && holds_whole_scope {
        let follower = Arc::new(Follower {
            access: access.clone(),
            feeds: feeds.clone(),
            tenant: call.tenant.clone(),
            question: Question::new(call.identity.clone(), kind.clone(), &request.name, Some(options)),
            kind: kind.clone(),
            seat: subscription.seat.clone(),
            lease: Arc::downgrade(&lease),
            follows_list: options.follows_list(),
            news: News::default(),
        });
        lease.follow_changes(move || follower.wake());
    }

    let idle =
        (is_empty && options.bookmarks && !kind.has_own_revisions()).then(|| Box::new(EmptyWatch::new(access.clone())));
    let mut encoder = WatchEncoder::new(kind, form, subscription);
    if let Start::State([_, ..]) = start {
        encoder.start_with(state, options.closing_bookmark);
    }
    let lease = (request.namespace.is_empty() && !is_opaque).then_some((lease, client));
    Ok(WatchBody { encoder, control, lease, idle })
}

async fn open_relay(read: &Read<'_>, events: Events, after: u64, timeout: Duration) -> Result<Option<Relay>, Setback> {
    let Read { call, kind, options, grant, .. } = read;
    let mandate = match events {
        Events::Feed | Events::None => return Ok(None),
        Events::RelayAsCaller => Some(&call.mandate),
        Events::RelayAsProxy => None,
    };
    let (scope, as_table, budget) = (&grant.scope, read.form.is_table(), &call.tenant.budget);
    let opening =
        read.feeds.open_relay(RelayRequest { kind, scope, mandate, options, as_table, after, timeout, budget });
    let relay = if mandate.is_some() { opening.await } else { call.tenant.on_proxys_account(opening).await }?;
    // A type that is never cached has had no feed to find this out.
    let forbidden = || Unmergeable::without_feed(call.identity.user(), read.request, &NoFeed::Forbidden);
    relay.map(Some).ok_or_else(|| Setback::Unmergeable(forbidden()))
}

/// The revision after which events are wanted, with the objects at it if those are wanted too.
async fn starting_point(
    read: &mut Read<'_>,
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
