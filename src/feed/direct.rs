//! Reading a scope straight from the API server, for what a feed cannot answer or cannot prove in time.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;

use super::{
    DirectRead, Feed, Feeds, Filter, Listing, Object, ResourceType,
    filter::steps_of_criteria,
    queries,
    wire::{self, PAGE_SIZE, PageEnd, PageReader, TABLE_OR_JSON},
};
use crate::{
    api::{ContinueToken, Status, escape},
    stream::{Charge, Stint},
    upstream::{Lane, Mandate, Refusal, Upstream, UpstreamError, parse, read_reply, within},
};

/// The server's own limit for a request.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);
/// In microseconds of the server's CPU.
const PAGE_COST: usize = 10_000;
const PAGE_PAUSE: Duration = Duration::from_millis(50);

pub enum DirectError {
    /// The server does not let the caller list a part of its scope, though the proxy's RBAC does.
    Denied(Status),
    /// Something that is stored may be the cause.
    Unreadable(Status),
    Failed(Status),
}

/// A part of a scope that the server did not let the caller list.
pub struct Denial {
    pub namespace: String,
    pub name: String,
    pub status: Status,
}

#[derive(Deserialize)]
struct Counted {
    metadata: serde_json::Value,
}

impl From<Status> for DirectError {
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

impl From<UpstreamError> for DirectError {
    fn from(error: UpstreamError) -> Self {
        match error {
            UpstreamError::Refused(Refusal::Forbidden, status) => Self::Denied(status),
            other if other.may_be_about_content() => Self::Unreadable(other.into()),
            other => Self::Failed(other.into()),
        }
    }
}

impl Feeds {
    /// How many objects of `kind` the cluster has. Fails if the proxy may not list them.
    pub async fn count_objects(&self, kind: &ResourceType) -> Result<usize, UpstreamError> {
        const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
        let target = format!("{}?limit=1", kind.key.path(""));
        let counting = async {
            let (_, reply) = read_reply(self.context.upstream.open(None, Lane::Call, &target, METADATA).await?).await?;
            let Counted { metadata } = parse(&reply)?;
            let unknown = || UpstreamError::unreadable("the API server does not count it");
            let rest = if metadata["continue"].as_str().is_none_or(str::is_empty) {
                Some(0)
            } else {
                metadata["remainingItemCount"].as_u64()
            };
            rest.and_then(|rest| usize::try_from(rest + 1).ok()).ok_or_else(unknown)
        };
        within(COUNT_TIMEOUT, counting).await
    }

    /// Lists each part of the scope, the first consistently and the rest at its revision. The listing lacks the parts
    /// that were denied.
    pub async fn read_directly(&self, read: DirectRead<'_>) -> Result<(Listing, Vec<Denial>), DirectError> {
        let mut reader = Reader {
            upstream: &self.context.upstream,
            feed: self.existing(read.kind).filter(|_| !read.as_table),
            charge: Charge::new(read.budget.clone()),
            stint: Stint::new(read.budget),
            listing: Listing { revision: read.page.revision.unwrap_or(0), ..Listing::default() },
            denials: Vec::new(),
            filter: Filter::default(),
            read,
        };
        within(READ_TIMEOUT, reader.read_all()).await?;
        Ok((Listing { charge: Some(reader.charge), ..reader.listing }, reader.denials))
    }
}

struct Reader<'a> {
    upstream: &'a Upstream,
    read: DirectRead<'a>,
    feed: Option<Arc<Feed>>,
    charge: Charge,
    stint: Stint<'a>,
    listing: Listing,
    denials: Vec<Denial>,
    /// The selectors that are not left to the server.
    filter: Filter,
}

impl Reader<'_> {
    /// One more than the page holds, to learn whether another follows. Without revisions there is no paging.
    fn wanted(&self) -> usize {
        self.read
            .page
            .limit
            .filter(|_| self.read.kind.uncacheable.is_none())
            .map_or(usize::MAX, |limit| limit.saturating_add(1))
    }

    async fn read_all(&mut self) -> Result<(), DirectError> {
        if self.read.goes_beyond_scope() {
            self.filter = Filter::new(self.read.kind, self.read.options).map_err(Status::bad_request)?;
        }
        self.read_parts().await?;
        let limit = self.wanted() - 1;
        let objects = &mut self.listing.objects;
        objects.sort_by(|left, right| left.key.cmp(&right.key));
        objects.dedup_by(|left, right| left.key == right.key);
        self.listing.has_more = objects.len() > limit;
        objects.truncate(limit);
        Ok(())
    }

    async fn read_parts(&mut self) -> Result<(), DirectError> {
        let parts = self.read.parts()?;
        let mut found_in_order = 0;
        for &(namespace, name) in &parts {
            if found_in_order >= self.wanted() {
                break;
            }
            match self.read_part(namespace, name).await {
                Err(DirectError::Denied(status)) if !namespace.is_empty() && self.denials.len() + 1 < parts.len() => {
                    self.denials.push(Denial { namespace: namespace.to_owned(), name: name.to_owned(), status });
                }
                found => found_in_order += found? * usize::from(!namespace.is_empty()),
            }
        }
        Ok(())
    }

    async fn read_part(&mut self, namespace: &str, name: &str) -> Result<usize, DirectError> {
        let DirectRead { scope, options, as_table, .. } = self.read;
        let queries = if self.read.goes_beyond_scope() {
            queries::covering(scope, self.read.name_for(name), options, &self.filter, as_table)
        } else {
            vec![queries::of_part(options, name, as_table)]
        };
        let mut found = 0;
        for query in queries {
            found += self.read_list(namespace, name, &query).await?;
        }
        Ok(found)
    }

    async fn read_list(&mut self, namespace: &str, name: &str, query: &str) -> Result<usize, DirectError> {
        let DirectRead { kind, scope, page, .. } = self.read;
        let after = page.after.unwrap_or_default();
        let prefix = if namespace.is_empty() { String::new() } else { format!("{namespace}/") };
        let mut token = match after.strip_prefix(&prefix) {
            None if after > prefix.as_str() => return Ok(0),
            // Beside a token, the server would scan for a name.
            Some(key) if !key.is_empty() && self.read.name_for(name).is_none() => {
                Some(ContinueToken::for_server(self.listing.revision, key))
            }
            _ => None,
        };
        let collection = format!("{}?limit={}{query}", kind.key.path(namespace), self.page_size(namespace));
        let mut found = 0;
        loop {
            let is_paced = self.read.paces(namespace, self.read.name_for(name), token.is_some());
            while is_paced && !self.read.budget.spend_upstream(PAGE_COST) {
                tokio::time::sleep(PAGE_PAUSE).await;
            }
            let start = match (token, self.listing.revision) {
                (Some(token), _) => format!("&continue={}", escape(&token)),
                (None, 0) => String::new(),
                (None, revision) => format!("&resourceVersionMatch=Exact&resourceVersion={revision}"),
            };
            let end = self.read_page(&format!("{collection}{start}"), &mut found).await?;
            if kind.uncacheable.is_none() {
                self.listing.revision = end.known_revision()?;
            } else if scope.count_parts() == 1 {
                // With one part, a watch can go on from whatever revision an aggregated API names.
                self.listing.opaque_revision = end.revision;
            }
            self.listing.presentation = Arc::new(end.presentation);
            if end.next.is_empty() || found >= self.wanted() {
                return Ok(found);
            }
            token = Some(end.next);
        }
    }

    async fn read_page(&mut self, target: &str, found: &mut usize) -> Result<PageEnd, DirectError> {
        let DirectRead { kind, scope, mandate, page, as_table, budget, .. } = self.read;
        let opening =
            self.upstream.open(mandate, Lane::Call, target, wire::accept(kind, as_table.then_some(TABLE_OR_JSON)));
        let response = opening.await.map_err(|error| {
            match (error.may_be_about_content(), fit_for_caller(error, mandate, kind)) {
                (true, error) => DirectError::Unreadable(error.into()),
                (false, error) => error.into(),
            }
        })?;
        let (mut reader, mut buffer) = (PageReader::of_objects(kind, response)?, Charge::new(budget.clone()));
        while let Some(object) = reader.next().await?.transpose()? {
            buffer.set(reader.held_bytes());
            self.stint
                .spend(Stint::steps_to_scan(object.size()) + self.filter.steps() + steps_of_criteria(scope))
                .await;
            if object.key() > page.after.unwrap_or_default() && object.is_in(scope) && self.filter.matches(&object) {
                self.keep(object)?;
                *found += 1;
            }
        }
        Ok(reader.finish().await?)
    }

    fn page_size(&self, namespace: &str) -> usize {
        // Where most objects are filtered out here, small pages would only multiply the requests.
        let is_filtered = !self.filter.is_empty() || (namespace.is_empty() && !self.read.scope.is_everything());
        if is_filtered { PAGE_SIZE + 1 } else { self.wanted().min(PAGE_SIZE + 1) }
    }

    /// Shares the feed's copy where there is one, so that many readers of a large list do not hold it many times.
    fn keep(&mut self, object: Object) -> Result<(), DirectError> {
        let cached = self
            .feed
            .as_ref()
            .and_then(|feed| feed.shelf().counterpart(&object).cloned())
            .filter(|cached| **cached == object);
        if cached.is_none() {
            self.charge.try_add(object.size())?;
        }
        self.listing.objects.push(cached.unwrap_or_else(|| Arc::new(object)));
        Ok(())
    }
}

/// Most errors of a read with the proxy's rights can name an object that is not the caller's.
pub(super) fn fit_for_caller(error: UpstreamError, mandate: Option<&Mandate>, kind: &ResourceType) -> UpstreamError {
    let harmless = [Refusal::BadRequest, Refusal::Expired, Refusal::Throttled, Refusal::Timeout];
    match error {
        UpstreamError::Refused(refusal, status) if mandate.is_none() && !harmless.contains(&refusal) => {
            let (code, key) = (status.code.as_u16(), &kind.key);
            UpstreamError::unavailable(format!("the API server answered {code} to the proxy's read of {key}"))
        }
        other => other,
    }
}
