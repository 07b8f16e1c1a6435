//! Getting a caller's objects as fresh as it asked for: from memory, from upstream, or behind the barrier.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Gateway, exchange::Route, read::Read};
use crate::{
    api::{ListFreshness, Status},
    feed::{DirectRead, Feed, Filter, Listing, Page},
};

/// Even an idle cluster's revision moves every 10 s.
const REVISION_WAIT: Duration = Duration::from_secs(15);
const REVISION_POLL: Duration = Duration::from_millis(200);
/// Above this, the barrier's second is cheaper than having the server encode the objects again.
const MAX_CHEAP_BYTES: usize = 2 << 20;

impl Read<'_> {
    /// The filter, if a feed can give this read its objects. A Table's cells age, so it never comes from one.
    fn cacheable(&self) -> Option<&Filter> {
        self.filter.as_ref().ok().filter(|_| !self.form.is_table())
    }

    /// Whether the server would list the scope for the caller itself.
    fn lists_as_caller(&self) -> bool {
        self.grant.listable && !self.kind.key.is_namespaces()
    }
}

impl Gateway {
    /// The objects at a revision that is at least as new as asked for, and that a watch can resume from.
    pub(super) async fn latest_state(&self, read: &Read<'_>) -> Result<(Listing, Route), Status> {
        let page = Page { limit: read.options.limit, ..Page::default() };
        let scope = &read.grant.scope;
        let at_least =
            if let ListFreshness::AtLeast(revision) = read.options.freshness { Some(revision) } else { None };
        if let (Some(filter), Some(wanted)) = (read.cacheable(), at_least)
            && let Some(feed) = self.fresh_feed(read).await?
            && feed
                .position()
                .is_some_and(|position| position >= wanted && read.grant.resumable_from(position) == position)
            && let Some(listing) = feed.list(scope, filter, page)
        {
            return Ok((listing, Route::Memory));
        }

        self.wait_until_resumable(read).await?;
        let mut state = None;
        if let Some(filter) = read.cacheable().filter(|filter| !self.is_cheap(read, filter, page))
            && let Some(feed) = self.fresh_feed(read).await?
            && feed.catch_up().await?
        {
            state = feed.list(scope, filter, page).map(|listing| (listing, Route::Memory));
        }
        let (listing, route) = if let Some(state) = state {
            state
        } else {
            self.feeds.expect_watch(read.kind).await;
            (self.read_directly(read, page).await?, Route::Upstream)
        };
        match at_least {
            Some(wanted) if listing.revision < wanted && read.kind.uncacheable.is_none() => {
                Err(Status::future_revision(wanted, listing.revision))
            }
            _ => Ok((listing, route)),
        }
    }

    /// A page at one revision, if a running feed still has that revision.
    pub(super) fn held_state(&self, read: &Read<'_>, page: Page<'_>) -> Option<Listing> {
        self.access.check_fresh().ok()?;
        self.feeds.existing(read.kind)?.list(&read.grant.scope, read.cacheable()?, page)
    }

    pub(super) async fn read_directly(&self, read: &Read<'_>, page: Page<'_>) -> Result<Listing, Status> {
        let identity = read.lists_as_caller().then_some(&*read.call.identity);
        if let (None, Err(unknown)) = (identity, &read.filter) {
            // Nothing that the proxy does not understand is sent with its own rights.
            return Err(Status::bad_request(unknown));
        }
        let (kind, options, scope) = (&**read.kind, read.options, &read.grant.scope);
        let (as_table, budget) = (read.form.is_table(), &read.call.tenant.budget);
        let reading =
            Box::pin(self.feeds.read_directly(DirectRead { kind, scope, identity, options, page, as_table, budget }));
        if identity.is_some() { reading.await } else { read.call.tenant.on_proxys_account(reading).await }
    }

    /// `None` if the type has no usable feed, which leaves upstream.
    async fn fresh_feed(&self, read: &Read<'_>) -> Result<Option<Arc<Feed>>, Status> {
        self.access.check_fresh()?;
        Ok(self.feeds.feed(read.kind, None).await.ok().filter(|feed| feed.check_fresh().is_ok()))
    }

    fn is_cheap(&self, read: &Read<'_>, filter: &Filter, page: Page<'_>) -> bool {
        let cached = || self.feeds.existing(read.kind)?.list(&read.grant.scope, filter, page);
        let is_small =
            |listing: Listing| listing.objects.iter().map(|it| it.json().len()).sum::<usize>() <= MAX_CHEAP_BYTES;
        let lists = if read.kind.key.is_namespaces() { 1 } else { read.grant.scope.parts().len() };
        (read.grant.listable || read.kind.key.is_namespaces())
            && cached().is_none_or(is_small)
            && self.feeds.can_afford(read.kind, lists)
    }

    pub(super) async fn current_revision(&self, read: &Read<'_>) -> Result<u64, Status> {
        if read.kind.own_revisions { self.feeds.probe(read.kind).await } else { self.access.current_revision().await }
    }

    /// Returns a recent revision that a watch could resume from, as can any later one.
    ///
    /// Just after a change of scope even the current revision can be refused. A list that carried it would send
    /// its client round in circles, so this waits for the cluster to move on.
    pub(super) async fn wait_until_resumable(&self, read: &Read<'_>) -> Result<u64, Status> {
        let mut known =
            if read.kind.own_revisions { self.current_revision(read).await? } else { self.access.revision() };
        let (began, mut pause) = (Instant::now(), Duration::ZERO);
        while read.kind.uncacheable.is_none() && read.grant.resumable_from(known) > known {
            if began.elapsed() > REVISION_WAIT {
                return Err(Status::unavailable(
                    "your view has just changed, and the cluster's revision has not moved since",
                ));
            }
            tokio::time::sleep(pause).await;
            (known, pause) = (self.current_revision(read).await?, REVISION_POLL);
        }
        Ok(known)
    }

    /// The answer for a tenant that may read nothing of a type and asked for emptiness. It takes no feed.
    pub(super) async fn empty_state(&self, read: &Read<'_>) -> Result<Listing, Status> {
        let mut revision = self.wait_until_resumable(read).await?;
        if let ListFreshness::AtLeast(wanted) | ListFreshness::Exactly { revision: wanted, .. } = read.options.freshness
            && wanted > revision
        {
            revision = self.current_revision(read).await?;
            if wanted > revision {
                return Err(Status::future_revision(wanted, revision));
            }
        }
        if let ListFreshness::Exactly { revision: wanted, implied: false } = read.options.freshness {
            revision = wanted;
        }
        Ok(Listing { revision, ..Listing::default() })
    }
}
