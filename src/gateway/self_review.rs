//! Makes `kubectl auth can-i list pods -A` agree with what the proxy serves. Tools such as k9s never list on a "no".

use http::{HeaderValue, Method, Response, StatusCode, header};
use serde_json::{Value, json};

use super::{Call, Gateway, exchange::Exchange};
use crate::{
    access::Question,
    api::{Body, RequestInfo, Status, accepts_json, rebuilt_response},
    upstream::{JSON, read_reply},
};

pub(super) fn applies(call: &Call<'_>, info: &RequestInfo) -> bool {
    call.parts.method == Method::POST
        && info.attributes.kind.is("authorization.k8s.io", "selfsubjectaccessreviews")
        && accepts_json(&call.parts.headers)
}

impl Gateway {
    /// The server's reply repeats the question, so asking for JSON spares reading a protobuf request.
    pub(super) async fn review_self(
        &self,
        call: &Call<'_>,
        body: Body,
        exchange: &mut Exchange,
    ) -> Result<Response<Body>, Status> {
        let mut request = call.forwarded(body)?;
        request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static(JSON));
        request.headers_mut().remove(header::ACCEPT_ENCODING);
        let response = self.forward(call, request, exchange).await?;
        if response.status() != StatusCode::CREATED {
            return Ok(response);
        }
        let (headers, mut reply) = read_reply(response).await?;
        if let Ok(mut review) = serde_json::from_slice::<Value>(&reply)
            && let Some(status) = call.tenant.on_proxys_account(self.own_verdict(call, &review)).await?
        {
            review["status"] = status;
            reply = format!("{review}\n").into();
        }
        Ok(rebuilt_response(StatusCode::CREATED, headers, reply))
    }

    /// Differs from the server's only for a cluster-wide list or watch.
    async fn own_verdict(&self, call: &Call<'_>, review: &Value) -> Result<Option<Value>, Status> {
        let text = |key: &str| review["spec"]["resourceAttributes"][key].as_str().unwrap_or_default();
        let (verb, in_namespace) = (text("verb"), !text("namespace").is_empty());
        let server_allows = review["status"]["allowed"] == true;
        if !matches!(verb, "list" | "watch") || !text("subresource").is_empty() || (in_namespace && server_allows) {
            return Ok(None);
        }
        if ["name", "group", "resource"].iter().any(|key| text(key).len() > RequestInfo::MAX_NAME_BYTES) {
            return Ok(None);
        }
        let Ok(kind) = self.feeds.resolve(text("group"), text("resource")).await else { return Ok(None) };
        // kubectl sends its current namespace even for a cluster-scoped type.
        if in_namespace && kind.namespaced {
            return Ok(None);
        }
        let unmergeable =
            verb == "watch" && self.feeds.obstacle(&kind).is_some_and(|obstacle| obstacle.lasting().is_ok());
        let view = self.access.explain(&Question::new(call.identity.clone(), kind, text("name"), None)).await?;
        let served = !unmergeable && !if verb == "watch" { &view.watch } else { &view.list }.is_empty();
        Ok(match served {
            _ if server_allows && !view.is_narrowed() => None,
            true => Some(
                json!({"allowed": true, "reason": "tenantmux: allowed, filtered to the objects that you may read"}),
            ),
            false if server_allows => Some(json!({"allowed": false, "reason": "tenantmux: your view is narrowed"})),
            false => None,
        })
    }
}
