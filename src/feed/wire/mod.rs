//! Reading the API server's lists and watch streams, plain or as Tables.

mod events;
mod items;
mod page;
mod row;

pub(super) use events::{Lines, UpstreamEvent, columns_of, parse_event};
#[cfg(any(test, fuzzing))]
pub(super) use items::Items;
pub(super) use page::{PageEnd, PageReader};

/// With `includeObject=Object`, one watch of these serves plain, metadata-only and Table watchers.
pub(super) const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";
pub(super) const TABLE_OR_JSON: &str = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";
pub(super) const PAGE_SIZE: usize = 500;
/// Far above what etcd stores, so only a broken stream gets here.
const MAX_OBJECT_BYTES: usize = 64 << 20;
