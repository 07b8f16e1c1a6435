//! Listing all of a feed's objects, or those of a namespace that it has left out.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::page_size::PageSize;
use crate::{
    api::escape,
    feed::{
        Feed, Object,
        room::Room,
        store::Compartment,
        wire::{self, PageEnd, PageReader, TABLE_OR_JSON},
    },
    stream::Charge,
    upstream::{UpstreamError, within},
};

/// The server's own limit for a request.
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

/// Replaces the objects with those at `origin`, or with the current ones. The server's Tables can fail where its plain
/// lists work.
pub(super) async fn replace_objects(
    feed: &Feed,
    room: &Room,
    origin: Option<u64>,
    as_table: bool,
) -> Result<(), UpstreamError> {
    let began = Instant::now();
    let present = if origin.is_some() { feed.probe().await? } else { 0 };
    let at = origin.map(|origin| origin.min(present));
    feed.mark_anchored(at);
    let attempt = async |as_table| {
        let load = |object| {
            feed.load(object);
            room.keep_limit();
            Ok(())
        };
        let size = if origin.is_some() { PageSize::GROWING } else { PageSize::Small };
        list(feed, "", at, as_table, size, load).await.inspect_err(|_| feed.abandon_list())
    };
    let end = match attempt(as_table).await {
        Err(error) if as_table && error.may_be_about_content() => attempt(false).await?,
        outcome => outcome?,
    };
    feed.finish_list(end.known_revision()?, present, end.presentation);
    if origin.is_none() {
        feed.mark_probed(began);
        feed.mark_complete(began);
    }
    Ok(())
}

/// Tries to hold a namespace again in at most `room` bytes. The feed's events go on meanwhile.
pub(in crate::feed) async fn take_back(feed: &Feed, namespace: &str, room: usize) -> Option<()> {
    feed.catch_up().await.ok()?;
    let (revision, as_table) = (feed.stats().position, feed.presentation().columns.is_some());
    let (mut objects, mut charge) = (Compartment::default(), Charge::new(feed.context.memory.clone()));
    let keep = |object: Object| {
        // Others may have grown into the room meanwhile.
        let free = feed.context.max_bytes().saturating_sub(feed.context.cached_bytes());
        let is_fit = object.is_readable() && objects.bytes + object.size() <= room && object.size() <= free;
        objects.insert(Arc::new(object));
        charge.set(objects.bytes);
        is_fit.then_some(()).ok_or_else(|| UpstreamError::unavailable("it still cannot be held"))
    };
    list(feed, namespace, Some(revision), as_table, PageSize::Small, keep).await.ok()?;
    drop(charge);
    feed.take_back(namespace, objects, revision)
}

/// Returns the end of the last page.
async fn list(
    feed: &Feed,
    namespace: &str,
    at: Option<u64>,
    as_table: bool,
    mut size: PageSize,
    mut take: impl FnMut(Object) -> Result<(), UpstreamError>,
) -> Result<PageEnd, UpstreamError> {
    let Feed { kind, context, observer, .. } = feed;
    let mut tokens = std::collections::HashSet::new();
    let mut is_paged = true;
    let mut start =
        at.map(|revision| format!("&resourceVersionMatch=Exact&resourceVersion={revision}")).unwrap_or_default();
    loop {
        let limit = if is_paged { format!("&limit={}", size.limit()) } else { String::new() };
        let target = format!("{}?includeObject=Object{limit}{start}", kind.key.path(namespace));
        let reading = async {
            let accept = wire::accept(kind, as_table.then_some(TABLE_OR_JSON));
            let mut page =
                PageReader::of_objects(kind, context.upstream.open(None, feed.lane(), &target, accept).await?)?;
            while let Some(object) = page.next().await? {
                match object {
                    Ok(object) => {
                        size.note_object(object.size());
                        take(object)?;
                    }
                    Err(error) if observer.is_some() => {
                        tracing::error!(resource = %kind.key, %error, "an RBAC object without a readable name grants nothing");
                    }
                    Err(error) => return Err(error),
                }
                tokio::task::coop::consume_budget().await;
            }
            page.finish().await
        };
        let end = within(PAGE_TIMEOUT, reading).await?;
        if end.next.is_empty() {
            return end.known_revision().map(|_| end);
        }
        start = format!("&continue={}", escape(&end.next));
        // The server's tokens cannot spell a name that is not UTF-8, so pages of such names lead back to earlier ones.
        is_paged &= tokens.insert(end.next);
    }
}
