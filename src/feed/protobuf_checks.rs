//! The checks of `crate::fuzzing` for protobuf.
//!
//! prost's decoder is the oracle: the proxy must see the object that a client with a schema would see, and may not
//! refuse a named one.

use std::collections::BTreeMap;

use memchr::memmem;
use prost::{
    Message,
    encoding::{self, DecodeContext, WireType},
};

use super::{
    Object, ResourceType,
    checks::pods,
    wire::{Lines, ProtobufItems, UpstreamEvent, parse_event},
};
use crate::api::{
    Encoding,
    protobuf::{MAGIC, Malformed, text},
};

#[derive(Clone, PartialEq, Message)]
pub(super) struct Partial {
    #[prost(message, required, tag = "1")]
    pub metadata: Metadata,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Metadata {
    #[prost(bytes, tag = "1")]
    pub name: Vec<u8>,
    #[prost(bytes, tag = "3")]
    pub namespace: Vec<u8>,
    #[prost(string, tag = "6")]
    pub revision: String,
    #[prost(btree_map = "string, string", tag = "11")]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "12")]
    pub annotations: BTreeMap<String, String>,
}

/// An envelope has one of these, and a list any number.
#[derive(Message)]
struct Messages {
    #[prost(bytes, repeated, tag = "2")]
    all: Vec<Vec<u8>>,
}

pub(super) fn protobuf_pods() -> ResourceType {
    (*std::sync::Arc::new(pods()).in_encoding(Encoding::Protobuf)).clone()
}

/// The fields with this number. `None` also for a group, which the API server never writes and only prost skips.
fn contents(mut message: &[u8], number: u32) -> Option<Vec<Vec<u8>>> {
    let (mut found, context) = (Vec::new(), DecodeContext::default);
    while !message.is_empty() {
        match encoding::decode_key(&mut message).ok()? {
            (_, WireType::StartGroup) => return None,
            (tag, wire) if tag == number => {
                encoding::bytes::merge_repeated(wire, &mut found, &mut message, context()).ok()?;
            }
            (tag, wire) => encoding::skip_field(wire, tag, &mut message, context()).ok()?,
        }
    }
    Some(found)
}

/// `None` also for a field that is repeated, which the API server never does and decoders merge.
fn only(message: &[u8], number: u32) -> Option<Vec<u8>> {
    <[_; 1]>::try_from(contents(message, number)?).ok().map(|[only]| only)
}

fn are_messages(message: &[u8], number: u32) -> bool {
    contents(message, number).is_some_and(|all| all.iter().all(|inner| contents(inner, 0).is_some()))
}

/// The metadata of a Pod that has a name, and whose labels, spec and status can be read.
fn named_object(pod: &[u8]) -> Option<Metadata> {
    let is_whole = are_messages(&only(pod, 1)?, 11) && are_messages(pod, 2) && are_messages(pod, 3);
    Some(Partial::decode(pod).ok()?.metadata).filter(|metadata| is_whole && !metadata.name.is_empty())
}

fn enveloped(envelope: &[u8]) -> Option<Vec<u8>> {
    only(envelope.strip_prefix(MAGIC)?, 2)
}

pub(super) fn listed_objects(body: &[u8]) -> Option<Vec<Vec<u8>>> {
    enveloped(body).filter(|list| are_messages(list, 1)).and_then(|list| contents(&list, 2))
}

/// The named object of an event, if that has a revision.
pub(super) fn changed_object(frame: &[u8]) -> Option<Vec<u8>> {
    let event = frame.get(4..)?;
    let is_change = matches!(&*only(event, 1)?, b"ADDED" | b"MODIFIED" | b"DELETED");
    let object = enveloped(&only(&only(event, 2)?, 1)?)?;
    (is_change && named_object(&object)?.revision.parse::<u64>().ok()? > 0).then_some(object)
}

fn whole_frames(mut stream: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || stream.split_off(..4 + u32::from_be_bytes(*stream.first_chunk()?) as usize))
}

/// The size of the chunks, in one byte, and then an object, a list's body or a watch's body.
pub fn protobuf(data: &[u8]) {
    let Some((chunk_size, bytes)) = data.split_first() else { return };
    let (kind, chunk_size) = (protobuf_pods(), usize::from(*chunk_size) + 1);
    check_object(&kind, bytes);
    check_list(bytes, chunk_size);
    check_watch(&kind, bytes, chunk_size);
}

fn check_object(kind: &ResourceType, bytes: &[u8]) {
    let object = match Object::parse_protobuf(kind, bytes) {
        Ok(object) => object,
        Err(error) => return assert!(named_object(bytes).is_none(), "{error}"),
    };
    assert_eq!(object.bytes(), bytes, "its bytes were changed");
    let changed = object.at_revision(12_345).annotated("mark");
    let beside_metadata = |object: &Object| object.bytes().len() - object.metadata_bytes().len();
    assert_eq!(beside_metadata(&changed), beside_metadata(&object));
    let again = Object::parse_protobuf(kind, changed.bytes()).expect("a changed object is whole");
    assert_eq!((again.key(), again.revision, &again.fields), (object.key(), 12_345, &object.fields));

    let Ok(mut decoded) = Partial::decode(bytes) else { return };
    assert_eq!(Partial::decode(object.metadata_bytes()).as_ref(), Ok(&decoded));
    let Metadata { name, namespace, revision, annotations, .. } = &mut decoded.metadata;
    assert_eq!((object.name(), object.namespace()), (&*text(name), &*text(namespace)));
    assert_eq!(object.revision, revision.parse().unwrap_or(0));
    *revision = "12345".into();
    annotations.insert("mark".into(), "true".into());
    assert_eq!(Partial::decode(changed.bytes()), Ok(decoded), "more has changed than was asked for");
}

pub(super) fn cut_list(body: &[u8], chunk_size: usize) -> Result<Vec<Vec<u8>>, Malformed> {
    let (mut items, mut found) = (ProtobufItems::default(), Vec::new());
    for chunk in body.chunks(chunk_size) {
        items.push(chunk);
        while let Some(item) = items.pop()? {
            found.push(item.to_vec());
        }
    }
    items.finish().map(|_| found)
}

fn check_list(body: &[u8], chunk_size: usize) {
    let found = cut_list(body, chunk_size);
    assert_eq!(found, cut_list(body, usize::MAX), "the chunks changed the objects");
    assert!(listed_objects(body).is_none_or(|listed| found == Ok(listed)), "a list was refused or changed");
    if let Ok(found) = found
        && let Ok(envelope) = Messages::decode(&body[MAGIC.len()..])
        && let Ok(list) = Messages::decode(&*envelope.all.concat())
    {
        assert_eq!(found, list.all, "a part of the list passed for the whole");
    }
}

fn check_watch(kind: &ResourceType, stream: &[u8], chunk_size: usize) {
    let (mut frames, mut found) = (Lines::new(Encoding::Protobuf), Vec::new());
    for chunk in stream.chunks(chunk_size) {
        if frames.push(chunk).is_err() {
            break;
        }
        found.extend(std::iter::from_fn(|| frames.pop()));
    }
    assert!(found.iter().map(|frame| &**frame).eq(whole_frames(stream)), "the chunks changed the frames");
    for frame in &found {
        let changed = changed_object(frame);
        match parse_event(kind, false, frame) {
            Ok(UpstreamEvent::Change(_, object)) => {
                assert!(object.revision > 0 && memmem::find(frame, object.bytes()).is_some());
                assert!(changed.is_none_or(|changed| changed == object.bytes()), "it is another object");
                check_object(kind, object.bytes());
            }
            Ok(UpstreamEvent::Bookmark(revision)) => assert!(revision > 0 && changed.is_none()),
            Err(error) => assert!(changed.is_none(), "{error}"),
        }
    }
}
