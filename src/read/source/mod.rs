//! Getting a caller's objects from the first source of its plan that has them.

mod memory;
mod narrowing;
mod revision;
mod upstream;

use self::narrowing::Found;
pub(super) use self::{memory::usable_position, revision::resumable_revision};
use super::{
    granted::{Read, Setback},
    plan::Source,
};
use crate::{
    api::{ListFreshness, Status},
    call::{Route, Why},
    feed::{Listing, Page},
};

/// The grant of `read` is replaced if its share shrinks on the way.
pub(super) async fn first_of(
    read: &mut Read<'_>,
    sources: &[Source],
    page: Page<'_>,
) -> Result<(Listing, Route), Setback> {
    let found = find(read, sources, page).await?;
    narrowing::to_current_share(read, page, found).await
}

async fn find(read: &Read<'_>, sources: &[Source], page: Page<'_>) -> Result<Found, Setback> {
    let whole = |listing, route| Found { listing, route, denials: Vec::new() };
    if sources.contains(&Source::Barrier)
        && let Some(listing) = memory::if_proven(read, page).await
    {
        return Ok(whole(listing, Route::Memory));
    }
    // A state that is read from now on must have a revision that a watch can resume from.
    let mut must_wait = page.revision.is_none();
    for source in sources {
        if !matches!(source, Source::Empty | Source::Memory) && std::mem::take(&mut must_wait) {
            resumable_revision(read).await?;
        }
        let in_memory = |listing: Option<Listing>| listing.map(|listing| whole(listing, Route::Memory));
        let found = match source {
            Source::Empty => return Ok(whole(revision::empty_state(read).await?, Route::Empty)),
            Source::Memory => in_memory(memory::if_reached(read, page).await?),
            Source::History => in_memory(memory::from_history(read, page).await),
            Source::Comparison => in_memory(memory::if_same(read, page).await?),
            Source::Barrier => in_memory(memory::behind_barrier(read, page).await?),
            Source::CheapUpstream if !upstream::is_cheap(read, page).await => continue,
            Source::CheapUpstream | Source::Upstream => Some(upstream::list(read, page).await?),
            Source::Server => break,
        };
        let Some(found) = found else { continue };
        return match read.options.freshness {
            ListFreshness::AtLeast(wanted) if found.listing.revision < wanted && read.kind.uncacheable.is_none() => {
                Err(Setback::FutureRevision(Status::future_revision(wanted, found.listing.revision)))
            }
            _ => Ok(found),
        };
    }
    Err(Setback::Forward(Why::OldRevision))
}
