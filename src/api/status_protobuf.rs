//! A `Status` between its JSON and its protobuf.

use serde_json::{Value, json};

use super::protobuf::{self, Malformed};

enum Member {
    Text,
    Integer,
    Message(Schema),
    Messages(Schema),
}

/// Each member's number and name, in the order in which the server writes them.
type Schema = &'static [(u32, &'static str, Member)];

const LIST_METADATA: Schema =
    &[(1, "selfLink", Member::Text), (2, "resourceVersion", Member::Text), (3, "continue", Member::Text)];
const CAUSE: Schema = &[(1, "reason", Member::Text), (2, "message", Member::Text), (3, "field", Member::Text)];
const DETAILS: Schema = &[
    (1, "name", Member::Text),
    (2, "group", Member::Text),
    (3, "kind", Member::Text),
    (4, "causes", Member::Messages(CAUSE)),
    (5, "retryAfterSeconds", Member::Integer),
    (6, "uid", Member::Text),
];
const STATUS: Schema = &[
    (1, "metadata", Member::Message(LIST_METADATA)),
    (2, "status", Member::Text),
    (3, "message", Member::Text),
    (4, "reason", Member::Text),
    (5, "details", Member::Message(DETAILS)),
    (6, "code", Member::Integer),
];

/// The frame that ends a watch with this error.
pub(super) fn to_frame(status: &Value) -> Vec<u8> {
    let mut frame = Vec::new();
    protobuf::put_frame(&mut frame, "ERROR", &protobuf::envelope_head("v1", "Status"), &write(status, STATUS));
    frame
}

/// An envelope of any other kind is an error, so that no object is ever quoted as a message.
pub(super) fn to_json(envelope: &[u8]) -> Result<Value, Malformed> {
    let kind = protobuf::content(protobuf::content(envelope.strip_prefix(protobuf::MAGIC).ok_or(Malformed)?, 1)?, 2)?;
    if kind == b"Status" { read(protobuf::open_envelope(envelope)?, STATUS) } else { Err(Malformed) }
}

fn write(json: &Value, schema: Schema) -> Vec<u8> {
    let mut out = Vec::new();
    for (number, name, member) in schema {
        let value = &json[name];
        match member {
            Member::Text => protobuf::put(&mut out, *number, value.as_str().unwrap_or_default().as_bytes()),
            Member::Integer => protobuf::put_integer(&mut out, *number, value.as_u64().unwrap_or_default()),
            Member::Message(_) if value.is_null() => {}
            Member::Message(schema) => protobuf::put(&mut out, *number, &write(value, schema)),
            Member::Messages(schema) => {
                for element in value.as_array().into_iter().flatten() {
                    protobuf::put(&mut out, *number, &write(element, schema));
                }
            }
        }
    }
    out
}

/// Leaves out what is empty, as the server's JSON does.
fn read(message: &[u8], schema: Schema) -> Result<Value, Malformed> {
    let mut json = json!({});
    for field in protobuf::fields(message) {
        let field = field?;
        let Some((_, name, member)) = schema.iter().find(|(number, ..)| *number == field.number) else { continue };
        match (member, field.integer) {
            (Member::Text, _) if !field.content.is_empty() => json[name] = protobuf::text(field.content).into(),
            (Member::Integer, Some(value @ 1..)) => json[name] = value.into(),
            (Member::Text | Member::Integer, _) => {}
            (Member::Message(schema), _) => json[name] = read(field.content, schema)?,
            (Member::Messages(schema), _) => match &mut json[name] {
                Value::Array(elements) => elements.push(read(field.content, schema)?),
                absent => *absent = json!([read(field.content, schema)?]),
            },
        }
    }
    Ok(json)
}
