//! What is taken out of a request and a response on their way through, and what is put in.

use http::{HeaderMap, HeaderName, HeaderValue, Request, header};

use crate::{
    api::{Body, Status, header_items},
    authn::without_token,
    call::{AUDIT_ID, Call},
    upstream::Payer,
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

pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named: Vec<_> = header_items(headers, header::CONNECTION).flat_map(HeaderName::from_bytes).collect();
    for name in named.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

/// The request as it goes upstream, but for its credential and identity, which `Upstream::send_as` sets last.
pub(super) fn upstream_request(call: &Call<'_>, body: Body) -> Result<Request<Body>, Status> {
    let request = Request::builder().method(&call.parts.method).uri(call.target);
    let mut request = request.extension(Payer(call.tenant.budget.clone())).body(body).map_err(Status::bad_request)?;
    let headers = request.headers_mut();
    headers.clone_from(&call.parts.headers);
    remove_hop_by_hop(headers);
    without_token(headers);
    // A server that trusts the proxy's certificate as a front proxy's would take X-Remote-* for an identity.
    let front_proxy: Vec<_> = headers.keys().filter(|name| name.as_str().starts_with("x-remote-")).cloned().collect();
    for name in front_proxy.into_iter().chain([header::HOST, header::EXPECT]) {
        headers.remove(name);
    }
    let earlier = headers.get_all(FORWARDED_FOR).into_iter().flat_map(HeaderValue::to_str).map(str::to_owned);
    let chain = earlier.chain([call.peer.address.to_string()]).collect::<Vec<_>>().join(", ");
    headers.insert(FORWARDED_FOR, chain.try_into().map_err(Status::bad_request)?);
    if let Some(protocol) = call.upgrade() {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, protocol.clone());
    }
    headers.insert(AUDIT_ID, call.audit_id.clone());
    Ok(request)
}
