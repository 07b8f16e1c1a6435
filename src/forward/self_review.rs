//! Makes `kubectl auth can-i list pods -A` agree with what the proxy serves. Tools such as k9s never list on a "no".

use http::{HeaderValue, Method, Response, StatusCode, header};
use serde_json::{Value, json};

use super::{courier::Courier, headers::upstream_request};
use crate::{
    api::{Body, RequestInfo, Status, accepts_json, rebuilt_response},
    call::{Call, Holdings, Why},
    read::{Prospect, Reader},
    upstream::{JSON, read_reply},
};

pub(super) fn applies(call: &Call<'_>, info: &RequestInfo) -> bool {
    call.parts.method == Method::POST
        && info.attributes.kind.is("authorization.k8s.io", "selfsubjectaccessreviews")
        && accepts_json(&call.parts.headers)
}

/// The server's reply repeats the question, so asking for JSON spares reading a protobuf request.
pub(super) async fn review(
    courier: &Courier,
    reader: &Reader,
    call: &Call<'_>,
    body: Body,
    holdings: &mut Holdings,
) -> Result<Response<Body>, Status> {
    let mut request = upstream_request(call, body)?;
    request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static(JSON));
    request.headers_mut().remove(header::ACCEPT_ENCODING);
    let response = courier.send(call, request, Why::NotARead, holdings).await?;
    if response.status() != StatusCode::CREATED {
        return Ok(response);
    }
    let (headers, mut reply) = read_reply(response).await?;
    if let Ok(mut review) = serde_json::from_slice::<Value>(&reply)
        && let Some(status) = own_verdict(reader, call, &review).await?
    {
        review["status"] = status;
        reply = format!("{review}\n").into();
    }
    Ok(rebuilt_response(StatusCode::CREATED, headers, reply))
}

/// Differs from the server's only for a cluster-wide list or watch, and for a get within a view.
async fn own_verdict(reader: &Reader, call: &Call<'_>, review: &Value) -> Result<Option<Value>, Status> {
    let text = |key: &str| review["spec"]["resourceAttributes"][key].as_str().unwrap_or_default();
    let Some(verb) = ["get", "list", "watch"].into_iter().find(|verb| *verb == text("verb")) else { return Ok(None) };
    let (in_namespace, server_allows) = (!text("namespace").is_empty(), review["status"]["allowed"] == true);
    let is_overlong = ["name", "group", "resource"].iter().any(|key| text(key).len() > RequestInfo::MAX_NAME_BYTES);
    if !text("subresource").is_empty() || (in_namespace && server_allows) || is_overlong {
        return Ok(None);
    }
    if verb == "get" && (server_allows || !reader.names_views(call, text("group"), text("resource"))) {
        return Ok(None);
    }
    let Ok(kind) = reader.resolve(call, text("group"), text("resource")).await else { return Ok(None) };
    // kubectl sends its current namespace even for a cluster-scoped type.
    if in_namespace && kind.namespaced {
        return Ok(None);
    }
    let filtered = json!({"allowed": true, "reason": "tenantmux: allowed, filtered to the objects that you may read"});
    if verb == "get" {
        return Ok(reader.would_get(call, &kind, text("name")).await?.then_some(filtered));
    }
    Ok(match reader.prospect(call, &kind, verb, text("name")).await? {
        Prospect::Merged => Some(filtered),
        Prospect::Empty | Prospect::Refused(_) if server_allows => {
            Some(json!({"allowed": false, "reason": "tenantmux: your view is narrowed"}))
        }
        _ => None,
    })
}
