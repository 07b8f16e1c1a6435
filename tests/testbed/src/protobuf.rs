//! Protobuf answers in the shape of JSON ones: what all types have in common, and the bytes under `protobuf`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use prost::Message;
use serde_json::{Value, json};

pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = "1")]
    of: TypeMeta,
    #[prost(bytes, tag = "2")]
    raw: Vec<u8>,
}

#[derive(Message)]
struct TypeMeta {
    #[prost(string, tag = "1")]
    api_version: String,
    #[prost(string, tag = "2")]
    kind: String,
}

#[derive(Message)]
struct Object {
    #[prost(message, required, tag = "1")]
    metadata: ObjectMeta,
}

#[derive(Message)]
struct ObjectMeta {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(string, tag = "6")]
    resource_version: String,
    #[prost(btree_map = "string, string", tag = "12")]
    annotations: BTreeMap<String, String>,
}

#[derive(Message)]
struct List {
    #[prost(message, required, tag = "1")]
    metadata: ListMeta,
    #[prost(bytes, repeated, tag = "2")]
    items: Vec<Vec<u8>>,
}

#[derive(Message)]
struct ListMeta {
    #[prost(string, tag = "2")]
    resource_version: String,
    #[prost(string, tag = "3")]
    token: String,
    #[prost(int64, optional, tag = "4")]
    remaining: Option<i64>,
}

#[derive(Message)]
struct Status {
    #[prost(string, tag = "3")]
    message: String,
    #[prost(string, tag = "4")]
    reason: String,
    #[prost(int32, tag = "6")]
    code: i32,
}

#[derive(Message)]
struct Event {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(message, required, tag = "2")]
    object: Extension,
}

#[derive(Message)]
struct Extension {
    #[prost(bytes, tag = "1")]
    raw: Vec<u8>,
}

/// An object, a list or a Status.
pub(crate) fn envelope(bytes: &[u8]) -> Result<Value> {
    let Envelope { of, raw } = open(bytes)?;
    let mut value = if of.kind == "Status" {
        let Status { message, reason, code } = Status::decode(&*raw)?;
        json!({"message": message, "reason": reason, "code": code})
    } else if of.kind.ends_with("List") {
        let List { metadata: ListMeta { resource_version, token, remaining }, items } = List::decode(&*raw)?;
        let metadata = json!({"resourceVersion": resource_version, "continue": token, "remainingItemCount": remaining});
        json!({"metadata": metadata, "items": items.iter().map(|item| object(item)).collect::<Result<Value>>()?})
    } else {
        object(&raw)?
    };
    (value["apiVersion"], value["kind"]) = (of.api_version.into(), of.kind.into());
    Ok(value)
}

/// A watch's frame, with its length. All of it is under its object's `protobuf`.
pub(crate) fn frame(bytes: &[u8]) -> Result<Value> {
    let Event { kind, object } = Event::decode(&bytes[4..])?;
    let mut object = envelope(&object.raw)?;
    object["protobuf"] = bytes.escape_ascii().to_string().into();
    Ok(json!({"type": kind, "object": object}))
}

/// A frame's event type, and its object's namespace and resource version. It is cheap enough for a benchmark.
pub fn frame_outline(bytes: &[u8]) -> Result<[String; 3]> {
    let Event { kind, object } = Event::decode(&bytes[4..])?;
    let ObjectMeta { namespace, resource_version, .. } = Object::decode(&*open(&object.raw)?.raw)?.metadata;
    Ok([kind, namespace, resource_version])
}

fn open(envelope: &[u8]) -> Result<Envelope> {
    Ok(Envelope::decode(envelope.strip_prefix(b"k8s\0").context("not an envelope")?)?)
}

fn object(bytes: &[u8]) -> Result<Value> {
    let ObjectMeta { name, namespace, resource_version, annotations } = Object::decode(bytes)?.metadata;
    let mut metadata = json!({"name": name, "namespace": namespace, "resourceVersion": resource_version});
    if !annotations.is_empty() {
        metadata["annotations"] = json!(annotations);
    }
    Ok(json!({"metadata": metadata, "protobuf": bytes.escape_ascii().to_string()}))
}
