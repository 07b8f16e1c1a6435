//! One page of a list, read an object at a time.

use http::{HeaderValue, Response, header};
use http_body_util::BodyExt;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use super::{items::Items, row::Row};
use crate::{
    api::Body,
    feed::{kind::ResourceType, legible::Legible, listing::Presentation, object::Object},
    upstream::{SendError, UpstreamError, parse},
};

pub struct PageReader<'a> {
    kind: &'a ResourceType,
    body: Body,
    items: Items,
    warnings: Vec<HeaderValue>,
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
    pub fn new(kind: &'a ResourceType, response: Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        // Copied, as a header value keeps the connection's read buffer alive.
        let warnings =
            head.headers.get_all(header::WARNING).iter().flat_map(|it| HeaderValue::from_bytes(it.as_bytes()));
        Self { kind, body, items: Items::default(), warnings: warnings.collect() }
    }

    /// The next object. The inner error is that of one object, and others may follow it.
    pub async fn next(&mut self) -> Result<Option<Result<Object, UpstreamError>>, UpstreamError> {
        loop {
            if let Some(item) = self.items.pop() {
                return Ok(Some(self.parse(&item)));
            }
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            self.items.push(frame.map_err(SendError::unanswered)?.data_ref().map_or(&[], |data| data))?;
        }
    }

    fn parse(&self, item: &[u8]) -> Result<Object, UpstreamError> {
        if !self.items.are_rows() {
            return Object::parse(self.kind, item, Box::default());
        }
        let item = Legible::new(item);
        parse::<Row<'_>>(item.text().as_bytes())?.to_object(self.kind, &item)
    }

    pub fn held_bytes(&self) -> usize {
        self.items.held_bytes()
    }

    /// Skips any objects that are left.
    pub async fn finish(mut self) -> Result<PageEnd, UpstreamError> {
        while self.next().await?.is_some() {}
        let outline: Outline<'_> = parse(self.items.outline())?;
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
