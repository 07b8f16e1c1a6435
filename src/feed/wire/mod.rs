//! Reading the API server's lists and watch streams, in JSON, as Tables or in protobuf.

mod events;
mod items;
mod page;
mod protobuf_items;
mod row;

use super::kind::ResourceType;
use crate::api::Encoding;

pub(super) use events::{Lines, UpstreamEvent, columns_of, parse_event};
pub(super) use page::{PageEnd, PageReader};
#[cfg(any(test, fuzzing))]
pub(super) use {items::Items, protobuf_items::ProtobufItems};

/// With `includeObject=Object`, one watch of these serves plain, metadata-only and Table watchers.
pub(super) const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";
pub(super) const TABLE_OR_JSON: &str = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";
pub(super) const PAGE_SIZE: usize = 500;
/// Far above what etcd stores, so only a broken stream gets here.
const MAX_OBJECT_BYTES: usize = 64 << 20;

/// The `Accept` header for objects of `kind`, which are rows of a `table` if there is one. Protobuf has no Tables.
pub(super) fn accept(kind: &ResourceType, table: Option<&'static str>) -> &'static str {
    table.filter(|_| kind.encoding == Encoding::Json).unwrap_or(kind.encoding.media_type())
}
