//! The `ObjectMeta` of an object in protobuf, which is all that the proxy knows of any type's schema.

use std::{collections::BTreeMap, ops::Range};

use crate::{
    api::protobuf::{self, Malformed},
    upstream::UpstreamError,
};

/// Its number in every built-in type. With no other field, an object is a `PartialObjectMetadata`.
const METADATA: u32 = 1;
const NAME: u32 = 1;
const NAMESPACE: u32 = 3;
const RESOURCE_VERSION: u32 = 6;
const LABELS: u32 = 11;
const ANNOTATIONS: u32 = 12;
const OWNER_REFERENCES: u32 = 13;

impl From<Malformed> for UpstreamError {
    fn from(_: Malformed) -> Self {
        Self::unreadable("the API server sent protobuf that is unreadable")
    }
}

#[derive(Default)]
pub(super) struct ObjectMeta {
    /// Where it lies in the object, with its header.
    pub span: Range<usize>,
    pub name: String,
    pub namespace: String,
    pub revision: u64,
    pub labels: BTreeMap<String, String>,
}

impl ObjectMeta {
    pub fn of(object: &[u8]) -> Result<Self, Malformed> {
        let mut found = None;
        for field in protobuf::fields(object) {
            // A client would merge two, and might then see another namespace than the proxy does.
            if let field @ protobuf::Field { number: METADATA, .. } = field?
                && found.replace(field).is_some()
            {
                return Err(Malformed);
            }
        }
        let found = found.ok_or(Malformed)?;
        let mut metadata = Self { span: found.span, ..Self::default() };
        for field in protobuf::fields(found.content) {
            let protobuf::Field { number, content, .. } = field?;
            match number {
                NAME => metadata.name = protobuf::text(content),
                NAMESPACE => metadata.namespace = protobuf::text(content),
                RESOURCE_VERSION => metadata.revision = protobuf::text(content).parse().unwrap_or(0),
                LABELS => {
                    let [key, value] = [1, 2].map(|part| protobuf::content(content, part).map(protobuf::text));
                    metadata.labels.insert(key?, value?);
                }
                _ => {}
            }
        }
        Ok(metadata)
    }
}

/// Here and below, `partial` is an object with only its metadata, which has been read before.
fn members(partial: &[u8]) -> (&[u8], impl Iterator<Item = protobuf::Field<'_>>) {
    let metadata = protobuf::content(partial, METADATA).unwrap_or_default();
    (metadata, protobuf::fields(metadata).flatten())
}

pub(super) fn owner_kinds(partial: &[u8]) -> Vec<String> {
    let owners = members(partial).1.filter(|field| field.number == OWNER_REFERENCES);
    owners.flat_map(|owner| protobuf::content(owner.content, 1).map(protobuf::text)).collect()
}

pub(super) fn with_revision(partial: &[u8], revision: u64) -> Vec<u8> {
    let (metadata, fields) = members(partial);
    let old = fields.filter(|field| field.number == RESOURCE_VERSION).last();
    let span = old.map_or(metadata.len()..metadata.len(), |old| old.span);
    spliced(metadata, span, RESOURCE_VERSION, revision.to_string().as_bytes())
}

/// It comes last among the annotations, and so wins over one of the same key.
pub(super) fn with_annotation(partial: &[u8], key: &str, value: &str) -> Vec<u8> {
    let (metadata, fields) = members(partial);
    let end = fields.filter(|field| field.number <= ANNOTATIONS).last().map_or(0, |last| last.span.end);
    spliced(metadata, end..end, ANNOTATIONS, &protobuf::message(&[(1, key.as_bytes()), (2, value.as_bytes())]))
}

fn spliced(metadata: &[u8], span: Range<usize>, number: u32, content: &[u8]) -> Vec<u8> {
    let field = protobuf::message(&[(number, content)]);
    protobuf::message(&[(METADATA, &[&metadata[..span.start], &field, &metadata[span.end..]].concat())])
}
