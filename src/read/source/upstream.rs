//! Objects from lists that the proxy makes for one reader.

use super::{memory, narrowing::Found};
use crate::{
    api::Status,
    call::Route,
    feed::{DirectRead, Page},
    read::granted::{Read, Setback},
};

/// Above this, the barrier's second is cheaper than having the server encode the objects again.
const MAX_CHEAP_BYTES: usize = 2 << 20;
/// The server prints so many rows in the time that it takes for one more request.
const ROWS_PER_LIST: usize = 25;

pub(super) async fn list(read: &Read<'_>, page: Page<'_>) -> Result<Found, Setback> {
    let Read { feeds, call, kind, options, grant, .. } = read;
    if page.revision.is_none() {
        feeds.expect_watch(kind).await;
    }
    let at_once = is_quicker_at_once(read).await;
    // The server does not list Namespaces for those who may only get them.
    let identity = (grant.terms.listable && !kind.key.is_namespaces() && !at_once).then_some(&*call.identity);
    if let (None, Err(unknown)) = (identity, &read.filter) {
        // Nothing that the proxy does not understand is sent with its own rights.
        return Err(Status::bad_request(unknown).into());
    }
    let (scope, as_table, budget) = (&grant.scope, read.form.is_table(), &call.tenant.budget);
    let reading =
        Box::pin(feeds.read_directly(DirectRead { kind, scope, identity, at_once, options, page, as_table, budget }));
    let (listing, denials) =
        if identity.is_some() { reading.await } else { call.tenant.on_proxys_account(reading).await }?;
    Ok(Found { listing, route: Route::Upstream, denials })
}

/// Whether a wide share's Table is best cut from that of the whole type, which the proxy reads as itself.
async fn is_quicker_at_once(read: &Read<'_>) -> bool {
    let Read { feeds, call, kind, grant, .. } = read;
    // An aggregated API may answer each caller differently.
    if !read.form.is_table() || memory::has_few_parts(read) || kind.uncacheable.is_some() || read.filter.is_err() {
        return false;
    }
    let counting = async { feeds.count_objects(kind).await.map_err(Status::from) };
    let objects = call.tenant.on_proxys_account(counting).await;
    objects.is_ok_and(|objects| objects <= ROWS_PER_LIST * grant.scope.parts().len())
}

/// Spends a part of the type's rate of such lists if it returns true.
pub(super) async fn is_cheap(read: &Read<'_>, page: Page<'_>) -> bool {
    let Read { feeds, kind, grant, .. } = read;
    let lists = if kind.key.is_namespaces() { 1 } else { grant.scope.parts().len() };
    if !memory::has_few_parts(read) {
        return false;
    }
    if let Some(feed) = feeds.existing(kind)
        && let Some(listing) = memory::list(read, &feed, page).await
        && listing.objects.iter().map(|object| object.bytes().len()).sum::<usize>() > MAX_CHEAP_BYTES
    {
        return false;
    }
    u32::try_from(lists).is_ok_and(|lists| feeds.can_afford(kind, lists))
}
