//! Requests that the API server answers: plain calls, streams and tunnels, and two kinds whose answer may be mended.

mod courier;
mod dry_run;
mod headers;
mod manifest;
mod mending;
mod self_review;
mod tunnel;

use std::sync::Arc;

use http::Response;

pub use self::headers::remove_hop_by_hop;
use self::{courier::Courier, dry_run::DryRuns, headers::upstream_request};
use crate::{
    access::Access,
    api::{Body, Status, without_revision},
    call::{Call, Holdings, Why},
    read::Reader,
    upstream::Upstream,
};

pub struct Forwarder {
    courier: Courier,
    dry_runs: DryRuns,
    reader: Reader,
}

impl Forwarder {
    pub fn new(upstream: Upstream, access: Arc<Access>, reader: Reader) -> Self {
        let courier = Courier { upstream, access };
        Self { dry_runs: DryRuns::new(courier.clone()), courier, reader }
    }

    /// Takes a request's slot, and a stream's leases. To be called before `forward`.
    pub async fn admit(&self, call: &Call<'_>, why: Why, holdings: &mut Holdings) -> Result<(), Status> {
        self.courier.admit(call, why, holdings).await
    }

    pub async fn forward(
        &self,
        call: &Call<'_>,
        body: Body,
        holdings: &mut Holdings,
    ) -> Result<Response<Body>, Status> {
        match call.info {
            Some(info) if self_review::applies(call, info) => {
                Box::pin(self_review::review(&self.courier, &self.reader, call, body, holdings)).await
            }
            Some(info) if dry_run::applies(call, info) => Box::pin(self.dry_runs.run(call, info, body, holdings)).await,
            _ => {
                let mut request = upstream_request(call, body)?;
                if holdings.needs_current_state {
                    *request.uri_mut() = without_revision(call.target).parse().map_err(Status::bad_request)?;
                }
                self.courier.send(call, request, holdings).await
            }
        }
    }

    pub fn forget_expired(&self) {
        self.dry_runs.forget_expired();
    }
}
