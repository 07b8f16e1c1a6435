//! Reading a watch stream, and telling how it ended.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;

use crate::{PATIENCE, PROTOBUF, protobuf};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// `ADDED`, `MODIFIED`, `DELETED`, `BOOKMARK` or `ERROR`.
    pub kind: String,
    pub object: Value,
}

impl Event {
    pub fn name(&self) -> &str {
        self.metadata("name")
    }

    pub fn namespace(&self) -> &str {
        self.metadata("namespace")
    }

    pub fn resource_version(&self) -> &str {
        self.metadata("resourceVersion")
    }

    /// The Status code of an `ERROR` event.
    pub fn error_code(&self) -> Option<u64> {
        self.object["code"].as_u64().filter(|_| self.kind == "ERROR")
    }

    fn metadata(&self, field: &str) -> &str {
        self.object["metadata"][field].as_str().unwrap_or_default()
    }
}

/// What a watch did next.
#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    Event(Event),
    /// The server ended the response properly, between events.
    Eof,
    /// The stream was reset, the connection broke, or the response ended inside an event.
    Cut(String),
    /// Nothing came in time. The watch is still open.
    Silent,
}

/// An open watch. The body is read only on demand, so a watch that is left alone is a slow reader.
#[derive(Debug)]
pub struct Watch {
    pub headers: HeaderMap,
    body: Incoming,
    unread: BytesMut,
    is_protobuf: bool,
}

impl Watch {
    pub fn new(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let is_protobuf =
            head.headers.get("content-type").is_some_and(|it| it.as_bytes().starts_with(PROTOBUF.as_bytes()));
        Self { headers: head.headers, body, unread: BytesMut::new(), is_protobuf }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The next event unparsed, or `None` at a clean end. An error is a cut. Has no time limit, and is cancel-safe.
    pub async fn line(&mut self) -> Result<Option<Bytes>> {
        let mut searched = 0;
        loop {
            let length = if self.is_protobuf {
                self.unread.first_chunk().map(|prefix| 4 + u32::from_be_bytes(*prefix) as usize)
            } else {
                memchr::memchr(b'\n', &self.unread[searched..]).map(|end| searched + end + 1)
            };
            if let Some(length) = length.filter(|length| *length <= self.unread.len()) {
                return Ok(Some(self.unread.split_to(length).freeze()));
            }
            searched = self.unread.len();
            match self.body.frame().await.transpose()? {
                Some(frame) => self.unread.extend_from_slice(&frame.into_data().unwrap_or_default()),
                None if self.unread.is_empty() => return Ok(None),
                None => bail!("the response ended inside an event"),
            }
        }
    }

    /// Waits up to `limit` for whatever comes next. Fails only on a line that is not a watch event.
    pub async fn next(&mut self, limit: Duration) -> Result<Next> {
        let line = match tokio::time::timeout(limit, self.line()).await {
            Ok(Ok(Some(line))) => line,
            Ok(Ok(None)) => return Ok(Next::Eof),
            Ok(Err(error)) => return Ok(Next::Cut(format!("{error:#}"))),
            Err(_) => return Ok(Next::Silent),
        };
        let malformed = || format!("not a watch event: {}", String::from_utf8_lossy(&line));
        let event =
            if self.is_protobuf { protobuf::frame(&line) } else { serde_json::from_slice(&line).map_err(Into::into) };
        let mut event: Value = event.with_context(malformed)?;
        let kind = event["type"].as_str().with_context(malformed)?.to_owned();
        Ok(Next::Event(Event { kind, object: event["object"].take() }))
    }

    /// The next event of any kind. Fails if the watch ends or stays silent.
    pub async fn event(&mut self) -> Result<Event> {
        match self.next(PATIENCE).await? {
            Next::Event(event) => Ok(event),
            other => bail!("expected a watch event, got {other:?}"),
        }
    }

    /// The next event that is not a bookmark.
    pub async fn change(&mut self) -> Result<Event> {
        let skip_bookmarks = async {
            loop {
                let event = self.event().await?;
                if event.kind != "BOOKMARK" {
                    return Ok(event);
                }
            }
        };
        tokio::time::timeout(PATIENCE, skip_bookmarks).await.context("expected a change on the watch")?
    }

    /// Reads to the end. Returns the events and the ending: [`Next::Eof`] or [`Next::Cut`].
    pub async fn finish(mut self) -> Result<(Vec<Event>, Next)> {
        let deadline = std::time::Instant::now() + PATIENCE;
        let mut events = Vec::new();
        loop {
            match self.next(deadline.saturating_duration_since(std::time::Instant::now())).await? {
                Next::Event(event) => events.push(event),
                Next::Silent => bail!("the watch did not end; its last event was {:?}", events.last()),
                ending => return Ok((events, ending)),
            }
        }
    }
}
