//! A list, as chunks.

use std::sync::Arc;

use serde_json::json;

use super::{
    SMALL_CHUNK_BYTES,
    parts::{Parts, table_head},
    protobuf,
};
use crate::{
    api::{Encoding, Form, protobuf::ENVELOPE_TAIL},
    feed::{
        Listing, ResourceType,
        kind::type_prefix,
        unsent::{Outdated, Unsent},
    },
    stream::Budget,
};

/// Each chunk costs a switch between tasks, and a stalled reader holds two of them.
const CHUNK_BYTES: usize = 240 * 1024;
const JSON_TAIL: &[u8] = b"]}\n";

pub struct ListEncoder {
    kind: Arc<ResourceType>,
    form: Form,
    head: Option<Vec<u8>>,
    tail: &'static [u8],
    unsent: Unsent,
    /// How much of the next object has been written. A large one is spread over chunks.
    offset: usize,
    /// No less than all chunks together.
    length: usize,
}

impl ListEncoder {
    pub fn new(
        kind: Arc<ResourceType>,
        form: Form,
        listing: Listing,
        continue_token: Option<String>,
        budget: &Arc<Budget>,
    ) -> Self {
        // An aggregated API need not have Tables. Clients then take plain objects, as they would from the server.
        let lacks_rows = form.is_table() && listing.presentation.columns.is_none() && !listing.objects.is_empty();
        let form = if lacks_rows { Form::Object } else { form };
        let ((head, items), tail) = match kind.encoding {
            Encoding::Json => (json_head(&kind, form, &listing, continue_token), JSON_TAIL),
            Encoding::Protobuf => {
                (protobuf::list_head(&kind, form, &listing, &continue_token.unwrap_or_default()), ENVELOPE_TAIL)
            }
        };
        let length = head.len() + items + tail.len();
        drop(listing.charge);
        Self { kind, form, head: Some(head), tail, unsent: Unsent::new(listing.objects, budget), offset: 0, length }
    }

    /// Roughly.
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn is_finished(&self) -> bool {
        self.head.is_none() && self.unsent.len() == 0
    }

    pub fn next_chunk(&mut self) -> Result<Option<Vec<u8>>, Outdated> {
        if self.is_finished() {
            return Ok(None);
        }
        let size = if self.unsent.budget().is_exceeded() { SMALL_CHUNK_BYTES } else { CHUNK_BYTES };
        let mut out = Vec::with_capacity(self.length.min(size + self.tail.len()));
        out.extend(self.head.take().unwrap_or_default());
        let mut scratch = Vec::new();
        while out.len() < size
            && let Some((object, _)) = self.unsent.peek()?
        {
            let (mut skip, began, mut length) = (self.offset, out.len(), 0);
            let mut put = |piece: &[u8]| {
                let rest = piece.get(skip..).unwrap_or_default();
                (skip, length) = (skip.saturating_sub(piece.len()), length + piece.len());
                out.extend_from_slice(&rest[..rest.len().min(size - out.len())]);
            };
            if self.kind.encoding == Encoding::Protobuf {
                protobuf::write_item(&object, self.form, &mut scratch, put);
            } else {
                match object.bytes().strip_prefix(self.kind.json_prefix.as_bytes()) {
                    Some(rest) if self.form == Form::Object => [b"{", rest].into_iter().for_each(&mut put),
                    _ => Parts::of(&object).write(self.form, &mut put),
                }
                put(if self.unsent.len() > 1 { b"," } else { b"" });
            }
            self.offset += out.len() - began;
            if self.offset == length {
                self.offset = 0;
                self.unsent.advance();
            }
        }
        if self.is_finished() {
            out.extend_from_slice(self.tail);
        }
        self.length = self.length.saturating_sub(out.len());
        Ok(Some(out))
    }
}

/// All that precedes a list's items, and no less than their length.
fn json_head(kind: &ResourceType, form: Form, listing: &Listing, continue_token: Option<String>) -> (Vec<u8>, usize) {
    let mut metadata = json!({});
    if listing.revision != 0 {
        metadata["resourceVersion"] = listing.revision.to_string().into();
    } else if !listing.opaque_revision.is_empty() {
        metadata["resourceVersion"] = listing.opaque_revision.clone().into();
    }
    // The server's lists of custom resources always have this member.
    if let Some(token) =
        continue_token.or_else(|| (form == Form::Object && kind.definition.is_some()).then(String::new))
    {
        metadata["continue"] = token.into();
    }
    if let Some(remaining) = listing.remaining {
        metadata["remainingItemCount"] = remaining.into();
    }
    let list_head = |prefix: String| format!(r#"{prefix}"metadata":{metadata},"items":["#);
    let head = match form {
        Form::Object => list_head(type_prefix(&kind.list_kind, &kind.key.api_version())),
        Form::Metadata(version) => list_head(type_prefix("PartialObjectMetadataList", version.api_version())),
        Form::Table(version, _) => table_head(version, &metadata, listing.presentation.columns.as_deref()),
    };
    let items = listing.objects.iter().map(|object| Parts::of(object).length(form) + 1);
    (head.into(), items.sum())
}
