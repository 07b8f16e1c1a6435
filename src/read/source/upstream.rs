//! Objects from lists that the proxy makes for one reader.

use super::{memory, narrowing::Found};
use crate::{
    api::{IncludeObject, Status},
    call::Route,
    feed::{DirectRead, Filter, Page},
    read::granted::{Read, Setback},
};

/// Above this, the barrier's second is cheaper than having the server encode the objects again.
const MAX_CHEAP_BYTES: usize = 2 << 20;
/// The server prints so many rows in the time that it takes for one more request.
const ROWS_PER_LIST: usize = 25;
/// In microseconds of the server's CPU, for each object of the type. A page takes only a part of the 40 that a row costs.
const ROW_COST: usize = 10;

pub(super) async fn list(read: &Read<'_>, page: Page<'_>) -> Result<Found, Setback> {
    if page.revision.is_none() {
        read.feeds.expect_watch(&read.kind).await;
    }
    // If somebody else's object makes it fail, the caller's own namespaces can still be read.
    if is_quicker_at_once(read).await
        && let Ok(found) = list_parts(read, page, true).await
    {
        return Ok(found);
    }
    list_parts(read, page, false).await
}

async fn list_parts(read: &Read<'_>, page: Page<'_>, at_once: bool) -> Result<Found, Setback> {
    let Read { feeds, call, kind, options, grant, .. } = read;
    // The server does not list Namespaces for those who may only get them, and knows of no criteria.
    let is_the_servers = grant.terms.listable && !kind.key.is_namespaces() && grant.scope.criteria().is_none();
    let mandate = (is_the_servers && !at_once).then_some(&call.mandate);
    if let (None, Err(unknown)) = (mandate, &read.filter) {
        // Nothing that the proxy does not understand is sent with its own rights.
        return Err(Status::bad_request(unknown).into());
    }
    let (scope, as_table, budget) = (&grant.scope, read.form.is_table(), &call.tenant.budget);
    let direct = DirectRead { kind, scope, mandate, at_once, options, page, as_table, budget };
    let _place = if direct.is_paced() { Some(call.tenant.place_for_paced_list().await?) } else { None };
    let reading = Box::pin(feeds.read_directly(direct));
    let (listing, denials) =
        if mandate.is_some() { reading.await } else { call.tenant.on_proxys_account(reading).await }?;
    Ok(Found { listing, route: Route::Upstream, denials })
}

/// Whether a wide share's Table is best cut from that of the whole type, which the proxy reads as itself.
async fn is_quicker_at_once(read: &Read<'_>) -> bool {
    let Read { feeds, call, kind, grant, options, .. } = read;
    // A tenant can invent any number of names, but not of namespaces.
    let namespaces = grant.scope.namespaces().len();
    // The time that a selector takes would tell whether others' objects match it.
    let is_plain = read.filter.as_ref().is_ok_and(Filter::is_empty) && options.include_object != IncludeObject::Object;
    if !read.form.is_table() || namespaces <= memory::FEW_PARTS || !is_plain || !kind.is_read_alike_for_all() {
        return false;
    }
    let counting = async { feeds.count_objects(kind).await.map_err(Status::from) };
    let objects = call.tenant.on_proxys_account(counting).await;
    objects.is_ok_and(|objects| {
        objects <= ROWS_PER_LIST * namespaces && call.tenant.budget.spend_upstream(ROW_COST * objects)
    })
}

/// Spends a part of the type's rate of such lists if it returns true.
pub(super) async fn is_cheap(read: &Read<'_>, page: Page<'_>) -> bool {
    let Read { feeds, kind, grant, .. } = read;
    let lists = if kind.key.is_namespaces() { 1 } else { grant.scope.count_parts() };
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
