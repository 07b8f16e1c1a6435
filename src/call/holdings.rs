//! What a request holds until its response has ended.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::{gate::Gate, route::Route};
use crate::{
    access::LeaseGuard,
    api::{Body, Encoding},
    feed::{Scope, Seat},
    stream::Control,
    tenants::Slot,
};

/// Takes over the connection after a 101. The request lasts until it drops the response's body.
pub type Tunnel = Box<dyn FnOnce(Body, Gate) -> BoxFuture<'static, ()> + Send>;

/// Filled in by whoever answers the request.
#[derive(Default)]
pub struct Holdings {
    pub control: Arc<Control>,
    pub route: Route,
    pub encoding: Encoding,
    /// Has a list forwarded without its resourceVersion.
    pub needs_current_state: bool,
    pub slot: Option<Slot>,
    pub scope: Option<Scope>,
    pub leases: Vec<LeaseGuard>,
    pub seat: Option<Arc<Seat>>,
    pub deadline: Option<Instant>,
    pub tunnel: Option<Tunnel>,
}
