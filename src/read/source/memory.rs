//! Objects from a feed. `None` leaves the read to the next source.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use crate::{
    access::Grant,
    api::ListFreshness,
    feed::{Demand, Feed, Listing, Page},
    read::granted::{Read, Setback},
};

pub(super) const FEW_PARTS: usize = 16;

pub(super) async fn if_reached(read: &Read<'_>, page: Page<'_>) -> Result<Option<Listing>, Setback> {
    let ListFreshness::AtLeast(wanted) = read.options.freshness else { return Ok(None) };
    let has_reached = |feed: &Arc<Feed>| usable_position(read, feed).is_some_and(|position| position >= wanted);
    let Some(feed) = fresh_feed(read).await?.filter(has_reached) else { return Ok(None) };
    Ok(list(read, &feed, page).await)
}

/// A share that changes faster than a barrier takes would otherwise never be read. The watch that follows is spared
/// the 410 for this older revision if the list vouches for it.
pub(super) async fn if_proven(read: &Read<'_>, page: Page<'_>) -> Option<Listing> {
    let proven = read.proven.filter(|_| page.revision.is_none())?;
    from_history(read, page).await.filter(|listing| listing.revision >= proven)
}

pub(super) async fn from_history(read: &Read<'_>, page: Page<'_>) -> Option<Listing> {
    read.access.check_fresh().ok()?;
    list(read, &*read.feeds.existing(&read.kind)?, page).await
}

pub(super) async fn if_same(read: &Read<'_>, page: Page<'_>) -> Result<Option<Listing>, Setback> {
    let Read { feeds, kind, grant, call, .. } = read;
    // A few lists are quicker than loading the whole type, and cache nothing.
    if feeds.existing(kind).is_none() && (page.revision.is_some() || has_few_parts(read)) {
        return Ok(None);
    }
    let (Some(feed), Ok(filter)) = (fresh_feed(read).await?, &read.filter) else { return Ok(None) };
    Ok(Box::pin(feed.list_if_same(&grant.scope, filter, page, &call.tenant.budget)).await)
}

/// Whether the server would give the caller its share in a few lists.
pub(super) fn has_few_parts(read: &Read<'_>) -> bool {
    let Grant { scope, terms, .. } = &read.grant;
    scope.criteria().is_none()
        && (read.kind.key.is_namespaces() || (terms.listable && scope.count_parts() <= FEW_PARTS))
}

pub(super) async fn behind_barrier(read: &Read<'_>, page: Page<'_>) -> Result<Option<Listing>, Setback> {
    let Some(feed) = fresh_feed(read).await? else { return Ok(None) };
    Ok(if feed.catch_up().await? { list(read, &feed, page).await } else { None })
}

/// The feed's position, if the caller's watch could resume from it.
pub(in crate::read) fn usable_position(read: &Read<'_>, feed: &Feed) -> Option<u64> {
    let Read { feeds, kind, grant, .. } = read;
    feed.position().filter(|at| grant.resumable_from(*at) == *at && feeds.all_reach_back_to(kind, *at, &grant.scope))
}

pub(super) async fn list(read: &Read<'_>, feed: &Feed, page: Page<'_>) -> Option<Listing> {
    feed.list(&read.grant.scope, read.filter.as_ref().ok()?, page, &read.call.tenant.budget).await
}

async fn fresh_feed(read: &Read<'_>) -> Result<Option<Arc<Feed>>, Setback> {
    read.access.until_fresh().await?;
    // One read waits for one load only.
    if read.has_waited_for_feed.swap(true, Relaxed) && read.feeds.existing(&read.kind).is_none() {
        return Ok(None);
    }
    let feed = read.feeds.feed(&read.kind, Demand::List).await;
    // Its load may have got stuck, or found it too large.
    if !read.feeds.can_hold(&read.kind, &read.grant.scope) {
        return Err(Setback::Replan { proven: None });
    }
    Ok(feed.ok().filter(|feed| feed.check_fresh().is_ok()))
}
