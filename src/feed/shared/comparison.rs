//! Proving that a feed holds a share as it is now, by comparing it with a census.
//!
//! It never moves the feed's position: an object that came and went may still be on its way.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{Feed, FeedStats};
use crate::{
    feed::{Filter, Listing, Page, Scope, census::Census, rounds::Held, store::Shelf},
    rbac::Share,
    stream::{Budget, Stint},
};

/// For the events that a census has shown to be missing.
const EVENT_WAIT: Duration = Duration::from_millis(250);

#[cfg(test)]
thread_local! {
    /// The simulation turns this off, to show that it notices.
    pub static COMPARISON: std::cell::Cell<bool> = const { std::cell::Cell::new(true) };
}

impl Feed {
    /// The page at its own revision, or else at one from after this call began. `None` if that cannot be proven quickly.
    pub async fn list_if_same(
        &self,
        scope: &Scope,
        filter: &Filter,
        page: Page<'_>,
        budget: &Budget,
    ) -> Option<Listing> {
        let listing = self.compare(scope, filter, page, budget).await;
        self.context.metrics.comparisons.count(if listing.is_some() { "proven" } else { "failed" });
        listing
    }

    async fn compare(&self, scope: &Scope, filter: &Filter, page: Page<'_>, budget: &Budget) -> Option<Listing> {
        let FeedStats { position: before, namespaces_left_out, .. } = self.stats();
        let census = if let Some(revision) = page.revision {
            self.rounds.kept(scope, revision)?
        } else {
            let held = Held { shelf: self.shelf(), is_all: namespaces_left_out == 0 };
            // A lower revision means a restore.
            self.rounds.census(scope, held, budget).await.filter(|census| census.revision >= before)?
        };
        let (mut progress, patience) = (self.progress.subscribe(), Instant::now() + EVENT_WAIT);
        let mut stint = Stint::new(budget);
        loop {
            let (position, snapshot) = self.present(scope)?;
            if position >= census.revision {
                return self.list(scope, filter, page, budget).await;
            }
            stint.spend(4 * (scope.namespaces().len() + census.namespaces.len())).await;
            if is_same(snapshot.shelf(), position, &census, scope) {
                let listing = self.listing(snapshot, census.revision, scope, filter, page, budget).await;
                if listing.has_more && page.revision.is_none() {
                    self.rounds.keep_for_later_pages(scope, census);
                }
                return Some(listing);
            }
            timeout_at(patience, progress.changed()).await.ok()?.ok().filter(|()| Instant::now() < patience)?;
        }
    }
}

fn is_same(shelf: &Shelf, position: u64, census: &Census, share: &Share) -> bool {
    #[cfg(test)]
    if !COMPARISON.get() {
        return true;
    }
    let mut counted = 0;
    for (namespace, tally) in census.namespaces.iter().filter(|(namespace, _)| share.touches(namespace)) {
        if tally.newest > position || shelf.compartment(namespace).is_none_or(|held| held.len() != tally.objects) {
            return false;
        }
        counted += 1;
    }
    counted == shelf.compartments_of(share).len()
}
