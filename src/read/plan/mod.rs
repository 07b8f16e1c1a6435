//! The one place that decides how a list or a watch is answered. It has no I/O, no lock and no clock.

mod list;
#[cfg(test)]
mod tests;
mod watch;

use std::fmt;

use super::{
    facts::{Fact, Facts, Granted, Lookup, Permission},
    request::Request,
    unmergeable::Unmergeable,
};
use crate::{
    api::{Form, ReadOptions, RequestInfo, Status},
    call::Why,
    feed::{Filter, LookupError, Page, ResourceType},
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
