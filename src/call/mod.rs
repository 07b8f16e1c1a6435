//! An authenticated request, and what its response holds: all that `gateway`, `read` and `forward` share.

mod gate;
mod holdings;
mod route;

use std::sync::Arc;

pub use gate::Gate;
pub use holdings::{Holdings, Tunnel};
use http::{HeaderName, HeaderValue, Version, header, request::Parts};
use hyper::upgrade::OnUpgrade;
pub use route::{Route, Why};

use crate::{
    api::{Attributes, Identity, Query, RequestInfo, Status, header_items},
    listener::Peer,
    tenants::Tenant,
    upstream::Mandate,
};

pub const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");

/// A request without its body.
pub struct Call<'a> {
    pub parts: &'a Parts,
    /// The path and query as the API server is to get them.
    pub target: &'a str,
    pub query: &'a Query<'a>,
    pub info: Option<&'a RequestInfo>,
    /// After any impersonation.
    pub identity: Arc<Identity>,
    /// For whatever goes upstream as that identity.
    pub mandate: Mandate,
    pub tenant: Arc<Tenant>,
    pub peer: &'a Arc<Peer>,
    pub audit_id: HeaderValue,
}

impl Call<'_> {
    pub fn forbidden(&self, request: &Attributes, why: &str) -> Status {
        Status::forbidden(self.identity.user(), request, Some(why))
    }

    /// The connection, unless a balancer has said that it carries several clients' requests.
    pub fn own_connection(&self) -> Option<u64> {
        let relayed = ["forwarded", "x-forwarded-for", "x-forwarded-proto", "x-real-ip", "via"];
        (!relayed.iter().any(|name| self.parts.headers.contains_key(*name))).then_some(self.peer.id)
    }

    /// The protocol that the client wants to switch to.
    pub fn upgrade(&self) -> Option<&HeaderValue> {
        let headers = &self.parts.headers;
        let asks = self.parts.version == Version::HTTP_11
            && header_items(headers, header::CONNECTION).any(|option| option.eq_ignore_ascii_case(b"upgrade"));
        headers.get(header::UPGRADE).filter(|protocol| asks && *protocol != "h2c")
    }

    /// Whether it may go on for long, and so has to end with the rights that it rests on.
    pub fn is_stream(&self) -> bool {
        self.info.is_some_and(RequestInfo::is_long_running) || self.upgrade().is_some()
    }

    pub fn client_upgrade(&self) -> Result<OnUpgrade, Status> {
        self.parts.extensions.get().cloned().ok_or_else(|| Status::bad_request("this connection cannot be upgraded"))
    }
}
