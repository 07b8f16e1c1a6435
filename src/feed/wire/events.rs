//! The lines of a watch.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{MAX_OBJECT_BYTES, row::Row};
use crate::{
    feed::{event::Change, kind::ResourceType, legible::Legible, object::Object},
    upstream::{UpstreamError, parse},
};

pub enum UpstreamEvent {
    Change(Change, Arc<Object>),
    Bookmark(u64),
}

#[derive(Deserialize)]
struct Envelope<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Table<'a> {
    #[serde(borrow)]
    column_definitions: Option<&'a RawValue>,
    #[serde(borrow)]
    rows: Option<Vec<Row<'a>>>,
}

/// An ERROR event is the error.
pub fn parse_event(kind: &ResourceType, as_table: bool, line: &[u8]) -> Result<UpstreamEvent, UpstreamError> {
    let line = Legible::new(line);
    let Envelope { r#type, object } = parse(line.text().as_bytes())?;
    let change = match r#type {
        "ADDED" => Some(Change::Added),
        "MODIFIED" => Some(Change::Modified),
        "DELETED" => Some(Change::Deleted),
        "BOOKMARK" => None,
        _ => {
            let status = object.get().as_bytes();
            return Err(UpstreamError::refused(StatusCode::INTERNAL_SERVER_ERROR, &HeaderMap::new(), status));
        }
    };
    let object = if as_table {
        match parse::<Table<'_>>(object.get().as_bytes())?.rows.as_deref() {
            Some([row]) => row.to_object(kind, &line)?,
            _ => return Err(UpstreamError::unreadable("the API server sent a Table event without exactly one row")),
        }
    } else {
        Object::parse(kind, line.original(object), Box::default())?
    };
    if object.revision == 0 && kind.uncacheable.is_none() {
        return Err(UpstreamError::unreadable("the API server sent an event without a resource version"));
    }
    Ok(match change {
        Some(change) => UpstreamEvent::Change(change, Arc::new(object)),
        None => UpstreamEvent::Bookmark(object.revision),
    })
}

/// The `columnDefinitions` that the first event of a Table watch has.
pub fn columns_of(line: &[u8]) -> Option<Box<str>> {
    let line = Legible::new(line);
    let Envelope { object, .. } = serde_json::from_str(line.text()).ok()?;
    Some(serde_json::from_str::<Table<'_>>(object.get()).ok()?.column_definitions?.get().into())
}

/// Cuts a stream into lines, wherever its chunks end. A last line without its newline is never returned.
#[derive(Default)]
pub struct Lines {
    buffer: BytesMut,
    searched: usize,
}

impl Lines {
    pub fn push(&mut self, chunk: &[u8]) -> Result<(), UpstreamError> {
        if self.searched > MAX_OBJECT_BYTES {
            return Err(UpstreamError::unreadable("the API server sent an event without an end"));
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
