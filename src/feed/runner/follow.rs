//! One upstream watch of a feed, from its opening to its end.

use std::time::Duration;

use http::Response;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep, sleep_until};

use super::retries::Retries;
use crate::{
    api::Body,
    feed::{
        Feed,
        event::Change,
        room::Room,
        wire::{self, Lines, TABLE, UpstreamEvent},
    },
    metrics::Raised,
    upstream::{Link, Refusal, SendError, UpstreamError, within},
};

/// The server sends a bookmark 2 s before a watch's end, so this one earns it in about a second.
const SHORT_WATCH: Duration = Duration::from_secs(3);
/// A watch that outlives its timeout by this much has stalled.
const OVERDUE: Duration = Duration::from_secs(3);
/// Events of one revision are sent together, so after this much silence readers may have it.
const BATCH_QUIET: Duration = Duration::from_millis(250);
/// A watch that fails within this time, and before any event, may have met something that it cannot get past.
const AT_ONCE: Duration = Duration::from_secs(3);
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a watch stays on a retired connection. Each reopening can draw a GOAWAY, which must not set off the next at once.
const NOTICE_MILLIS: std::ops::Range<u64> = 2000..4000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// Events that were missed during a failure may still be on their way.
    Replaying,
    Current,
}

pub(super) enum Ended {
    OnTime,
    /// A barrier wants a short watch in its place.
    ForBookmark(Phase),
    /// Its connection is retired, so nothing checks any more that its server is well.
    ForConnection,
    /// The cluster's revision went backwards.
    Restored,
}

/// An RBAC feed's watches are brief, because the end of each shows that the stream has not stalled.
fn length_of_watch(feed: &Feed, phase: Phase) -> Duration {
    let is_rbac = feed.observer.is_some();
    if feed.wants_bookmark() || (is_rbac && phase == Phase::Replaying) {
        SHORT_WATCH
    } else {
        let wanted = feed.observer.as_ref().and_then(|observer| observer.watch_length());
        wanted.unwrap_or_else(|| Duration::from_secs(fastrand::u64(300..600)))
    }
}

async fn open(feed: &Feed, position: u64, length: Duration, as_table: bool) -> Result<Response<Body>, UpstreamError> {
    let target = format!(
        "{}?watch=true&allowWatchBookmarks=true&includeObject=Object&resourceVersion={position}&timeoutSeconds={}",
        feed.kind.key.path(""),
        length.as_secs(),
    );
    let opening =
        feed.context.upstream.open(None, feed.lane(), &target, wire::accept(&feed.kind, as_table.then_some(TABLE)));
    within(OPEN_TIMEOUT.min(length + OVERDUE), opening).await
}

pub(super) async fn watch(
    feed: &Feed,
    room: &Room,
    phase: Phase,
    retries: &mut Retries,
) -> Result<Ended, UpstreamError> {
    let (length, position, opened) = (length_of_watch(feed, phase), feed.proven_position(), Instant::now());
    let as_table = feed.presentation().columns.is_some();
    let response = open(feed, position, length, as_table).await.inspect_err(|_| feed.mark_down_since(opened))?;
    // RBAC is trusted again only once what it missed has arrived.
    let was_down_since = if feed.observer.is_none() || phase == Phase::Current { feed.mark_up() } else { None };
    let outcome = follow(feed, room, Watch { response, length, position, opened, as_table }, phase, retries).await;
    if let Err(error) = &outcome {
        let (has_moved, has_lasted) = (feed.proven_position() > position, opened.elapsed() > AT_ONCE);
        if error.refusal().is_none() || error.may_be_about_content() {
            retries.note_break(has_moved || has_lasted);
        }
        // The server accepts a watch before it finds that it cannot serve it. The outage then goes on.
        let has_worked = has_moved || (has_lasted && error.refusal() != Some(Refusal::Expired));
        if let Some(since) = was_down_since.filter(|_| phase == Phase::Replaying && !has_worked) {
            feed.mark_down_since(since);
        }
    }
    outcome
}

struct Watch {
    response: Response<Body>,
    length: Duration,
    position: u64,
    opened: Instant,
    as_table: bool,
}

async fn follow(
    feed: &Feed,
    room: &Room,
    watch: Watch,
    mut phase: Phase,
    retries: &mut Retries,
) -> Result<Ended, UpstreamError> {
    let Watch { response, length, position, opened, as_table } = watch;
    let (link, mut body) = (Link::of(&response), response.into_body());
    let mut notice = std::pin::pin!(async {
        link.until_retired().await;
        sleep(Duration::from_millis(fastrand::u64(NOTICE_MILLIS))).await;
    });
    let _counted = Raised::new(&feed.context.metrics.upstream_watches);

    let mut bookmark_due = length == SHORT_WATCH;
    let mut lines = Lines::new(feed.kind.encoding);
    // The revision of the last event, while more with that revision may follow.
    let mut expiring = None;
    let mut last_heard = opened;
    let mut overdue = std::pin::pin!(sleep_until(opened + length + OVERDUE));
    loop {
        if feed.was_restored() {
            return Ok(Ended::Restored);
        }
        if !bookmark_due && feed.wants_bookmark() {
            return Ok(Ended::ForBookmark(phase));
        }
        let frame = tokio::select! {
            biased;
            () = feed.nudge.notified() => continue,
            // A watch of RBAC is about to end anyway, and proves something only if it gets there.
            () = &mut notice, if feed.observer.is_none() => return Ok(Ended::ForConnection),
            frame = body.frame() => frame,
            () = sleep(BATCH_QUIET), if expiring.is_some() => {
                feed.presume_complete(expiring.take().unwrap_or_default());
                continue;
            }
            () = &mut overdue => {
                feed.mark_down_since(last_heard);
                return Err(UpstreamError::unavailable("the API server's watch has stalled"));
            }
        };
        last_heard = Instant::now();
        if opened.elapsed() > Duration::from_secs(1) {
            retries.note_answer();
        }
        let Some(frame) = frame.transpose().map_err(SendError::unanswered)? else { break };
        lines.push(frame.data_ref().map_or(&[], |data| data))?;
        while let Some(line) = lines.pop() {
            match wire::parse_event(&feed.kind, as_table, &line)? {
                UpstreamEvent::Change(_, object) if object.revision <= position => {}
                UpstreamEvent::Change(change, object) => {
                    let may_go_on = change == Change::Deleted && feed.kind.deletions_share_revisions();
                    expiring = may_go_on.then_some(object.revision);
                    feed.apply(change, object);
                    room.keep_limit();
                }
                UpstreamEvent::Bookmark(revision) => {
                    feed.advance(revision);
                    feed.mark_up();
                    (bookmark_due, phase, *retries) = (false, Phase::Current, Retries::new());
                }
            }
        }
        // Lets watchers drain their queues during a burst.
        tokio::task::yield_now().await;
    }
    if opened.elapsed() + Duration::from_millis(500) < length || lines.is_in_mid_line() {
        return Err(UpstreamError::unavailable("the API server ended the watch early"));
    }
    feed.confirm_position();
    feed.mark_complete(Instant::now().min(opened + length));
    feed.mark_up();
    *retries = Retries::new();
    Ok(Ended::OnTime)
}
