//! One cached object: its original bytes, and the few parts of them that selectors and encoders need.

use std::{borrow::Cow, cmp::Ordering, collections::BTreeMap, ops::Range, sync::Arc};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{fields, kind::ResourceType};
use crate::upstream::{UpstreamError, parse};

#[derive(Clone, Debug)]
pub struct Object {
    /// `namespace/name`, or just the name. The server lists in the byte order of these.
    pub(super) key: Arc<str>,
    name_start: usize,
    pub(super) revision: u64,
    /// As in a watch event, so with `kind` and `apiVersion`.
    json: Box<[u8]>,
    metadata: Range<usize>,
    /// A `key=value` per line, sorted by key; neither part can hold those two characters.
    labels: Box<str>,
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
    labels: Option<BTreeMap<String, Option<String>>>,
}

impl Object {
    pub(super) fn parse(kind: &ResourceType, json: &str, row: Box<str>) -> Result<Self, UpstreamError> {
        let head: Head<'_> = parse(json.as_bytes())?;
        if !json.starts_with('{') {
            return Err(UpstreamError::unavailable("the API server sent something other than an object"));
        }
        let metadata: Metadata<'_> = parse(head.metadata.get().as_bytes())?;
        // The items of a built-in list do not say what they are.
        let (prefix, rest) = if head.kind.is_some() { ("", json) } else { (&*kind.json_prefix, &json[1..]) };
        let metadata_start = prefix.len() + offset_in(rest, head.metadata);
        let key = match &*metadata.namespace {
            "" => metadata.name.to_string(),
            namespace => format!("{namespace}/{}", metadata.name),
        };
        let mut labels = String::new();
        for (label, value) in metadata.labels.iter().flatten() {
            labels.extend([label, "=", value.as_deref().unwrap_or_default(), "\n"]);
        }
        Ok(Self {
            name_start: key.len() - metadata.name.len(),
            key: key.into(),
            revision: metadata.resource_version.and_then(|raw| raw.get().trim_matches('"').parse().ok()).unwrap_or(0),
            json: [prefix.as_bytes(), rest.as_bytes()].concat().into(),
            metadata: metadata_start..metadata_start + head.metadata.get().len(),
            labels: labels.into(),
            fields: fields::field_values(&kind.fields, json),
            row,
        })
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

    pub fn json(&self) -> &[u8] {
        &self.json
    }

    pub(super) fn metadata_json(&self) -> &[u8] {
        &self.json[self.metadata.clone()]
    }

    pub(super) fn label(&self, key: &str) -> Option<&str> {
        // A binary search, as a tenant chooses both the number of labels and the number of watches that test them.
        let mut lines = &*self.labels;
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
        self.json.len() + self.row.len()
    }

    /// What the server sends when an object leaves a selector: its last matching state at the new revision.
    pub(super) fn at_revision(&self, revision: u64) -> Self {
        let old = serde_json::from_slice::<Metadata<'_>>(self.metadata_json()).ok().and_then(|it| it.resource_version);
        let Some(old) = old else { return self.clone() };
        let (start, new) = (offset_in(&self.json, old), format!("\"{revision}\""));
        Self {
            revision,
            json: [&self.json[..start], new.as_bytes(), &self.json[start + old.get().len()..]].concat().into(),
            metadata: self.metadata.start..self.metadata.end + new.len() - old.get().len(),
            ..self.clone()
        }
    }
}

/// Bytes count, not just the revision: a CRD's new default changes an object without a write.
impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.json == other.json
    }
}

fn offset_in(whole: &(impl AsRef<[u8]> + ?Sized), part: &RawValue) -> usize {
    part.get().as_ptr().addr() - whole.as_ref().as_ptr().addr()
}
