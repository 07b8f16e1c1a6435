//! An object as a list item, a Table row or the object of a watch event.

use serde_json::Value;

use crate::{
    api::{Form, IncludeObject, MetaVersion},
    feed::{kind::type_prefix, object::Object},
};

pub(super) struct Parts<'a> {
    pub json: &'a [u8],
    pub metadata: &'a [u8],
    pub row: &'a str,
}

impl<'a> Parts<'a> {
    pub fn of(object: &'a Object) -> Self {
        Self { json: object.bytes(), metadata: object.metadata_bytes(), row: &object.row }
    }

    /// Gives `put` the pieces of its JSON, in order.
    pub fn write(&self, form: Form, put: &mut impl FnMut(&[u8])) {
        match form {
            Form::Object => put(self.json),
            Form::Metadata(version) => {
                let kind = br#"{"kind":"PartialObjectMetadata","apiVersion":""#;
                [kind, version.api_version().as_bytes(), br#"","metadata":"#, self.metadata, b"}"]
                    .into_iter()
                    .for_each(put);
            }
            Form::Table(version, include) => {
                [b"{", self.row.as_bytes(), br#","object":"#].into_iter().for_each(&mut *put);
                match include {
                    IncludeObject::None => put(b"null"),
                    IncludeObject::Metadata => self.write(Form::Metadata(version), put),
                    IncludeObject::Object => put(self.json),
                }
                put(b"}");
            }
        }
    }

    pub fn length(&self, form: Form) -> usize {
        let mut length = 0;
        self.write(form, &mut |piece| length += piece.len());
        length
    }
}

pub(super) fn table_head(version: MetaVersion, metadata: &Value, columns: Option<&str>) -> String {
    let (prefix, columns) = (type_prefix("Table", version.api_version()), columns.unwrap_or("null"));
    format!(r#"{prefix}"metadata":{metadata},"columnDefinitions":{columns},"rows":["#)
}
