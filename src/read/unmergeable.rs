//! A merged watch that has to be refused although its caller has a share. Its client may go blind, so it is counted.

use crate::{
    api::{Attributes, Status},
    feed::NoFeed,
    rbac::Share,
    shorten,
};

/// Leaves room in a message for the words around it.
const MAX_GAP_BYTES: usize = 1024;

pub(super) struct Unmergeable {
    /// The `reason` label of the metric.
    pub reason: &'static str,
    pub status: Status,
}

impl Unmergeable {
    pub fn list_only(user: &str, request: &Attributes, gap: &Share) -> Self {
        let gap = shorten::json(gap, MAX_GAP_BYTES);
        let why = format!("you may list but not watch {gap}, so this watch would miss changes to your list");
        Self { reason: "list_only", status: Status::forbidden(user, request, Some(&why)) }
    }

    /// For a share with criteria that no one upstream watch can stand for.
    pub fn uncached_view(user: &str, request: &Attributes, cause: &str) -> Self {
        let why = format!("the proxy can list your view of {}, but not watch it, because {cause}", request.kind);
        Self { reason: "uncached_view", status: Status::forbidden(user, request, Some(&why)) }
    }

    /// For a type that the proxy may not read, or that an aggregated API serves.
    pub fn without_feed(user: &str, request: &Attributes, obstacle: &NoFeed) -> Self {
        let (key, cause) = (&request.kind, obstacle.cause());
        let why = format!("the proxy cannot merge a watch of {key}, because {cause}; watch each namespace");
        let reason = if matches!(obstacle, NoFeed::Forbidden) { "proxy_rights" } else { "aggregated" };
        Self { reason, status: Status::forbidden(user, request, Some(&why)) }
    }
}
