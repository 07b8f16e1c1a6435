//! A row of a Table.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    feed::{kind::ResourceType, legible::Legible, object::Object},
    upstream::UpstreamError,
};

#[derive(Deserialize)]
pub(super) struct Row<'a> {
    #[serde(borrow)]
    cells: &'a RawValue,
    #[serde(borrow)]
    conditions: Option<&'a RawValue>,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Row<'_> {
    /// `source` is what the row was parsed from.
    pub fn to_object(&self, kind: &ResourceType, source: &Legible<'_>) -> Result<Object, UpstreamError> {
        let conditions = self.conditions.map(|it| format!(",\"conditions\":{it}")).unwrap_or_default();
        Object::parse(kind, source.original(self.object), format!("\"cells\":{}{conditions}", self.cells).into())
    }
}
