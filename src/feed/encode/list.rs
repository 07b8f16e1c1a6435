//! A list, as chunks of JSON.

use std::{sync::Arc, vec};

use bytes::Bytes;
use serde_json::json;

use super::{Parts, put, table_head};
use crate::{
    api::Form,
    feed::{Listing, Object, ResourceType, kind::type_prefix},
    stream::Charge,
};

/// Each chunk costs a switch between tasks, and a stalled reader pins two of them.
const CHUNK_BYTES: usize = 240 * 1024;

pub struct ListEncoder {
    kind: Arc<ResourceType>,
    form: Form,
    head: Option<String>,
    objects: vec::IntoIter<Arc<Object>>,
    _charge: Option<Charge>,
}

impl ListEncoder {
    pub fn new(kind: Arc<ResourceType>, form: Form, listing: Listing, continue_token: Option<String>) -> Self {
        // An aggregated API need not have Tables. Clients then take plain objects, as they would from the server.
        let lacks_rows = form.is_table() && listing.presentation.columns.is_none() && !listing.objects.is_empty();
        let form = if lacks_rows { Form::Object } else { form };
        let mut metadata = json!({});
        if listing.revision != 0 {
            metadata["resourceVersion"] = listing.revision.to_string().into();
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
        Self { kind, form, head: Some(head), objects: listing.objects.into_iter(), _charge: listing.charge }
    }

    /// Roughly, and only counted up to `limit`.
    pub fn is_larger_than(&self, limit: usize) -> bool {
        let mut total = 0;
        self.objects.as_slice().iter().any(|object| {
            total += if self.form == Form::Object { object.json() } else { object.metadata_json() }.len();
            total > limit
        })
    }

    pub fn is_finished(&self) -> bool {
        self.head.is_none() && self.objects.len() == 0
    }
}

impl Iterator for ListEncoder {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        if self.is_finished() {
            return None;
        }
        let first_size = self.objects.as_slice().first().map_or(0, |object| object.size());
        let mut out = Vec::with_capacity((1024 + first_size * self.objects.len()).min(CHUNK_BYTES + 16 * 1024));
        put(&mut out, &[self.head.take().unwrap_or_default().as_bytes()]);
        while out.len() < CHUNK_BYTES
            && let Some(object) = self.objects.next()
        {
            match object.json().strip_prefix(self.kind.json_prefix.as_bytes()) {
                Some(rest) if self.form == Form::Object => put(&mut out, &[b"{", rest]),
                _ => Parts::of(&object).write(&mut out, self.form),
            }
            if self.objects.len() > 0 {
                out.push(b',');
            }
        }
        if self.is_finished() {
            put(&mut out, &[b"]}\n"]);
        }
        Some(out.into())
    }
}
