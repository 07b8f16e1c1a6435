//! One page of a list, read an object at a time.

use http::{HeaderValue, Response, header};
use http_body_util::BodyExt;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{items::Items, protobuf_items::ProtobufItems, row::Row};
use crate::{
    api::{Body, Encoding},
    feed::{kind::ResourceType, legible::Legible, listing::Presentation, object::Object},
    upstream::{SendError, UpstreamError, parse},
};

pub struct PageReader<'a> {
    kind: &'a ResourceType,
    body: Body,
    cutter: Cutter,
    warnings: Vec<HeaderValue>,
}

enum Cutter {
    Json(Items),
    Protobuf(ProtobufItems),
}

/// What a page says beside its objects. Until it is read, they may be only a part of the page.
pub struct PageEnd {
    /// Aggregated APIs need not have numbers, or anything.
    pub revision: String,
    pub next: String,
    pub presentation: Presentation,
}

impl PageEnd {
    pub fn known_revision(&self) -> Result<u64, UpstreamError> {
        self.revision
            .parse()
            .map_err(|_| UpstreamError::unreadable("the API server sent a list without a resource version"))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Outline<'a> {
    #[serde(default)]
    api_version: String,
    #[serde(default)]
    metadata: ListMetadata,
    #[serde(borrow)]
    column_definitions: Option<&'a RawValue>,
    items: Option<Vec<IgnoredAny>>,
    rows: Option<Vec<IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListMetadata {
    resource_version: String,
    r#continue: String,
}

impl<'a> PageReader<'a> {
    /// Reads whichever encoding the response has.
    pub fn new(kind: &'a ResourceType, response: Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        // Copied, as a header value keeps the connection's read buffer alive.
        let warnings =
            head.headers.get_all(header::WARNING).iter().flat_map(|it| HeaderValue::from_bytes(it.as_bytes()));
        let cutter = match Encoding::of(&head.headers) {
            Encoding::Json => Cutter::Json(Items::default()),
            Encoding::Protobuf => Cutter::Protobuf(ProtobufItems::default()),
        };
        Self { kind, body, cutter, warnings: warnings.collect() }
    }

    /// For objects that are passed on, and so must be in the encoding of `kind`.
    pub fn of_objects(kind: &'a ResourceType, response: Response<Body>) -> Result<Self, UpstreamError> {
        if Encoding::of(response.headers()) != kind.encoding {
            return Err(UpstreamError::unreadable(format!(
                "the API server did not answer in {}",
                kind.encoding.name()
            )));
        }
        Ok(Self::new(kind, response))
    }

    /// The next object. The inner error is that of one object, and others may follow it.
    pub async fn next(&mut self) -> Result<Option<Result<Object, UpstreamError>>, UpstreamError> {
        loop {
            let object = match &mut self.cutter {
                Cutter::Json(items) => items.pop().map(|item| parse_item(self.kind, &item, items.are_rows())),
                Cutter::Protobuf(items) => items.pop()?.map(|item| Object::parse_protobuf(self.kind, &item)),
            };
            if object.is_some() {
                return Ok(object);
            }
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            let chunk = frame.map_err(SendError::unanswered)?.into_data().unwrap_or_default();
            match &mut self.cutter {
                Cutter::Json(items) => items.push(&chunk)?,
                Cutter::Protobuf(items) => items.push(&chunk),
            }
        }
    }

    pub fn held_bytes(&self) -> usize {
        match &self.cutter {
            Cutter::Json(items) => items.held_bytes(),
            Cutter::Protobuf(items) => items.held_bytes(),
        }
    }

    /// Skips any objects that are left.
    pub async fn finish(mut self) -> Result<PageEnd, UpstreamError> {
        while self.next().await?.is_some() {}
        let outline: Outline<'_> = match &self.cutter {
            Cutter::Json(items) => parse(items.outline())?,
            Cutter::Protobuf(items) => {
                let ((revision, next), warnings) = (items.finish()?, self.warnings);
                return Ok(PageEnd { revision, next, presentation: Presentation { columns: None, warnings } });
            }
        };
        if outline.api_version.is_empty() || outline.items.iter().chain(&outline.rows).any(|left| !left.is_empty()) {
            return Err(UpstreamError::unreadable("the API server sent something other than a list of objects"));
        }
        let is_table = outline.api_version == "meta.k8s.io/v1";
        let columns = is_table.then(|| outline.column_definitions.map_or("[]", RawValue::get).into());
        Ok(PageEnd {
            revision: outline.metadata.resource_version,
            next: outline.metadata.r#continue,
            presentation: Presentation { columns, warnings: self.warnings },
        })
    }
}

fn parse_item(kind: &ResourceType, item: &[u8], is_row: bool) -> Result<Object, UpstreamError> {
    if !is_row {
        return Object::parse(kind, item, Box::default());
    }
    let item = Legible::new(item);
    parse::<Row<'_>>(item.text().as_bytes())?.to_object(kind, &item)
}
