//! The route behind `tenantmux explain`.

use http::{Method, Response, StatusCode};
use serde_json::json;

use super::{
    Call, Gateway,
    exchange::{Exchange, Route},
    tenants::Usage,
};
use crate::{
    access::Question,
    api::{Body, Status, full_body, json_response},
};

pub const PATH: &str = "/tenantmux/v1/explain";

impl Gateway {
    pub(super) async fn explain(&self, call: &Call<'_>, exchange: &mut Exchange) -> Result<Response<Body>, Status> {
        if call.parts.method != Method::GET {
            return Err(Status::method_not_allowed(format!("{PATH} takes GET")));
        }
        exchange.slot = Some(call.tenant.open(Usage::Call)?);
        let resource =
            call.query.get("resource").ok_or_else(|| Status::bad_request("name a `resource`, and its `group`"))?;
        let kind = call
            .tenant
            .on_proxys_account(self.feeds.resolve(call.query.get("group").unwrap_or_default(), resource))
            .await?;
        let access = self.access.explain(&Question::new(call.identity.clone(), kind.clone(), "", None)).await?;
        // Whether the feed is running is left out, as that tells what other tenants do.
        let uncached = self.feeds.obstacle(&kind).and_then(|obstacle| obstacle.lasting().ok());
        let report = json!({
            "identity": call.identity,
            "tenant": call.tenant.name,
            "resource": kind.key.to_string(),
            "apiVersion": kind.key.api_version(),
            "namespaced": kind.namespaced,
            "cached": uncached.is_none(),
            "notCachedBecause": uncached,
            "access": access,
        });
        exchange.route = Route::Local;
        Ok(json_response(StatusCode::OK, full_body(format!("{report}\n"))))
    }
}
