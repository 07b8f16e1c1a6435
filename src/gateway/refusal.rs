//! Paying for a refusal, which holds no slot, and stays in the connection's queue until its client reads it.

use std::sync::Arc;

use http::{Response, header};

use crate::{
    api::{Body, Status, empty_body, full_body},
    listener::Peer,
    stream::Budget,
};

/// It is charged to the tenant if there is one that can spare it, and else to the connection.
///
/// If neither has room it gets no body. Flow control cannot hold back a head, so then nothing stays.
pub(super) async fn response(status: &Status, tenant: Option<Arc<Budget>>, peer: &Peer) -> Response<Body> {
    let (mut head, text) = status.to_response().into_parts();
    let held = match tenant.filter(|budget| budget.can_spare(text.len())) {
        Some(budget) => Some(budget.hold(text)),
        None => peer.hold(text).await,
    };
    if held.is_none() {
        head.headers.remove(header::CONTENT_TYPE);
    }
    Response::from_parts(head, held.map_or_else(empty_body, full_body))
}
