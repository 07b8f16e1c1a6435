//! The events of a watch: lines of JSON, or frames of protobuf.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{MAX_OBJECT_BYTES, row::Row};
use crate::{
    api::{Encoding, protobuf},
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
    let (change, object) = match kind.encoding {
        Encoding::Json => parse_line(kind, as_table, line)?,
        Encoding::Protobuf => {
            let (event_type, envelope) = protobuf::open_frame(line)?;
            // First, as what is not an envelope would be quoted as an error's text.
            let message = protobuf::open_envelope(envelope)?;
            (change_of(event_type, envelope)?, Object::parse_protobuf(kind, message)?)
        }
    };
    if object.revision == 0 && kind.uncacheable.is_none() {
        return Err(UpstreamError::unreadable("the API server sent an event without a resource version"));
    }
    Ok(match change {
        Some(change) => UpstreamEvent::Change(change, Arc::new(object)),
        None => UpstreamEvent::Bookmark(object.revision),
    })
}

/// `None` for a bookmark.
fn change_of(event_type: &[u8], object: &[u8]) -> Result<Option<Change>, UpstreamError> {
    match event_type {
        b"ADDED" => Ok(Some(Change::Added)),
        b"MODIFIED" => Ok(Some(Change::Modified)),
        b"DELETED" => Ok(Some(Change::Deleted)),
        b"BOOKMARK" => Ok(None),
        _ => Err(UpstreamError::refused(StatusCode::INTERNAL_SERVER_ERROR, &HeaderMap::new(), object)),
    }
}

fn parse_line(kind: &ResourceType, as_table: bool, line: &[u8]) -> Result<(Option<Change>, Object), UpstreamError> {
    let line = Legible::new(line);
    let Envelope { r#type, object } = parse(line.text().as_bytes())?;
    let change = change_of(r#type.as_bytes(), object.get().as_bytes())?;
    let object = if as_table {
        match parse::<Table<'_>>(object.get().as_bytes())?.rows.as_deref() {
            Some([row]) => row.to_object(kind, &line)?,
            _ => return Err(UpstreamError::unreadable("the API server sent a Table event without exactly one row")),
        }
    } else {
        Object::parse(kind, line.original(object), Box::default())?
    };
    Ok((change, object))
}

/// The `columnDefinitions` that the first event of a Table watch has.
pub fn columns_of(line: &[u8]) -> Option<Box<str>> {
    let line = Legible::new(line);
    let Envelope { object, .. } = serde_json::from_str(line.text()).ok()?;
    Some(serde_json::from_str::<Table<'_>>(object.get()).ok()?.column_definitions?.get().into())
}

/// Cuts a stream into lines or frames, wherever its chunks end. One that is not whole is never returned.
#[derive(Default)]
pub struct Lines {
    encoding: Encoding,
    buffer: BytesMut,
    searched: usize,
}

impl Lines {
    pub fn new(encoding: Encoding) -> Self {
        Self { encoding, ..Self::default() }
    }

    pub fn push(&mut self, chunk: &[u8]) -> Result<(), UpstreamError> {
        if self.searched > MAX_OBJECT_BYTES {
            return Err(UpstreamError::unreadable("the API server sent an event without an end"));
        }
        self.buffer.extend_from_slice(chunk);
        if self.next_frame_size().is_some_and(|size| size > MAX_OBJECT_BYTES) {
            return Err(protobuf::Malformed.into());
        }
        Ok(())
    }

    fn next_frame_size(&self) -> Option<usize> {
        protobuf::frame_size(&self.buffer).filter(|_| self.encoding == Encoding::Protobuf)
    }

    pub fn is_in_mid_line(&self) -> bool {
        !self.buffer.is_empty()
    }

    pub fn pop(&mut self) -> Option<Bytes> {
        if self.encoding == Encoding::Protobuf {
            let size = self.next_frame_size().filter(|size| *size <= self.buffer.len())?;
            return Some(self.buffer.split_to(size).freeze());
        }
        let Some(end) = memchr::memchr(b'\n', &self.buffer[self.searched..]) else {
            self.searched = self.buffer.len();
            return None;
        };
        let line = self.buffer.split_to(self.searched + end + 1);
        self.searched = 0;
        Some(line.freeze())
    }
}
