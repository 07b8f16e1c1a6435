//! The task that keeps one feed current: list, watch, and recover.

mod follow;
mod load;
mod page_size;
mod retries;

use std::{sync::Arc, time::Duration};

pub(super) use self::load::take_back;
use self::{
    follow::{Ended, Phase},
    retries::Retries,
};
use super::{Feed, LookupError, NoFeed, catalog, room::Room};
use crate::upstream::{Refusal, UpstreamError};

/// A sibling fixes its first revision with one probe.
const ANCHOR_WAIT: Duration = Duration::from_secs(5);

enum State {
    /// The first list, at a revision that the feed should reach back to. If that fails, any will do.
    Starting {
        origin: u64,
    },
    /// Replacing the objects with the current ones.
    Listing(Retries),
    /// Following events from the feed's position.
    Watching(Phase, Retries),
    /// Seeing whether the type and the cluster are still the same, before the watch goes on.
    Verifying(Retries),
    /// Pausing after a failure.
    Failed {
        error: UpstreamError,
        must_list: bool,
        retries: Retries,
    },
    Stopped(NoFeed),
}

enum Failure {
    Retry(UpstreamError),
    Stop(NoFeed),
}

impl From<UpstreamError> for Failure {
    fn from(error: UpstreamError) -> Self {
        Self::Retry(error)
    }
}

/// Runs a feed from `origin`, or from earlier if the type's feed in the other encoding needs that.
pub(super) async fn run_beside(feed: Arc<Feed>, sibling: Option<Arc<Feed>>, room: Arc<Room>, mut origin: u64) {
    if let Some(sibling) = sibling {
        let _ = tokio::time::timeout(ANCHOR_WAIT, sibling.until_anchored()).await;
        origin = origin.min(feed.origin_beside(&sibling).unwrap_or(u64::MAX));
    }
    run(feed, room, Some(origin)).await;
}

pub(super) async fn run(feed: Arc<Feed>, room: Arc<Room>, origin: Option<u64>) {
    let running = async {
        let mut state = origin.map_or_else(|| State::Listing(Retries::new()), |origin| State::Starting { origin });
        loop {
            state = match state.advance(&feed, &room).await {
                State::Stopped(reason) => return feed.stop(reason),
                next => next,
            };
        }
    };
    tokio::select! {
        biased;
        () = feed.until_stopped() => {}
        () = running => {}
    }
}

impl State {
    async fn advance(self, feed: &Feed, room: &Room) -> Self {
        match self {
            Self::Starting { origin } => match list(feed, room, Some(origin), true).await {
                Ok(()) => Self::Watching(Phase::Current, Retries::new()),
                Err(Failure::Retry(error)) => match error.delay() {
                    Some(delay) => {
                        feed.mark_down(Some(&error));
                        tokio::time::sleep(delay).await;
                        Self::Starting { origin }
                    }
                    None => Self::Listing(Retries::new()),
                },
                Err(Failure::Stop(reason)) => Self::Stopped(reason),
            },
            Self::Listing(retries) => match list(feed, room, None, retries.trusts_tables()).await {
                Ok(()) => Self::Watching(Phase::Current, retries),
                Err(failure) => Self::after(failure, true, retries),
            },
            Self::Watching(phase, mut retries) => match follow::watch(feed, room, phase, &mut retries).await {
                Ok(Ended::OnTime | Ended::ForConnection) if feed.kind.definition.is_some() => Self::Verifying(retries),
                Ok(Ended::OnTime | Ended::ForConnection) => Self::Watching(Phase::Current, retries),
                Ok(Ended::ForBookmark(phase)) => Self::Watching(phase, retries),
                Ok(Ended::Restored) => Self::Listing(retries),
                Err(error) => Self::after(error.into(), false, retries),
            },
            Self::Verifying(retries) => match verify(feed).await {
                Ok(()) if feed.was_restored() => Self::Listing(retries),
                Ok(()) => Self::Watching(Phase::Replaying, retries),
                Err(failure) => Self::after(failure, false, retries),
            },
            Self::Failed { error, must_list, mut retries } => match retries.pause(feed, &error).await {
                Ok(()) if must_list || retries.is_stuck() => Self::Listing(retries),
                Ok(()) => Self::Verifying(retries),
                Err(reason) => Self::Stopped(reason),
            },
            stopped @ Self::Stopped(_) => stopped,
        }
    }

    fn after(failure: Failure, was_listing: bool, retries: Retries) -> Self {
        match failure {
            Failure::Retry(error) => {
                Self::Failed { must_list: was_listing || error.refusal() == Some(Refusal::Expired), error, retries }
            }
            Failure::Stop(reason) => Self::Stopped(reason),
        }
    }
}

async fn list(feed: &Feed, room: &Room, origin: Option<u64>, as_table: bool) -> Result<(), Failure> {
    feed.mark_down(None);
    verify_definition(feed).await?;
    Ok(load::replace_objects(feed, room, origin, as_table).await?)
}

async fn verify(feed: &Feed) -> Result<(), Failure> {
    verify_definition(feed).await?;
    match feed.probe().await {
        Err(error) if !feed.was_restored() => Err(error.into()),
        _ => Ok(()),
    }
}

/// A changed CRD can change every object, column and selectable field, so it takes a new feed.
async fn verify_definition(feed: &Feed) -> Result<(), Failure> {
    let Feed { kind, context, .. } = feed;
    if kind.definition.is_none() {
        return Ok(());
    }
    match catalog::describe(context, &kind.key).await {
        Ok(current) if current == **kind => Ok(()),
        Err(LookupError::Throttled(status)) => Err(UpstreamError::Refused(Refusal::Throttled, status).into()),
        Err(LookupError::Failed(status)) => Err(UpstreamError::unavailable(status.message).into()),
        Ok(_) | Err(LookupError::NotServed) => {
            context.descriptions.invalidate(&kind.key).await;
            Err(Failure::Stop(NoFeed::Redefined))
        }
    }
}
