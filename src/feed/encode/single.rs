//! One object, as the answer to a get.

use serde_json::json;

use super::{
    parts::{Parts, table_head},
    protobuf::{event_head, message},
};
use crate::{
    api::{
        Encoding, Form,
        protobuf::{self, ENVELOPE_TAIL, ENVELOPED},
    },
    feed::{Object, Presentation, ResourceType},
};

pub fn encode_object(kind: &ResourceType, form: Form, object: &Object, presentation: &Presentation) -> Vec<u8> {
    if kind.encoding == Encoding::Protobuf {
        let mut out = event_head(kind, form);
        protobuf::put(&mut out, ENVELOPED, message(object, form));
        out.extend_from_slice(ENVELOPE_TAIL);
        return out;
    }
    let (form, head, tail) = match (form, presentation.columns.as_deref()) {
        (Form::Table(version, _), columns @ Some(_)) => {
            let revision = (object.revision != 0).then(|| json!({"resourceVersion": object.revision.to_string()}));
            (form, table_head(version, &revision.unwrap_or(json!({})), columns), "]}\n")
        }
        // An aggregated API need not have Tables.
        (Form::Table(..), None) => (Form::Object, String::new(), "\n"),
        _ => (form, String::new(), "\n"),
    };
    let mut out = head.into_bytes();
    Parts::of(object).write(form, &mut |piece| out.extend_from_slice(piece));
    out.extend_from_slice(tail.as_bytes());
    out
}
