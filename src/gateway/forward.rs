//! Sending a request to the API server as its caller, and streaming the answer back.

use std::{future::poll_fn, task::Poll};

use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode, Version, header};
use hyper::upgrade::OnUpgrade;

use super::{
    Call, Gateway,
    exchange::{AUDIT_ID, Exchange, Route},
    tenants::Usage,
    tunnel::Tunnel,
};
use crate::{
    api::{Body, RequestInfo, Status},
    authn::without_token,
    upstream::{Lane, credential_refused},
};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

fn connection_options(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lists = headers.get_all(header::CONNECTION).into_iter();
    lists.flat_map(|list| list.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named: Vec<_> = connection_options(headers).flat_map(HeaderName::from_bytes).collect();
    for name in named.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

impl Call<'_> {
    /// The protocol that the client wants to switch to.
    pub(super) fn upgrade(&self) -> Option<&HeaderValue> {
        let headers = &self.parts.headers;
        let asks = self.parts.version == Version::HTTP_11
            && connection_options(headers).any(|option| option.eq_ignore_ascii_case(b"upgrade"));
        headers.get(header::UPGRADE).filter(|protocol| asks && *protocol != "h2c")
    }

    pub(super) fn client_upgrade(&self) -> Result<OnUpgrade, Status> {
        self.parts.extensions.get().cloned().ok_or_else(|| Status::bad_request("this connection cannot be upgraded"))
    }

    /// This request as it goes upstream, but for the identity headers, which `Upstream::send_as` replaces last.
    pub(super) fn forwarded(&self, body: Body) -> Result<Request<Body>, Status> {
        let request = Request::builder().method(&self.parts.method).uri(self.target).body(body);
        let mut request = request.map_err(Status::bad_request)?;
        let headers = request.headers_mut();
        headers.clone_from(&self.parts.headers);
        remove_hop_by_hop(headers);
        without_token(headers);
        // A server that trusts the proxy's certificate as a front proxy's would take X-Remote-* for an identity.
        let front_proxy: Vec<_> =
            headers.keys().filter(|name| name.as_str().starts_with("x-remote-")).cloned().collect();
        for name in front_proxy.into_iter().chain([header::HOST, header::EXPECT]) {
            headers.remove(name);
        }
        let earlier = headers.get_all(FORWARDED_FOR).into_iter().flat_map(HeaderValue::to_str).map(str::to_owned);
        let chain = earlier.chain([self.peer.address.to_string()]).collect::<Vec<_>>().join(", ");
        headers.insert(FORWARDED_FOR, chain.try_into().map_err(Status::bad_request)?);
        if let Some(protocol) = self.upgrade() {
            headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
            headers.insert(header::UPGRADE, protocol.clone());
        }
        Ok(request)
    }
}

impl Gateway {
    pub(super) async fn forward(
        &self,
        call: &Call<'_>,
        mut request: Request<Body>,
        exchange: &mut Exchange,
    ) -> Result<Response<Body>, Status> {
        let (lane, usage) = match call.info {
            _ if call.upgrade().is_some() => (Lane::Upgrade, Usage::Stream),
            Some(info) if info.is_long_running() => (Lane::Stream, Usage::Stream),
            Some(info) if info.is_collection_read() => (Lane::Call, Usage::List),
            _ => (Lane::Call, Usage::Call),
        };
        exchange.slot = None;
        exchange.slot = Some(call.tenant.open(usage)?);
        exchange.route = Route::Forwarded;
        if let Some(RequestInfo { attributes, .. }) = call.info.filter(|_| usage == Usage::Stream) {
            let selectors = ["fieldSelector", "labelSelector"].into_iter().filter(|_| attributes.verb == "watch");
            let selectors =
                selectors.filter_map(|key| Some((key, call.query.get(key).filter(|it| !it.is_empty())?.to_owned())));
            let lease =
                self.access.lease_right(&call.identity, attributes.clone(), selectors.collect(), &exchange.control);
            exchange.leases.push(lease);
        }
        request.headers_mut().insert(AUDIT_ID, exchange.audit_id());

        // An upload to a workload can go on for long before any response.
        let revoked = poll_fn(|context| {
            exchange.control.register(context.waker());
            call.info.filter(|_| exchange.control.is_stopped()).map_or(Poll::Pending, Poll::Ready)
        });
        let answer = tokio::select! {
            biased;
            answer = self.upstream.send_as(&call.identity, lane, request) => answer,
            info = revoked => return Err(call.forbidden(&info.attributes, "the grant was withdrawn")),
        };
        let mut response = answer.map_err(|error| {
            if error.sent && !call.parts.method.is_safe() {
                Status::outcome_unknown(format!("{error}; the request may have taken effect"))
            } else {
                error.into()
            }
        })?;
        self.check_not_about_proxy(call, &response)?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let (client, server) = (call.client_upgrade()?, hyper::upgrade::on(&mut response));
            exchange.tunnel = Some(Box::new(Tunnel::Splice { client, server, peer: call.peer.clone() }));
        } else {
            remove_hop_by_hop(response.headers_mut());
        }
        *response.version_mut() = call.parts.version;
        Ok(response)
    }

    /// Clients give up on a 401 or 403, so one that concerns the proxy's own account becomes a 503.
    fn check_not_about_proxy(&self, call: &Call<'_>, response: &Response<Body>) -> Result<(), Status> {
        // The server adds this header once it has accepted the proxy's credential and its impersonation.
        let accepted = response.headers().contains_key("x-kubernetes-pf-flowschema-uid");
        let from_workload = call.info.is_some_and(|info| info.attributes.reaches_workload());
        match response.status() {
            _ if accepted || from_workload => Ok(()),
            StatusCode::UNAUTHORIZED => Err(credential_refused()),
            StatusCode::FORBIDDEN if self.access.is_holding() => Err(Status::unavailable("the API server is starting")),
            _ => Ok(()),
        }
    }
}
