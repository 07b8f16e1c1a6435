//! How a request was answered, as metrics and the audit log name it.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Route {
    Memory,
    Upstream,
    Empty,
    Forwarded(Why),
    Local,
    #[default]
    Refused,
}

impl Route {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Upstream => "upstream",
            Self::Empty => "empty",
            Self::Forwarded(_) => "forwarded",
            Self::Local => "local",
            Self::Refused => "refused",
        }
    }

    pub fn why_forwarded(self) -> Option<Why> {
        if let Self::Forwarded(why) = self { Some(why) } else { None }
    }
}

/// Why a request is left to the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Why {
    /// Neither a list nor a watch.
    NotARead,
    /// Its method, path or name has more than one possible reading.
    OddRequest,
    /// RBAC gives the caller nothing here. Another authorizer may, and else the server words the refusal.
    NotAllowed,
    /// The type does not exist, or cannot be looked up.
    UnknownType,
    /// The type exists, but not at this path or not with this verb.
    NoRoute,
    /// It accepts no form that the proxy writes.
    Encoding,
    InvalidOptions,
    /// It has a selector or a parameter that the proxy cannot evaluate.
    Selector,
    /// The type has no feed.
    Uncached,
    /// A Table's cells, such as Age, grow stale in a cache.
    Table,
    /// A list without a resourceVersion.
    Consistent,
    /// It goes on from one of the server's own continue tokens.
    ServersToken,
    /// The feed does not hold the revision.
    OldRevision,
    /// It has no credential, and asks for the version or health.
    Anonymous,
}

impl Why {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NotARead => "not_a_read",
            Self::OddRequest => "odd_request",
            Self::NotAllowed => "not_allowed",
            Self::UnknownType => "unknown_type",
            Self::NoRoute => "no_route",
            Self::Encoding => "encoding",
            Self::InvalidOptions => "invalid_options",
            Self::Selector => "selector",
            Self::Uncached => "uncached",
            Self::Table => "table",
            Self::Consistent => "consistent",
            Self::ServersToken => "servers_token",
            Self::OldRevision => "old_revision",
            Self::Anonymous => "anonymous",
        }
    }
}
