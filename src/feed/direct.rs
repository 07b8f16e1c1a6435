//! Reading a scope straight from the API server, for what a feed cannot answer or cannot prove in time.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;

use super::{
    Feed, Feeds, Filter, Listing, Object, Page, ResourceType, Scope,
    filter::steps_of_criteria,
    queries,
    wire::{self, PAGE_SIZE, PageEnd, PageReader, TABLE_OR_JSON},
};
use crate::{
    api::{ContinueToken, ReadOptions, RequestInfo, Status, escape},
    stream::{Budget, Charge, Stint},
    upstream::{Lane, Mandate, Refusal, Upstream, UpstreamError, parse, read_reply, within},
};

/// The server's own limit for a request.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);
/// In microseconds of the server's CPU.
const PAGE_COST: usize = 10_000;
const PAGE_PAUSE: Duration = Duration::from_millis(50);

pub struct DirectRead<'a> {
    pub kind: &'a ResourceType,
    pub scope: &'a Scope,
    /// Whom to ask as. `None` is the proxy, for a caller that the server would not let list what it may see.
    pub mandate: Option<&'a Mandate>,
    /// Whether to list the whole type and keep the scope's objects, which only the proxy may.
    pub at_once: bool,
    /// Its selectors, and parameters that the proxy does not know, are left to the server, unless the scope has criteria.
    pub options: &'a ReadOptions,
    pub page: Page<'a>,
    pub as_table: bool,
    pub budget: &'a Arc<Budget>,
}

impl DirectRead<'_> {
    /// Whether each page waits for the tenant's allowance. A small view can take a list of a large type, which the
    /// proxy's own account answers for. The server looks a name up, but scans for one that no object can have.
    pub fn is_paced(&self) -> bool {
        let name = self.options.fields.required("metadata.name");
        self.scope.criteria().is_some() && !name.is_some_and(RequestInfo::is_object_name)
    }
}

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
        let DirectRead { kind, scope, options, as_table, .. } = self.read;
        if scope.criteria().is_some() {
            self.filter = Filter::new(kind, options).map_err(Status::bad_request)?;
            for query in queries::covering(scope, options, &self.filter, as_table) {
                self.read_part("", "", &query).await?;
            }
        } else {
            self.read_parts().await?;
        }
        let limit = self.wanted() - 1;
        let objects = &mut self.listing.objects;
        objects.sort_by(|left, right| left.key.cmp(&right.key));
        objects.dedup_by(|left, right| left.key == right.key);
        self.listing.has_more = objects.len() > limit;
        objects.truncate(limit);
        Ok(())
    }

    async fn read_parts(&mut self) -> Result<(), DirectError> {
        let mut parts: Vec<_> = self.read.scope.parts().collect();
        let are_many_names = parts.len() > 4 && parts.iter().all(|(namespace, _)| namespace.is_empty());
        if self.read.mandate.is_none() && (self.read.at_once || are_many_names) {
            parts = vec![("", "")];
        }
        // Cluster-wide parts come first, as their objects lie anywhere. The rest are in key order.
        let first_key = |(namespace, name): &(&str, &str)| format!("{namespace}/{name}");
        parts.sort_by_cached_key(|part| (!part.0.is_empty(), first_key(part)));
        let mut found_in_order = 0;
        for &(namespace, name) in &parts {
            if found_in_order >= self.wanted() {
                break;
            }
            let query = queries::of_part(self.read.options, name, self.read.as_table);
            match self.read_part(namespace, name, &query).await {
                Err(DirectError::Denied(status)) if !namespace.is_empty() && self.denials.len() + 1 < parts.len() => {
                    self.denials.push(Denial { namespace: namespace.to_owned(), name: name.to_owned(), status });
                }
                found => found_in_order += found? * usize::from(!namespace.is_empty()),
            }
        }
        Ok(())
    }

    async fn read_part(&mut self, namespace: &str, name: &str, query: &str) -> Result<usize, DirectError> {
        let DirectRead { kind, scope, page, .. } = self.read;
        let after = page.after.unwrap_or_default();
        let prefix = if namespace.is_empty() { String::new() } else { format!("{namespace}/") };
        let mut start = match after.strip_prefix(&prefix) {
            None if after > prefix.as_str() => return Ok(0),
            Some(key) if !key.is_empty() && name.is_empty() => {
                format!("&continue={}", ContinueToken::for_server(self.listing.revision, key))
            }
            _ if self.listing.revision == 0 => String::new(),
            _ => format!("&resourceVersionMatch=Exact&resourceVersion={}", self.listing.revision),
        };
        let collection = format!("{}?limit={}{query}", kind.key.path(namespace), self.page_size(namespace));
        let (mut found, mut is_paced) = (0, self.read.is_paced());
        loop {
            while is_paced && !self.read.budget.spend_upstream(PAGE_COST) {
                tokio::time::sleep(PAGE_PAUSE).await;
            }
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
            // An aggregated API may ignore the name.
            is_paced = scope.criteria().is_some();
            start = format!("&continue={}", escape(&end.next));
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
        let is_filtered = namespace.is_empty() && !self.read.scope.is_everything();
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
