//! Reading and changing JSON that a tenant has shaped. It is never parsed into a tree, which can be 80 times its size.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{HeaderMap, Response};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    api::{Body, Status},
    call::Call,
    stream::Charge,
    upstream::{SendError, UpstreamError},
};

/// Reads an answer whole. The tenant pays for it until its last clone is dropped.
pub(super) async fn read_answer(call: &Call<'_>, response: Response<Body>) -> Result<(HeaderMap, Bytes), Status> {
    let ((head, body), budget) = (response.into_parts(), &call.tenant.budget);
    let broken = |error| UpstreamError::from(SendError::unanswered(error)).into();
    let whole = Charge::new(budget.clone()).read(body, broken).await?;
    Ok((head.headers, budget.hold(whole)))
}

/// A JSON object with one field set, and the values of the others byte for byte.
pub(super) fn with_field(object: &[u8], key: &str, value: &impl Serialize) -> Option<Box<RawValue>> {
    let value = to_raw_value(value).ok()?;
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(object).ok()?;
    fields.insert(key.to_owned(), &value);
    to_raw_value(&fields).ok()
}
