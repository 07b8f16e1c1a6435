//! Objects in protobuf, spliced into lists and frames as they are.

use crate::{
    api::{
        Form,
        protobuf::{self, ENVELOPED},
    },
    feed::{Listing, Object, ResourceType},
};

const LIST_METADATA: u32 = 1;
const ITEM: u32 = 2;

/// What a list's item, or an event's envelope, holds.
pub(super) fn message(object: &Object, form: Form) -> &[u8] {
    if form == Form::Object { object.bytes() } else { object.metadata_bytes() }
}

/// How the envelope of each event begins.
pub(super) fn event_head(kind: &ResourceType, form: Form) -> Vec<u8> {
    match form {
        Form::Metadata(version) => protobuf::envelope_head(version.api_version(), "PartialObjectMetadata"),
        _ => protobuf::envelope_head(&kind.key.api_version(), &kind.name),
    }
}

/// All that precedes a list's items, and their length.
pub(super) fn list_head(kind: &ResourceType, form: Form, listing: &Listing, token: &str) -> (Vec<u8>, usize) {
    let revision = listing.revision.to_string();
    let mut metadata = protobuf::message(&[(1, b""), (2, revision.as_bytes()), (3, token.as_bytes())]);
    if let Some(remaining) = listing.remaining {
        protobuf::put_integer(&mut metadata, 4, remaining as u64);
    }
    let items = listing.objects.iter().map(|object| protobuf::field_size(message(object, form).len())).sum::<usize>();
    let mut head = match form {
        Form::Metadata(version) => protobuf::envelope_head(version.api_version(), "PartialObjectMetadataList"),
        _ => protobuf::envelope_head(&kind.key.api_version(), &kind.list_kind),
    };
    protobuf::put_header(&mut head, ENVELOPED, protobuf::field_size(metadata.len()) + items);
    protobuf::put(&mut head, LIST_METADATA, &metadata);
    (head, items)
}

/// Gives `put` the pieces of a list's item. `scratch` only saves an allocation.
pub(super) fn write_item(object: &Object, form: Form, scratch: &mut Vec<u8>, put: impl FnMut(&[u8])) {
    let message = message(object, form);
    scratch.clear();
    protobuf::put_header(scratch, ITEM, message.len());
    [scratch, message].into_iter().for_each(put);
}
