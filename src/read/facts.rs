//! What a plan depends on beside the request. These are plain values, so any situation can be written down in a test.

use std::sync::Arc;

use crate::{
    access::Terms,
    api::Status,
    feed::{LookupError, NoFeed, ResourceType},
    rbac::Share,
};

/// A fact that costs a wait or a call to learn is `None` until a plan has asked for it.
#[derive(Clone, Default)]
pub(super) struct Facts {
    pub rbac_loaded: bool,
    /// Whether RBAC allows the request as it stands.
    pub rbac_allows: bool,
    pub kind: Option<Lookup>,
    pub permission: Option<Permission>,
    pub feed: Option<FeedState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fact {
    Type,
    Permission,
    /// Learning this starts the feed.
    Feed,
}

#[derive(Clone)]
pub(super) enum Lookup {
    Found(Arc<ResourceType>),
    Failed {
        error: LookupError,
        /// Whether a cluster-wide read of such a type would have been the proxy's to answer.
        would_serve: bool,
    },
}

#[derive(Clone)]
pub(super) enum Permission {
    Granted(Granted),
    Nothing,
    /// The config refuses it.
    Refused(Status),
    Undecided(Status),
}

#[derive(Clone)]
pub(super) struct Granted {
    pub share: Arc<Share>,
    pub terms: Terms,
    /// What the caller may list but not watch.
    pub unwatchable: Option<Share>,
    /// Whether a feed can hold all of the share at present.
    pub cacheable: bool,
    /// For a list at an exact revision, or a watch that resumes.
    pub standing: Standing,
}

/// What a watch from a revision would get.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Standing {
    #[default]
    Resumable,
    /// The revision is, or for a watch may be, from another view.
    OtherView,
    Expired,
}

#[derive(Clone)]
pub(super) enum FeedState {
    Running {
        has_tables: bool,
        /// Whether it has held all of the share since the watch's start.
        holds_share: bool,
        /// Whether its history has every event since the watch's start.
        reaches_back: bool,
    },
    /// It runs, but it or RBAC has not been heard from for too long.
    Stale(Status),
    Missing(NoFeed),
}
