//! The task that keeps one feed current: list, watch, and recover.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Feed, NoFeed, catalog,
    store::Objects,
    wire::{self, Lines, PAGE_SIZE, TABLE, TABLE_OR_JSON, UpstreamEvent},
};
use crate::{
    api::{Status, escape},
    metrics::Raised,
    upstream::{JSON, Lane, SendError, within},
};

/// The server sends a bookmark 2 s before a watch's end, so this one earns it in about a second.
const SHORT_WATCH: Duration = Duration::from_secs(3);
/// A watch that outlives its timeout by this much has stalled.
const OVERDUE: Duration = Duration::from_secs(3);
/// Events of one revision are sent together, so this much silence ends them.
const BATCH_QUIET: Duration = Duration::from_millis(250);
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// The server's own limit for a request.
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

enum Step {
    /// Replace the objects, with those at a revision or with the current ones.
    List(Option<u64>),
    /// Follow events from the feed's position. Its 410 leads to `List`.
    Watch,
    /// After a failure or an unasked-for end: see whether the type and the cluster are still the same.
    Verify,
}

enum Failure {
    Retry(Status),
    Stop(NoFeed),
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Retry(status)
    }
}

struct Runner {
    feed: Arc<Feed>,
    backoff: ExponentialBackoff,
    /// Since when attempts have failed although the server says that it is ready.
    failing_since: Option<Instant>,
    /// Whether events that were missed during a failure may still be on their way.
    replaying: bool,
}

pub(super) async fn run(feed: Arc<Feed>, origin: Option<u64>) {
    let mut runner = Runner { feed: feed.clone(), backoff: backoff(), failing_since: None, replaying: false };
    tokio::select! {
        biased;
        () = feed.until_stopped() => {}
        reason = runner.run(origin) => feed.stop(reason),
    }
}

fn backoff() -> ExponentialBackoff {
    let delays = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100));
    delays
        .with_max_delay(Duration::from_secs(2))
        .with_jitter()
        .with_jitter_seed(fastrand::u64(..))
        .without_max_times()
        .build()
}

impl Runner {
    async fn run(&mut self, origin: Option<u64>) -> NoFeed {
        let mut step = Step::List(origin);
        loop {
            let outcome = match step {
                Step::List(revision) => self.list(revision).await,
                Step::Watch => self.watch().await,
                Step::Verify => self.verify().await,
            };
            step = match (outcome, step) {
                (Ok(next), _) => next,
                (Err(Failure::Stop(reason)), _) => return reason,
                // That revision is compacted, or lies in the future.
                (Err(_), Step::List(Some(_))) => Step::List(None),
                (Err(Failure::Retry(status)), failed) => {
                    if let Err(reason) = self.back_off(&status).await {
                        return reason;
                    }
                    match failed {
                        Step::List(_) => Step::List(None),
                        _ if status.code == StatusCode::GONE => Step::List(None),
                        _ => Step::Verify,
                    }
                }
            };
        }
    }

    fn lane(&self) -> Lane {
        Lane::Feed(self.feed.affinity.clone())
    }

    /// Waits before the next attempt, or gives the feed up.
    async fn back_off(&mut self, status: &Status) -> Result<(), NoFeed> {
        let Feed { kind, context, observer, .. } = &*self.feed;
        let stats = self.feed.stats();
        let is_news = self.feed.failure().is_none_or(|last| last.message != status.message);
        self.feed.mark_down(Some(status));
        self.replaying = true;
        let expected = matches!(status.code, StatusCode::GONE | StatusCode::TOO_MANY_REQUESTS);
        if expected || !is_news {
            tracing::debug!(resource = %kind.key, error = ?status.to_string(), "a feed has to try again");
        } else {
            tracing::warn!(resource = %kind.key, error = ?status.to_string(), "a feed cannot reach its objects");
        }
        // The RBAC feeds never give up. The others do once a ready server has refused them for the staleness bound.
        if observer.is_none() && !expected {
            let ready = context.upstream.is_ready(self.lane()).await;
            let failing_since = self.failing_since.unwrap_or_else(Instant::now);
            self.failing_since = ready.then_some(failing_since);
            let bound = context.config.load().authorization.staleness_bound;
            if !stats.started || (ready && failing_since.elapsed() > bound) {
                return Err(match status.code {
                    StatusCode::FORBIDDEN if ready => NoFeed::Uncached("the proxy's own account may not read it"),
                    _ => NoFeed::Failed(Status::unavailable(format!("the proxy cannot watch {}", kind.key))),
                });
            }
        }
        sleep(self.backoff.next().unwrap_or(SHORT_WATCH)).await;
        Ok(())
    }

    async fn verify(&self) -> Result<Step, Failure> {
        self.verify_definition().await?;
        match self.feed.probe().await {
            Err(_) if self.feed.was_restored() => Ok(Step::List(None)),
            outcome => Ok(outcome.map(|_| Step::Watch)?),
        }
    }

    /// A changed CRD can change every object, column and selectable field, so it takes a new feed.
    async fn verify_definition(&self) -> Result<(), Failure> {
        let Feed { kind, context, .. } = &*self.feed;
        if kind.definition.is_none() {
            return Ok(());
        }
        match catalog::describe(&context.upstream, &kind.key).await {
            Ok(current) if current == **kind => Ok(()),
            Err(status) if status.code != StatusCode::NOT_FOUND => Err(status.into()),
            _ => {
                context.descriptions.invalidate(&kind.key).await;
                Err(Failure::Stop(NoFeed::Redefined))
            }
        }
    }

    /// Builds the new objects aside, so that readers only ever see a whole set.
    async fn list(&mut self, at: Option<u64>) -> Result<Step, Failure> {
        let Feed { kind, context, observer, .. } = &*self.feed;
        let began = Instant::now();
        self.feed.mark_down(None);
        self.verify_definition().await?;
        let present = if at.is_some() { self.feed.probe().await? } else { 0 };
        let (old, own_bytes) = (self.feed.objects(), self.feed.stats().bytes);
        let (mut objects, mut bytes) = (Objects::new(), 0);
        let exact = |revision: u64| format!("&resourceVersionMatch=Exact&resourceVersion={}", revision.min(present));
        let mut start = at.map(exact).unwrap_or_default();
        loop {
            let target = format!("{}?includeObject=Object&limit={PAGE_SIZE}{start}", kind.key.path(""));
            let fetch = wire::fetch_page(&context.upstream, self.lane(), kind, &target, TABLE_OR_JSON);
            let page = within(PAGE_TIMEOUT, fetch).await?;
            let revision = page.known_revision()?;
            for object in page.objects {
                bytes += object.size();
                let object =
                    old.get(object.key()).filter(|old| ***old == object).cloned().unwrap_or_else(|| object.into());
                objects.insert(object.key.clone(), object);
            }
            if observer.is_none() && !context.has_room_for(bytes.saturating_sub(own_bytes)) {
                return Err(Failure::Stop(NoFeed::TooLarge));
            }
            if page.next.is_empty() {
                self.feed.replace(&objects, revision, present, page.presentation);
                if at.is_none() {
                    self.feed.mark_complete(began);
                }
                self.replaying = false;
                return Ok(Step::Watch);
            }
            start = format!("&continue={}", escape(&page.next));
        }
    }

    /// An RBAC feed's watches are brief, because the end of each shows that the stream has not stalled.
    fn watch_length(&self) -> Duration {
        let is_rbac = self.feed.observer.is_some();
        if self.feed.wants_bookmark() || (is_rbac && self.replaying) {
            SHORT_WATCH
        } else if is_rbac {
            let bound = self.feed.context.config.load().authorization.staleness_bound;
            Duration::from_secs((bound.as_secs() * 6 / 10).max(1))
        } else {
            Duration::from_secs(fastrand::u64(300..600))
        }
    }

    async fn watch(&mut self) -> Result<Step, Failure> {
        let feed = self.feed.clone();
        let (length, position) = (self.watch_length(), feed.stats().position);
        let as_table = feed.presentation().columns.is_some();
        let target = format!(
            "{}?watch=true&allowWatchBookmarks=true&includeObject=Object&resourceVersion={position}&timeoutSeconds={}",
            feed.kind.key.path(""),
            length.as_secs(),
        );
        let opened = Instant::now();
        let open = feed.context.upstream.open(None, self.lane(), &target, if as_table { TABLE } else { JSON });
        let response = within(OPEN_TIMEOUT.min(length + OVERDUE), open).await;
        let mut body = response.inspect_err(|_| feed.mark_down_since(opened))?.into_body();
        let _counted = Raised::new(&feed.context.metrics.upstream_watches);
        // RBAC is trusted again only once what it missed has arrived.
        if feed.observer.is_none() || !self.replaying {
            feed.mark_up();
        }

        let mut bookmark_due = length == SHORT_WATCH;
        let mut lines = Lines::default();
        // The revision of the last event, while more with that revision may follow.
        let mut expiring = None;
        let mut last_heard = opened;
        let mut overdue = std::pin::pin!(sleep_until(opened + length + OVERDUE));
        loop {
            if feed.was_restored() {
                return Ok(Step::List(None));
            }
            if !bookmark_due && feed.wants_bookmark() {
                return Ok(Step::Watch);
            }
            let frame = tokio::select! {
                biased;
                () = feed.nudge.notified() => continue,
                frame = body.frame() => frame,
                () = sleep(BATCH_QUIET), if expiring.is_some() => {
                    feed.advance(expiring.take().unwrap_or_default());
                    continue;
                }
                () = &mut overdue => {
                    feed.mark_down_since(last_heard);
                    return Err(Status::unavailable("the API server's watch has stalled").into());
                }
            };
            last_heard = Instant::now();
            // What ends a watch that worked is a new failure, not one more of the last.
            if self.failing_since.is_some() && opened.elapsed() > Duration::from_secs(1) {
                (self.failing_since, self.backoff) = (None, backoff());
            }
            let Some(frame) = frame.transpose().map_err(SendError::unanswered).map_err(Status::from)? else { break };
            lines.push(frame.data_ref().map_or(&[], |data| data))?;
            while let Some(line) = lines.pop() {
                match wire::parse_event(&feed.kind, as_table, &line)? {
                    UpstreamEvent::Change(_, object) if object.revision <= position => {}
                    UpstreamEvent::Change(change, object) => {
                        expiring = feed.kind.may_share_revision(change).then_some(object.revision);
                        feed.apply(change, object);
                    }
                    UpstreamEvent::Bookmark(revision) => {
                        bookmark_due = false;
                        feed.advance(revision);
                        self.recovered();
                    }
                }
            }
            // Lets watchers drain their queues during a burst.
            tokio::task::yield_now().await;
        }
        if opened.elapsed() + Duration::from_millis(500) < length || lines.is_in_mid_line() {
            return Err(Status::unavailable("the API server ended the watch early").into());
        }
        feed.mark_complete(Instant::now().min(opened + length));
        self.recovered();
        Ok(if feed.kind.definition.is_some() { Step::Verify } else { Step::Watch })
    }

    fn recovered(&mut self) {
        self.feed.mark_up();
        self.backoff = backoff();
        self.failing_since = None;
        self.replaying = false;
    }
}
