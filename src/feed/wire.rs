//! Reading the API server's lists and watch streams, plain or as Tables.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{event::Change, kind::ResourceType, listing::Presentation, object::Object};
use crate::upstream::{Lane, Upstream, UpstreamError, parse, read_reply};

/// With `includeObject=Object`, one watch of these serves plain, metadata-only and Table watchers.
pub(super) const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";
pub(super) const TABLE_OR_JSON: &str = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";
pub(super) const PAGE_SIZE: usize = 500;
/// Far above what etcd stores, so only a broken stream gets here.
const MAX_EVENT_BYTES: usize = 64 << 20;

pub(super) struct UpstreamPage {
    /// Aggregated APIs need not have numbers, or anything.
    pub revision: Option<u64>,
    pub next: String,
    pub objects: Vec<Object>,
    pub presentation: Presentation,
}

impl UpstreamPage {
    pub(super) fn known_revision(&self) -> Result<u64, UpstreamError> {
        self.revision.ok_or_else(|| UpstreamError::unavailable("the API server sent a list without a resource version"))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct List<'a> {
    #[serde(default)]
    api_version: String,
    #[serde(default)]
    metadata: ListMetadata,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
    #[serde(borrow)]
    column_definitions: Option<&'a RawValue>,
    #[serde(borrow)]
    rows: Option<Vec<Row<'a>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListMetadata {
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct Row<'a> {
    #[serde(borrow)]
    cells: &'a RawValue,
    #[serde(borrow)]
    conditions: Option<&'a RawValue>,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Row<'_> {
    fn to_object(&self, kind: &ResourceType) -> Result<Object, UpstreamError> {
        let conditions = self.conditions.map(|it| format!(",\"conditions\":{it}")).unwrap_or_default();
        Object::parse(kind, self.object.get(), format!("\"cells\":{}{conditions}", self.cells).into())
    }
}

pub(super) async fn fetch_page(
    upstream: &Upstream,
    lane: Lane,
    kind: &ResourceType,
    target: &str,
    accept: &'static str,
) -> Result<UpstreamPage, UpstreamError> {
    let (headers, reply) = read_reply(upstream.open(None, lane, target, accept).await?).await?;
    parse_page(kind, &headers, &reply)
}

pub(super) fn parse_page(
    kind: &ResourceType,
    headers: &HeaderMap,
    reply: &[u8],
) -> Result<UpstreamPage, UpstreamError> {
    let list: List<'_> = parse(reply)?;
    if list.api_version.is_empty() {
        return Err(UpstreamError::unavailable("the API server sent something other than a list"));
    }
    let is_table = list.api_version == "meta.k8s.io/v1";
    let rows = list.rows.iter().flatten().map(|row| row.to_object(kind));
    let items = list.items.iter().flatten().map(|item| Object::parse(kind, item.get(), Box::default()));
    // Copied, as a header value keeps the connection's read buffer alive.
    let warnings = headers.get_all(header::WARNING).iter().flat_map(|value| HeaderValue::from_bytes(value.as_bytes()));
    Ok(UpstreamPage {
        revision: list.metadata.resource_version.parse().ok(),
        objects: rows.chain(items).collect::<Result<_, _>>()?,
        next: list.metadata.r#continue,
        presentation: Presentation {
            columns: is_table.then(|| list.column_definitions.map_or("[]", RawValue::get).into()),
            warnings: warnings.collect(),
        },
    })
}

pub(super) enum UpstreamEvent {
    Change(Change, Arc<Object>),
    Bookmark(u64),
}

/// An ERROR event is the error.
pub(super) fn parse_event(kind: &ResourceType, as_table: bool, line: &[u8]) -> Result<UpstreamEvent, UpstreamError> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let Envelope { r#type, object } = parse(line)?;
    let change = match r#type {
        "ADDED" => Some(Change::Added),
        "MODIFIED" => Some(Change::Modified),
        "DELETED" => Some(Change::Deleted),
        "BOOKMARK" => None,
        _ => return Err(UpstreamError::refused(StatusCode::INTERNAL_SERVER_ERROR, object.get().as_bytes())),
    };
    let object = if as_table {
        match parse::<List<'_>>(object.get().as_bytes())?.rows.as_deref() {
            Some([row]) => row.to_object(kind)?,
            _ => return Err(UpstreamError::unavailable("the API server sent a Table event without exactly one row")),
        }
    } else {
        Object::parse(kind, object.get(), Box::default())?
    };
    if object.revision == 0 {
        return Err(UpstreamError::unavailable("the API server sent an event without a resource version"));
    }
    Ok(match change {
        Some(change) => UpstreamEvent::Change(change, Arc::new(object)),
        None => UpstreamEvent::Bookmark(object.revision),
    })
}

/// Cuts a stream into lines, wherever its chunks end. A last line without its newline is never returned.
#[derive(Default)]
pub struct Lines {
    buffer: BytesMut,
    searched: usize,
}

impl Lines {
    pub fn push(&mut self, chunk: &[u8]) -> Result<(), UpstreamError> {
        if self.searched > MAX_EVENT_BYTES {
            return Err(UpstreamError::unavailable("the API server sent an event without an end"));
        }
        self.buffer.extend_from_slice(chunk);
        Ok(())
    }

    pub fn is_in_mid_line(&self) -> bool {
        !self.buffer.is_empty()
    }

    pub fn pop(&mut self) -> Option<Bytes> {
        let Some(end) = memchr::memchr(b'\n', &self.buffer[self.searched..]) else {
            self.searched = self.buffer.len();
            return None;
        };
        let line = self.buffer.split_to(self.searched + end + 1);
        self.searched = 0;
        Some(line.freeze())
    }
}
