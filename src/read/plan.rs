//! The one place that decides how a list or a watch is answered. It has no I/O, no lock and no clock.

#[cfg(test)]
mod tests;

use std::fmt;

use super::{
    facts::{Fact, Facts, FeedState, Granted, Lookup, Permission, Standing},
    request::Request,
    unmergeable::Unmergeable,
};
use crate::{
    api::{Form, ListFreshness, ReadOptions, RequestInfo, Status, WatchStart},
    call::Why,
    feed::{Filter, LookupError, NoFeed, Page, ResourceType},
};

pub(super) enum Plan<'a> {
    /// Plan again once this is known.
    Learn(Fact),
    Forward(Why),
    Refuse(Status),
    /// Refuse its options, in the server's words if it has any.
    RefuseOptions(Status),
    RefuseMerge(Unmergeable),
    List {
        page: Page<'a>,
        sources: &'static [Source],
    },
    Watch {
        start: Start,
        events: Events,
    },
}

/// A way to get a caller's objects. They are tried in order, since a feed or a proof can fail after planning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// No objects, at a recent revision.
    Empty,
    /// The feed, if it has reached the revision that is asked for.
    Memory,
    /// The feed, if its history still reaches back to the page's revision.
    History,
    /// The feed, if the server's metadata shows that it holds the scope's objects as they are.
    Comparison,
    /// Lists of the scope's parts, if they are few and small.
    CheapUpstream,
    /// The feed, once it has proven that it is current.
    Barrier,
    /// Lists of the scope's parts.
    Upstream,
    /// The request itself is forwarded after all.
    Server,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    After(u64),
    /// Changes only, from a current revision.
    Now,
    /// The objects first, as ADDED events. Without sources they are among the relayed events.
    State(&'static [Source]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Events {
    Feed,
    /// An upstream watch of the scope's one part, as the caller.
    RelayAsCaller,
    /// An upstream watch of more than the scope, as the proxy.
    RelayAsProxy,
    /// The scope is empty.
    None,
}

pub(super) fn plan<'a>(request: &'a Request<'_>, facts: &Facts) -> Plan<'a> {
    let (info, watch) = (request.info, request.is_watch());
    if !request.is_get || !info.plain_path || info.attributes.name.len() > RequestInfo::MAX_NAME_BYTES {
        return Plan::Forward(Why::OddRequest);
    }
    // Before RBAC has loaded, forwarding a watch would give it an upstream watch of its own for good.
    if !request.is_cluster_wide() && !facts.rbac_allows && (facts.rbac_loaded || !watch) {
        return Plan::Forward(Why::NotAllowed);
    }
    if !facts.rbac_loaded {
        return Plan::Refuse(Status::unavailable("the proxy has not loaded the cluster's RBAC yet"));
    }
    let kind = match &facts.kind {
        None => return Plan::Learn(Fact::Type),
        Some(Lookup::Found(kind)) => kind,
        Some(Lookup::Failed { error, would_serve }) => return without_type(request, facts, error, *would_serve),
    };
    if !has_route(request, kind) {
        return Plan::Forward(Why::NoRoute);
    }
    let granted = match &facts.permission {
        None => return Plan::Learn(Fact::Permission),
        Some(Permission::Granted(granted)) => granted,
        Some(Permission::Nothing) => return Plan::Forward(Why::NotAllowed),
        Some(Permission::Refused(status) | Permission::Undecided(status)) => return Plan::Refuse(status.clone()),
    };
    let (options, form) = match (request.options(kind), request.form(kind)) {
        (Ok(options), Some(form)) => (options, form),
        (_, None) if granted.terms.narrowed => {
            return Plan::Refuse(Status::not_acceptable(
                "a narrowed view is served only as JSON, or a built-in type as protobuf",
            ));
        }
        (_, None) if granted.share.criteria().is_some() => return Plan::Refuse(view_not_acceptable()),
        (_, None) => return Plan::Forward(Why::Encoding),
        (Err(_), _) if granted.terms.exact => return Plan::Forward(Why::InvalidOptions),
        (Err(status), _) => return Plan::RefuseOptions(status.clone()),
    };
    let allowed = Allowed { kind, granted, options, form, filter: Filter::new(kind, options) };
    if watch { allowed.watch(request, facts.feed.as_ref()) } else { allowed.list() }
}

pub(super) fn view_not_acceptable() -> Status {
    Status::not_acceptable("a view by tenantmux:view is served only as JSON, or a built-in type as protobuf")
}

fn without_type(request: &Request<'_>, facts: &Facts, error: &LookupError, would_serve: bool) -> Plan<'static> {
    let missing = matches!(error, LookupError::NotServed);
    let own_answer = if request.is_cluster_wide() {
        // The server authorizes first, so it would tell a tenant that a missing type is forbidden.
        would_serve && !(missing && facts.rbac_allows)
    } else {
        !missing && request.is_watch()
    };
    if own_answer { Plan::Refuse(error.clone().into()) } else { Plan::Forward(Why::UnknownType) }
}

/// The server has no route for a namespace of a cluster-scoped type, or for a namespaced object without one.
fn has_route(request: &Request<'_>, kind: &ResourceType) -> bool {
    let names_an_object = request.info.legacy_watch && !request.attributes().name.is_empty();
    let fits_scope = if request.is_cluster_wide() { !(kind.namespaced && names_an_object) } else { kind.namespaced };
    fits_scope && (kind.watchable || !request.is_watch())
}

/// A well-formed read that the proxy may answer.
struct Allowed<'a, 'f> {
    kind: &'f ResourceType,
    granted: &'f Granted,
    options: &'a ReadOptions,
    form: Form,
    /// An error names the selector or parameter that only the server can evaluate.
    filter: Result<Filter, String>,
}

impl<'a> Allowed<'a, '_> {
    fn list(&self) -> Plan<'a> {
        let Granted { share, terms, standing, .. } = self.granted;
        let expired = |why| Plan::Refuse(Status::expired(why));
        let page = |revision, after| Page { revision, after, limit: self.options.limit };
        match &self.options.freshness {
            ListFreshness::ServersNextPage if terms.exact => Plan::Forward(Why::ServersToken),
            ListFreshness::NextPage(token)
                if token.scope_digest == share.digest() && self.kind.uncacheable.is_none() && !share.is_empty() =>
            {
                let sources = self.with_feed(&[Source::History, Source::Comparison, Source::Upstream]);
                Plan::List { page: page(Some(token.revision), Some(&token.after)), sources }
            }
            ListFreshness::ServersNextPage | ListFreshness::NextPage(_) => {
                expired("the continue token is from another view of this resource; list again")
            }
            _ if share.is_empty() => match self.filter.as_ref().err() {
                Some(part) => Plan::Refuse(Status::bad_request(part)),
                None => Plan::List { page: page(None, None), sources: &[Source::Empty] },
            },
            // A paging informer would list this revision and be refused its watch, for ever.
            ListFreshness::Exactly { implied: true, .. } if *standing == Standing::OtherView => {
                expired("the resource version is from another view of this resource; list again")
            }
            ListFreshness::Exactly { implied: true, .. } if *standing == Standing::Expired => {
                expired("too old resource version; list again without one")
            }
            _ if terms.exact
                && let Some(why) = self.why_server_lists() =>
            {
                Plan::Forward(why)
            }
            ListFreshness::Exactly { revision, .. } => {
                let sources: &[_] =
                    if terms.exact { &[Source::History, Source::Server] } else { &[Source::History, Source::Upstream] };
                Plan::List { page: page(Some(*revision), None), sources: self.with_feed(sources) }
            }
            ListFreshness::Consistent | ListFreshness::AtLeast(_) => {
                Plan::List { page: page(None, None), sources: self.latest_state() }
            }
        }
    }

    fn why_server_lists(&self) -> Option<Why> {
        let reasons = [
            (self.form.is_table(), Why::Table),
            (self.filter.is_err(), Why::Selector),
            (!self.granted.cacheable, Why::Uncached),
            (self.options.freshness == ListFreshness::Consistent, Why::Consistent),
        ];
        reasons.into_iter().find(|(holds, _)| *holds).map(|(_, why)| why)
    }

    fn latest_state(&self) -> &'static [Source] {
        const SOURCES: &[Source] =
            &[Source::Memory, Source::Comparison, Source::CheapUpstream, Source::Barrier, Source::Upstream];
        self.with_feed(if self.options.freshness == ListFreshness::Consistent { &SOURCES[1..] } else { SOURCES })
    }

    /// Only upstream is left where a feed cannot give the objects. A Table's cells age, so it never comes from one.
    fn with_feed(&self, sources: &'static [Source]) -> &'static [Source] {
        let is_cached = self.granted.cacheable && !self.form.is_table() && self.filter.is_ok();
        if is_cached { sources } else { &[Source::Upstream] }
    }

    fn watch(&self, request: &Request<'_>, feed: Option<&FeedState>) -> Plan<'a> {
        let Granted { share, terms, unwatchable, .. } = self.granted;
        match self.filter.as_ref().err() {
            Some(_) if terms.exact => return Plan::Forward(Why::Selector),
            Some(part) => return Plan::RefuseOptions(Status::bad_request(part)),
            None => {}
        }
        if let Some(gap) = unwatchable.as_ref().filter(|_| self.options.follows_list() && !terms.exact) {
            return Plan::RefuseMerge(Unmergeable::list_only(request.user, request.attributes(), gap));
        }
        let start = match self.options.start {
            WatchStart::After(revision) => Start::After(revision),
            WatchStart::FromNow => Start::Now,
            WatchStart::WithState if share.is_empty() => Start::State(&[Source::Empty]),
            WatchStart::WithState => Start::State(self.latest_state()),
        };
        if share.is_empty() {
            return Plan::Watch { start, events: Events::None };
        }
        // An outage is no reason to go upstream: each tenant would keep a watch of its own there.
        let needs_previous_states =
            share.criteria().is_some() || self.filter.as_ref().is_ok_and(|filter| !filter.is_by_identity());
        let (why, obstacle) = match feed {
            None => return Plan::Learn(Fact::Feed),
            Some(FeedState::Stale(status)) => return Plan::Refuse(status.clone()),
            Some(FeedState::Running { has_tables: false, .. }) if self.form.is_table() => (Why::Table, None),
            Some(FeedState::Running { holds_share: false, .. }) if needs_previous_states => (Why::Uncached, None),
            // The server streams a state of any size, which the proxy would have to hold whole.
            Some(FeedState::Running { holds_share: false, .. }) if terms.exact && matches!(start, Start::State(_)) => {
                (Why::Uncached, None)
            }
            // The server may still have it. A cluster-wide resume has to be checked, which forwarding would skip.
            Some(FeedState::Running { reaches_back: false, .. }) if !request.is_cluster_wide() => {
                (Why::OldRevision, None)
            }
            Some(FeedState::Running { .. }) => return Plan::Watch { start, events: Events::Feed },
            Some(FeedState::Missing(obstacle)) => match obstacle.lasting() {
                Ok(_) => (Why::Uncached, Some(obstacle)),
                Err(status) => return Plan::Refuse(status),
            },
        };
        // Only for one label selector can the server say when an object enters or leaves.
        let is_relayable = share.as_selectors().is_some_and(|selectors| selectors.len() == 1)
            && self.kind.uncacheable.is_none()
            && !matches!(obstacle, Some(NoFeed::Forbidden));
        if share.criteria().is_some() && !is_relayable {
            let cause = match obstacle {
                Some(obstacle) => obstacle.cause(),
                None if why == Why::Table => "the API server gives it no Tables to cache",
                None => "its objects do not fit in the proxy's cache",
            };
            return Plan::RefuseMerge(Unmergeable::uncached_view(request.user, request.attributes(), cause));
        }
        if terms.exact { Plan::Forward(why) } else { self.relay(request, start, obstacle) }
    }

    fn relay(&self, request: &Request<'_>, start: Start, obstacle: Option<&NoFeed>) -> Plan<'a> {
        let start = match start {
            // No watch can follow a list whose revision is opaque, so the server itself sends the objects.
            Start::State(_) if self.kind.uncacheable.is_some() => Start::State(&[]),
            Start::State(_) => Start::State(&[Source::Upstream]),
            other => other,
        };
        if self.granted.share.count_parts() == 1 && !self.kind.key.is_namespaces() {
            if self.kind.uncacheable.is_some() && (self.options.is_streaming_list || start == Start::Now) {
                // client-go then lists.
                return Plan::Refuse(Status::bad_request(
                    "a merged watch of an aggregated API takes no sendInitialEvents",
                ));
            }
            return Plan::Watch { start, events: Events::RelayAsCaller };
        }
        // An aggregated API may answer each caller differently.
        let proxy_cannot = obstacle.filter(|it| self.kind.uncacheable.is_some() || matches!(it, NoFeed::Forbidden));
        match proxy_cannot {
            Some(obstacle) => {
                Plan::RefuseMerge(Unmergeable::without_feed(request.user, request.attributes(), obstacle))
            }
            None => Plan::Watch { start, events: Events::RelayAsProxy },
        }
    }
}

impl fmt::Display for Plan<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Learn(fact) => write!(formatter, "learn: {fact:?}"),
            Self::Forward(why) => write!(formatter, "forward: {}", why.as_str()),
            Self::Refuse(status) => write!(formatter, "refuse: {}", status.code.as_u16()),
            Self::RefuseOptions(status) => write!(formatter, "refuse options: {}", status.code.as_u16()),
            Self::RefuseMerge(refusal) => write!(formatter, "refuse merge: {}", refusal.reason),
            Self::List { sources, .. } => write!(formatter, "list: {sources:?}"),
            Self::Watch { start, events } => write!(formatter, "watch: {start:?}, then {events:?}"),
        }
    }
}
