//! Makes `kubectl auth can-i list pods -A` agree with what the proxy serves. Tools such as k9s never list on a "no".

use http::{HeaderValue, Method, Response, StatusCode, header};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    courier::Courier,
    headers::upstream_request,
    mending::{read_answer, with_field},
};
use crate::{
    api::{Body, RequestInfo, Status, accepts_json, rebuilt_response},
    call::{Call, Holdings},
    read::{Prospect, Reader},
    upstream::JSON,
};

/// What the proxy reads of the server's reply.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Review {
    spec: Spec,
    pub status: Verdict,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    resource_attributes: Question,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Question {
    verb: String,
    group: String,
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Verdict {
    pub allowed: Option<bool>,
}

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
    let response = courier.send(call, request, holdings).await?;
    if response.status() != StatusCode::CREATED {
        return Ok(response);
    }
    let (headers, mut reply) = read_answer(call, response).await?;
    if let Ok(review) = serde_json::from_slice(&reply)
        && let Some(status) = own_verdict(reader, call, review).await?
        && let Some(mended) = with_field(&reply, "status", &status)
    {
        reply = call.tenant.budget.hold(format!("{mended}\n"));
    }
    Ok(rebuilt_response(StatusCode::CREATED, headers, reply))
}

/// Differs from the server's only for a cluster-wide list or watch, and for a get within a view.
async fn own_verdict(reader: &Reader, call: &Call<'_>, review: Review) -> Result<Option<Value>, Status> {
    let Question { verb, group, resource, subresource, namespace, name } = &review.spec.resource_attributes;
    let Some(verb) = ["get", "list", "watch"].into_iter().find(|known| known == verb) else { return Ok(None) };
    let (in_namespace, server_allows) = (!namespace.is_empty(), review.status.allowed == Some(true));
    let is_overlong = [name, group, resource].iter().any(|text| text.len() > RequestInfo::MAX_NAME_BYTES);
    if !subresource.is_empty() || (in_namespace && server_allows) || is_overlong {
        return Ok(None);
    }
    if verb == "get" && (server_allows || !reader.names_views(call, group, resource)) {
        return Ok(None);
    }
    let Ok(kind) = reader.resolve(call, group, resource).await else { return Ok(None) };
    // kubectl sends its current namespace even for a cluster-scoped type.
    if in_namespace && kind.namespaced {
        return Ok(None);
    }
    let filtered = json!({"allowed": true, "reason": "tenantmux: allowed, filtered to the objects that you may read"});
    if verb == "get" {
        return Ok(reader.would_get(call, &kind, name).await?.then_some(filtered));
    }
    Ok(match reader.prospect(call, &kind, verb, name).await? {
        Prospect::Merged => Some(filtered),
        Prospect::Empty | Prospect::Refused(_) if server_allows => {
            Some(json!({"allowed": false, "reason": "tenantmux: your view is narrowed"}))
        }
        _ => None,
    })
}
