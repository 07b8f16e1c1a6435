//! A read that is being answered, and the ways in which that can go wrong.

use std::sync::{Arc, atomic::AtomicBool};

use http::{HeaderMap, HeaderValue, Response, StatusCode, header};

use super::unmergeable::Unmergeable;
use crate::{
    access::{Access, Client, Grant},
    api::{Attributes, Body, Form, ReadOptions, Status, WatchStart, json_response},
    call::{Call, Holdings, Route, Why},
    feed::{DirectError, Feeds, Filter, Listing, Presentation, ResourceType},
    upstream::UpstreamError,
};

pub(super) struct Read<'a> {
    pub access: &'a Arc<Access>,
    pub feeds: &'a Arc<Feeds>,
    pub call: &'a Call<'a>,
    pub request: &'a Attributes,
    pub kind: Arc<ResourceType>,
    pub options: &'a ReadOptions,
    pub form: Form,
    /// An error names what only the server can evaluate.
    pub filter: Result<Filter, String>,
    pub grant: Grant,
    /// The revision of an earlier attempt, which was fresh enough but for a scope that has since changed.
    pub proven: Option<u64>,
    pub has_waited_for_feed: AtomicBool,
}

/// Why a plan did not lead to an answer.
pub(super) enum Setback {
    Forward(Why),
    /// The facts have changed since the plan was made.
    Replan {
        proven: Option<u64>,
    },
    /// The server refused a part of the scope: its RBAC and the proxy's are a moment apart.
    Denied(Status),
    /// The revision that was asked for does not exist yet.
    FutureRevision(Status),
    Unmergeable(Unmergeable),
    Failed(Status),
}

impl From<Status> for Setback {
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

impl From<UpstreamError> for Setback {
    fn from(error: UpstreamError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<DirectError> for Setback {
    fn from(error: DirectError) -> Self {
        match error {
            DirectError::Denied(status) => Self::Denied(status),
            DirectError::Unreadable(status) | DirectError::Failed(status) => Self::Failed(status),
        }
    }
}

impl Read<'_> {
    /// Who may use a voucher, unless the connection carries several clients' requests.
    pub fn client(&self) -> Option<Client> {
        let ReadOptions { labels, fields, .. } = self.options;
        Some(Client::new(self.call.own_connection()?, (labels, &fields.terms)))
    }

    /// Fails if the scope has changed while `listing` was being read.
    pub fn check_current(&self, listing: &Listing, route: Route) -> Result<(), Setback> {
        let proven = (route == Route::Memory).then_some(listing.revision);
        if self.grant.is_current() { Ok(()) } else { Err(Setback::Replan { proven }) }
    }

    /// The head of a successful answer.
    pub fn response(&self, route: Route, presentation: &Presentation, holdings: &mut Holdings) -> Response<Body> {
        (holdings.route, holdings.scope) = (route, Some(self.grant.scope.clone()));
        let mut response = json_response(StatusCode::OK, Body::default());
        holdings.encoding = self.kind.encoding;
        let (headers, content_type) =
            (response.headers_mut(), holdings.encoding.content_type(self.request.verb == "watch"));
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        mark_answer(headers, route, !self.grant.terms.exact, presentation);
        response
    }
}

/// The revision by which the rules for resumes judge a watch, if it is a resume.
pub(super) fn resumes_from(kind: &ResourceType, options: &ReadOptions) -> Option<u64> {
    match options.start {
        // Such a revision cannot be compared with any, so only a recent change can count against it.
        WatchStart::After(_) if kind.uncacheable.is_some() => Some(u64::MAX),
        WatchStart::After(revision) => Some(revision),
        WatchStart::FromNow | WatchStart::WithState => None,
    }
}

/// Adds the headers that each answer of the proxy's own has.
pub(super) fn mark_answer(headers: &mut HeaderMap, route: Route, is_merged: bool, presentation: &Presentation) {
    headers.insert("x-tenantmux-source", HeaderValue::from_static(route.as_str()));
    if is_merged {
        // Not a Warning, which fails `kubectl --warnings-as-errors`.
        headers.insert("x-tenantmux-scope", HeaderValue::from_static("merged"));
    }
    for warning in &presentation.warnings {
        headers.append(header::WARNING, warning.clone());
    }
}
