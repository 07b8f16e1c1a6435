//! The few requests that may come without a credential. They go upstream without one too, so the API server decides.

use std::{net::IpAddr, sync::Arc, time::Duration};

use http::{HeaderValue, Method, Request, Response, header, request::Parts};
use tokio::sync::Semaphore;

use crate::{
    api::{Body, Status, empty_body, read_body, rebuilt_response},
    authn,
    call::AUDIT_ID,
    forward::remove_hop_by_hop,
    listener::Peer,
    rate::RateLimit,
    upstream::{SendError, Upstream, UpstreamError, within},
};

/// What a stock cluster shows to anybody. Even if a cluster shows more, the proxy does not widen its audience.
const PATHS: [&str; 4] = ["/version", "/healthz", "/livez", "/readyz"];
/// Requests a second. Twice as many may come at once.
const RATE: u32 = 50;
const RATE_PER_ADDRESS: u32 = 10;
/// A server that has lost etcd takes seconds over each health check.
const MAX_IN_FLIGHT: usize = 100;
const TIMEOUT: Duration = Duration::from_secs(10);
/// A verbose health report has about 2 KiB.
const MAX_REPLY_BYTES: usize = 64 * 1024;

pub(super) struct Anonymous {
    upstream: Upstream,
    all: RateLimit,
    by_address: moka::sync::Cache<IpAddr, Arc<RateLimit>>,
    in_flight: Semaphore,
}

impl Anonymous {
    pub fn new(upstream: Upstream) -> Self {
        let by_address = moka::sync::Cache::builder().max_capacity(10_000).time_to_idle(TIMEOUT).build();
        Self { upstream, all: RateLimit::per_second(RATE), by_address, in_flight: Semaphore::new(MAX_IN_FLIGHT) }
    }

    pub fn takes(parts: &Parts, path: &str, peer: &Peer) -> bool {
        parts.method == Method::GET && PATHS.contains(&path) && authn::is_anonymous(&parts.headers, peer)
    }

    pub async fn pass_on(
        &self,
        parts: &Parts,
        target: &str,
        peer: &Peer,
        audit_id: HeaderValue,
    ) -> Result<Response<Body>, Status> {
        let client = peer.address;
        let too_many = || Status::too_many_requests("anonymous_rate", "too many requests without a credential");
        // In this order, so that an address past its own limit takes nothing from the others.
        if !self.by_address.get_with(client, || Arc::new(RateLimit::per_second(RATE_PER_ADDRESS))).take(1)
            || !self.all.take(1)
        {
            return Err(too_many());
        }
        let _permit = self.in_flight.try_acquire().map_err(|_| too_many())?;

        // Made afresh, so that no header of the caller's can name an identity.
        let mut request = Request::get(target).header(AUDIT_ID, audit_id).header("x-forwarded-for", client.to_string());
        for name in [header::ACCEPT, header::USER_AGENT] {
            if let Some(value) = parts.headers.get(&name) {
                request = request.header(name, value);
            }
        }
        let request = request.body(empty_body()).map_err(Status::bad_request)?;
        // Read whole, so that a caller who does not read holds no stream.
        let exchange = async {
            let (mut head, body) = self.upstream.send_anonymous(request).await?.into_parts();
            remove_hop_by_hop(&mut head.headers);
            let body = read_body(body, MAX_REPLY_BYTES).await.map_err(SendError::unanswered)?;
            Ok::<_, UpstreamError>((head, body))
        };
        // The cause can name the cluster's addresses, which are not for strangers.
        let (head, body) = within(TIMEOUT, exchange).await.map_err(|error| {
            tracing::debug!(%error, "an anonymous request failed");
            Status::unavailable("the API server did not answer")
        })?;
        Ok(rebuilt_response(head.status, head.headers, peer.hold(body).await.ok_or_else(too_many)?))
    }
}
