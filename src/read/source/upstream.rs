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
const MAX_CHEAP_LISTS: usize = 16;

pub(super) async fn list(read: &Read<'_>, page: Page<'_>) -> Result<Found, Setback> {
    let Read { feeds, call, kind, options, grant, .. } = read;
    if page.revision.is_none() {
        feeds.expect_watch(kind).await;
    }
    // The server does not list Namespaces for those who may only get them.
    let identity = (grant.terms.listable && !kind.key.is_namespaces()).then_some(&*call.identity);
    if let (None, Err(unknown)) = (identity, &read.filter) {
        // Nothing that the proxy does not understand is sent with its own rights.
        return Err(Status::bad_request(unknown).into());
    }
    let (scope, as_table, budget) = (&grant.scope, read.form.is_table(), &call.tenant.budget);
    let reading = Box::pin(feeds.read_directly(DirectRead { kind, scope, identity, options, page, as_table, budget }));
    let (listing, denials) =
        if identity.is_some() { reading.await } else { call.tenant.on_proxys_account(reading).await }?;
    Ok(Found { listing, route: Route::Upstream, denials })
}

/// Spends a part of the type's rate of such lists if it returns true.
pub(super) async fn is_cheap(read: &Read<'_>, page: Page<'_>) -> bool {
    let Read { feeds, kind, grant, .. } = read;
    let lists = if kind.key.is_namespaces() { 1 } else { grant.scope.parts().len() };
    if !(grant.terms.listable || kind.key.is_namespaces()) || lists > MAX_CHEAP_LISTS {
        return false;
    }
    if let Some(feed) = feeds.existing(kind)
        && let Some(listing) = memory::list(read, &feed, page).await
        && listing.objects.iter().map(|object| object.json().len()).sum::<usize>() > MAX_CHEAP_BYTES
    {
        return false;
    }
    u32::try_from(lists).is_ok_and(|lists| feeds.can_afford(kind, lists))
}
