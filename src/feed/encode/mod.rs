//! Writing objects in the form that a client asked for.

mod list;
mod watch;

pub use list::ListEncoder;
use serde_json::{Value, json};
pub use watch::WatchEncoder;

use super::{Object, kind::type_prefix};
use crate::api::{Form, IncludeObject, MetaVersion};

fn put(out: &mut Vec<u8>, parts: &[&[u8]]) {
    for part in parts {
        out.extend_from_slice(part);
    }
}

fn put_metadata(out: &mut Vec<u8>, version: MetaVersion, metadata: &[u8]) {
    let kind = br#"{"kind":"PartialObjectMetadata","apiVersion":""#;
    put(out, &[kind, version.api_version().as_bytes(), br#"","metadata":"#, metadata, b"}"]);
}

/// An object as a list item, a Table row or the object of a watch event.
struct Parts<'a> {
    json: &'a [u8],
    metadata: &'a [u8],
    row: &'a str,
}

impl<'a> Parts<'a> {
    fn of(object: &'a Object) -> Self {
        Self { json: object.json(), metadata: object.metadata_json(), row: &object.row }
    }

    fn write(&self, out: &mut Vec<u8>, form: Form) {
        match form {
            Form::Object => put(out, &[self.json]),
            Form::Metadata(version) => put_metadata(out, version, self.metadata),
            Form::Table(version, include) => {
                put(out, &[b"{", self.row.as_bytes(), br#","object":"#]);
                match include {
                    IncludeObject::None => put(out, &[b"null"]),
                    IncludeObject::Metadata => put_metadata(out, version, self.metadata),
                    IncludeObject::Object => put(out, &[self.json]),
                }
                out.push(b'}');
            }
        }
    }

    /// Only the first event of a Table watch has `columns`.
    fn write_event(&self, out: &mut Vec<u8>, event_type: &str, form: Form, revision: u64, columns: Option<&str>) {
        put(out, &[br#"{"type":""#, event_type.as_bytes(), br#"","object":"#]);
        if let Form::Table(version, _) = form {
            let metadata = json!({"resourceVersion": revision.to_string()});
            put(out, &[table_head(version, &metadata, columns).as_bytes()]);
            self.write(out, form);
            put(out, &[b"]}"]);
        } else {
            self.write(out, form);
        }
        put(out, &[b"}\n"]);
    }
}

fn table_head(version: MetaVersion, metadata: &Value, columns: Option<&str>) -> String {
    let (prefix, columns) = (type_prefix("Table", version.api_version()), columns.unwrap_or("null"));
    format!(r#"{prefix}"metadata":{metadata},"columnDefinitions":{columns},"rows":["#)
}
