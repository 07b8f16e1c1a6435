//! One cached object: its original bytes, and the few parts of them that selectors and encoders need.

use std::{borrow::Cow, cmp::Ordering, collections::BTreeMap, ops::Range, sync::Arc};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    fields,
    kind::ResourceType,
    legible::Legible,
    object_meta::{self, ObjectMeta},
};
use crate::{
    api::Encoding,
    rbac::Share,
    upstream::{UpstreamError, parse},
};

#[derive(Clone, Debug)]
pub struct Object {
    /// `namespace/name`, or just the name. The server lists in the byte order of these.
    pub(super) key: Arc<str>,
    name_start: usize,
    pub(super) revision: u64,
    pub(super) encoding: Encoding,
    /// JSON as in a watch event, so with `kind` and `apiVersion`. Protobuf as in a list, so without an envelope.
    bytes: Box<[u8]>,
    /// The member's value in JSON, and the whole field in protobuf.
    metadata: Range<usize>,
    /// A `key=value` per line, sorted by key; neither part can hold those two characters. `None` if unreadable.
    labels: Option<Box<str>>,
    /// The values of the type's selectable fields, in their order.
    pub(super) fields: Box<[Box<str>]>,
    /// The `cells` and `conditions` of its Table row, as JSON members.
    pub(super) row: Box<str>,
}

/// Values stay raw, as that needs no recursion: one tenant's deeply nested object must not stop a feed.
#[derive(Deserialize)]
struct Head<'a> {
    #[serde(borrow)]
    kind: Option<&'a RawValue>,
    #[serde(borrow)]
    metadata: &'a RawValue,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    namespace: Cow<'a, str>,
    #[serde(borrow)]
    resource_version: Option<&'a RawValue>,
    #[serde(borrow)]
    labels: Option<&'a RawValue>,
}

impl Object {
    /// Fails only if it cannot tell which object this is.
    pub(super) fn parse(kind: &ResourceType, json: impl AsRef<[u8]>, row: Box<str>) -> Result<Self, UpstreamError> {
        let (json, legible) = (json.as_ref(), Legible::new(json.as_ref()));
        let head: Head<'_> = parse(legible.text().as_bytes())?;
        if !json.starts_with(b"{") || !head.metadata.get().starts_with('{') {
            return Err(UpstreamError::unreadable("the API server sent something other than an object"));
        }
        let metadata: Metadata<'_> = parse(head.metadata.get().as_bytes())?;
        // The items of a built-in list do not say what they are.
        let (prefix, skipped) = if head.kind.is_some() { ("", 0) } else { (&*kind.json_prefix, 1) };
        let metadata_start = prefix.len() + legible.offset_of(head.metadata) - skipped;
        let key = key_of(&metadata.namespace, &metadata.name);
        Ok(Self {
            name_start: key.len() - metadata.name.len(),
            key: key.into(),
            revision: metadata.resource_version.and_then(|raw| raw.get().trim_matches('"').parse().ok()).unwrap_or(0),
            encoding: Encoding::Json,
            bytes: [prefix.as_bytes(), &json[skipped..]].concat().into(),
            metadata: metadata_start..metadata_start + head.metadata.get().len(),
            labels: metadata.labels.map_or(Some(Box::default()), label_lines),
            fields: fields::field_values(&kind.fields, legible.text()),
            row,
        })
    }

    pub(super) fn parse_protobuf(kind: &ResourceType, message: &[u8]) -> Result<Self, UpstreamError> {
        let ObjectMeta { span, name, namespace, revision, labels } = ObjectMeta::of(message)?;
        let key = key_of(&namespace, &name);
        Ok(Self {
            name_start: key.len() - name.len(),
            key: key.into(),
            revision,
            encoding: Encoding::Protobuf,
            bytes: message.into(),
            metadata: span,
            labels: Some(labels.iter().flat_map(|(label, value)| [label, "=", value, "\n"]).collect::<String>().into()),
            fields: kind.fields.iter().map(|field| field.value_in_protobuf(message)).collect::<Result<_, _>>()?,
            row: Box::default(),
        })
    }

    /// Whether selectors can be tested on it.
    pub(super) fn is_readable(&self) -> bool {
        self.labels.is_some()
    }

    /// Whether this version of the object is in `share`.
    pub fn is_in(&self, share: &Share) -> bool {
        share.contains(self.namespace(), self.name())
            || share.criteria().is_some_and(|criteria| {
                // A custom type can be made anew as a namespaced one while its description is cached.
                self.namespace().is_empty()
                    && self.is_readable()
                    && criteria.are_met(self.name(), |key| self.label(key), self.bound_in())
            })
    }

    /// The namespace of a Bound PersistentVolume's claim. It means nothing for other types.
    fn bound_in(&self) -> Option<&str> {
        match &*self.fields {
            [phase, namespace] if &**phase == "Bound" && !namespace.is_empty() => Some(namespace),
            _ => None,
        }
    }

    /// Whether no selector or criterion can tell the two versions apart.
    pub(super) fn is_selected_like(&self, other: &Self) -> bool {
        self.labels == other.labels && self.fields == other.fields
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn namespace(&self) -> &str {
        &self.key[..self.name_start.saturating_sub(1)]
    }

    pub fn name(&self) -> &str {
        &self.key[self.name_start..]
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn metadata_bytes(&self) -> &[u8] {
        &self.bytes[self.metadata.clone()]
    }

    pub(super) fn label(&self, key: &str) -> Option<&str> {
        // A binary search, as a tenant chooses both the number of labels and the number of watches that test them.
        let mut lines = self.labels.as_deref()?;
        while !lines.is_empty() {
            let start = memchr::memrchr(b'\n', &lines.as_bytes()[..lines.len() / 2]).map_or(0, |end| end + 1);
            let (line, later) = lines[start..].split_once('\n')?;
            let (label, value) = line.split_once('=')?;
            match label.cmp(key) {
                Ordering::Equal => return Some(value),
                Ordering::Less => lines = later,
                Ordering::Greater => lines = &lines[..start],
            }
        }
        None
    }

    pub(super) fn size(&self) -> usize {
        let selectable = self.fields.iter().chain(&self.labels).map(|text| text.len()).sum::<usize>();
        self.bytes.len() + self.row.len() + selectable
    }

    /// What the server sends when an object leaves a selector: its last matching state at the new revision.
    pub(super) fn at_revision(&self, revision: u64) -> Self {
        if self.encoding == Encoding::Protobuf {
            return Self {
                revision,
                ..self.with_metadata(&object_meta::with_revision(self.metadata_bytes(), revision))
            };
        }
        let metadata = Legible::new(self.metadata_bytes());
        let old = serde_json::from_str::<Metadata<'_>>(metadata.text()).ok().and_then(|it| it.resource_version);
        let Some(old) = old else { return self.clone() };
        let start = metadata.offset_of(old);
        Self {
            revision,
            ..self.with_metadata_replaced(start..start + old.get().len(), format!("\"{revision}\"").as_bytes())
        }
    }

    pub(super) fn with_metadata(&self, metadata: &[u8]) -> Self {
        self.with_metadata_replaced(0..self.metadata.len(), metadata)
    }

    /// `range` lies within `metadata_bytes`.
    pub(super) fn with_metadata_replaced(&self, range: Range<usize>, new: &[u8]) -> Self {
        let Range { start, end } = self.metadata;
        Self {
            bytes: [&self.bytes[..start + range.start], new, &self.bytes[start + range.end..]].concat().into(),
            metadata: start..end + new.len() - range.len(),
            ..self.clone()
        }
    }
}

/// Bytes count, not just the revision: a CRD's new default changes an object without a write.
impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

fn key_of(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.to_owned() } else { [namespace, "/", name].concat() }
}

fn label_lines(labels: &RawValue) -> Option<Box<str>> {
    let labels: BTreeMap<String, Option<String>> = serde_json::from_str(labels.get()).ok()?;
    let lines = labels.iter().flat_map(|(label, value)| [label, "=", value.as_deref().unwrap_or_default(), "\n"]);
    Some(lines.collect::<String>().into())
}
