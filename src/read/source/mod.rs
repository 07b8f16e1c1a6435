//! Getting a caller's objects from the first source of its plan that has them.

mod memory;
mod revision;
mod upstream;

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

pub(super) async fn first_of(read: &Read<'_>, sources: &[Source], page: Page<'_>) -> Result<(Listing, Route), Setback> {
    if sources.contains(&Source::Barrier)
        && let Some(listing) = memory::if_proven(read, page).await
    {
        return Ok((listing, Route::Memory));
    }
    // A state that is read from now on must have a revision that a watch can resume from.
    let mut must_wait = page.revision.is_none();
    for source in sources {
        if !matches!(source, Source::Empty | Source::Memory) && std::mem::take(&mut must_wait) {
            resumable_revision(read).await?;
        }
        let (listing, route) = match source {
            Source::Empty => return Ok((revision::empty_state(read).await?, Route::Empty)),
            Source::Memory => (memory::if_reached(read, page).await?, Route::Memory),
            Source::History => (memory::from_history(read, page).await, Route::Memory),
            Source::Barrier => (memory::behind_barrier(read, page).await?, Route::Memory),
            Source::CheapUpstream if !upstream::is_cheap(read, page).await => continue,
            Source::CheapUpstream | Source::Upstream => (Some(upstream::list(read, page).await?), Route::Upstream),
            Source::Server => break,
        };
        let Some(listing) = listing else { continue };
        return match read.options.freshness {
            ListFreshness::AtLeast(wanted) if listing.revision < wanted && read.kind.uncacheable.is_none() => {
                Err(Setback::FutureRevision(Status::future_revision(wanted, listing.revision)))
            }
            _ => Ok((listing, route)),
        };
    }
    Err(Setback::Forward(Why::OldRevision))
}
