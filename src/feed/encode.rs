//! Writing lists and watch events in the form that a client asked for.

use std::{
    sync::{Arc, OnceLock},
    vec,
};

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json, value::RawValue};

use super::{
    Listing, Object, ResourceType, Subscription,
    catalog::type_prefix,
    store::{Change, Event},
    subscribers::Item,
    wire::Presentation,
};
use crate::{
    api::{Form, IncludeObject, MetaVersion},
    stream::Charge,
};

/// Large enough to amortise a write, and small enough that a stalled reader pins little.
const CHUNK_BYTES: usize = 60 * 1024;
/// Each chunk costs a switch between tasks, and lists are few beside watches.
const LIST_CHUNK_BYTES: usize = 240 * 1024;

/// The wire forms of one event, each built once and shared by its recipients.
#[derive(Default)]
pub(super) struct Frames {
    plain: OnceLock<Bytes>,
    others: Mutex<Vec<(Form, Change, Bytes)>>,
}

fn put(out: &mut Vec<u8>, parts: &[&[u8]]) {
    for part in parts {
        out.extend_from_slice(part);
    }
}

fn put_metadata(out: &mut Vec<u8>, version: MetaVersion, metadata: &[u8]) {
    let kind = br#"{"kind":"PartialObjectMetadata","apiVersion":""#;
    put(out, &[kind, version.api_version().as_bytes(), br#"","metadata":"#, metadata, b"}"]);
}

/// An object as a list item, a Table row or the object of a watch event.
struct Parts<'a> {
    json: &'a [u8],
    metadata: &'a [u8],
    row: &'a str,
}

impl<'a> Parts<'a> {
    fn of(object: &'a Object) -> Self {
        Self { json: object.json(), metadata: object.metadata_json(), row: &object.row }
    }

    fn write(&self, out: &mut Vec<u8>, form: Form) {
        match form {
            Form::Object => put(out, &[self.json]),
            Form::Metadata(version) => put_metadata(out, version, self.metadata),
            Form::Table(version, include) => {
                put(out, &[b"{", self.row.as_bytes(), br#","object":"#]);
                match include {
                    IncludeObject::None => put(out, &[b"null"]),
                    IncludeObject::Metadata => put_metadata(out, version, self.metadata),
                    IncludeObject::Object => put(out, &[self.json]),
                }
                out.push(b'}');
            }
        }
    }

    /// Only the first event of a Table watch has `columns`.
    fn write_event(&self, out: &mut Vec<u8>, event_type: &str, form: Form, revision: u64, columns: Option<&str>) {
        put(out, &[br#"{"type":""#, event_type.as_bytes(), br#"","object":"#]);
        if let Form::Table(version, _) = form {
            let metadata = json!({"resourceVersion": revision.to_string()});
            put(out, &[table_head(version, &metadata, columns).as_bytes()]);
            self.write(out, form);
            put(out, &[b"]}"]);
        } else {
            self.write(out, form);
        }
        put(out, &[b"}\n"]);
    }
}

fn table_head(version: MetaVersion, metadata: &Value, columns: Option<&str>) -> String {
    let (prefix, columns) = (type_prefix("Table", version.api_version()), columns.unwrap_or("null"));
    format!(r#"{prefix}"metadata":{metadata},"columnDefinitions":{columns},"rows":["#)
}

/// A list, as chunks of JSON.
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
        let mut out = Vec::with_capacity((1024 + first_size * self.objects.len()).min(LIST_CHUNK_BYTES + 16 * 1024));
        put(&mut out, &[self.head.take().unwrap_or_default().as_bytes()]);
        while out.len() < LIST_CHUNK_BYTES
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

/// A watch, as chunks of whole JSON lines.
pub struct WatchEncoder {
    kind: Arc<ResourceType>,
    form: Form,
    presentation: Arc<Presentation>,
    columns_sent: bool,
    initial: Option<Box<InitialState>>,
    subscription: Option<Subscription>,
}

struct InitialState {
    objects: vec::IntoIter<Arc<Object>>,
    revision: u64,
    end_bookmark: bool,
    _charge: Option<Charge>,
}

impl WatchEncoder {
    /// Without a subscription there are no events.
    pub fn new(kind: Arc<ResourceType>, form: Form, subscription: Option<Subscription>) -> Self {
        let presentation = subscription.as_ref().map(|it| it.feed.presentation()).unwrap_or_default();
        Self { kind, form, presentation, columns_sent: false, initial: None, subscription }
    }

    /// Starts the watch with an ADDED for each object, and with the bookmark that closes those if `end_bookmark`.
    pub fn start_with(&mut self, state: Listing, end_bookmark: bool) {
        let Listing { objects, revision, charge, .. } = state;
        self.initial =
            Some(Box::new(InitialState { objects: objects.into_iter(), revision, end_bookmark, _charge: charge }));
    }

    pub fn subscription(&self) -> Option<&Subscription> {
        self.subscription.as_ref()
    }

    /// What is ready to be sent, and the highest revision in it.
    pub fn next_chunk(&mut self) -> Option<(Bytes, u64)> {
        let mut out = Vec::new();
        if let Some(mut initial) = self.initial.take() {
            while out.len() < CHUNK_BYTES
                && let Some(object) = initial.objects.next()
            {
                self.write_change(&mut out, Change::Added, &object);
            }
            let revision = initial.revision;
            if initial.objects.len() > 0 {
                self.initial = Some(initial);
            } else if initial.end_bookmark {
                self.write_bookmark(&mut out, revision, true);
            }
            if !out.is_empty() {
                return Some((out.into(), revision));
            }
        }
        let mut revision = None;
        while out.len() < CHUNK_BYTES
            && let Some((item, more)) = self.subscription.as_ref()?.take()
        {
            match item {
                Item::Bookmark(position) => {
                    self.write_bookmark(&mut out, position, false);
                    revision = Some(position);
                }
                Item::Event(event, seen) => {
                    let frame = self.frame(&event, seen);
                    if out.is_empty() && !more {
                        return Some((frame, event.object.revision));
                    }
                    out.extend_from_slice(&frame);
                    revision = Some(event.object.revision);
                }
            }
        }
        revision.map(|revision| (out.into(), revision))
    }

    pub fn bookmark(&mut self, revision: u64) -> Bytes {
        let mut out = Vec::new();
        self.write_bookmark(&mut out, revision, false);
        out.into()
    }

    fn frame(&mut self, event: &Event, seen: Change) -> Bytes {
        let (form, shareable) = (self.form, self.columns_sent || !self.form.is_table());
        let mut build = || {
            let mut out = Vec::with_capacity(event.object.size() + 32);
            match &event.previous {
                Some(previous) if seen == Change::Deleted && event.change != Change::Deleted => {
                    let left = self.with_age_of(previous.at_revision(event.object.revision), &event.object);
                    self.write_change(&mut out, seen, &left);
                }
                _ => self.write_change(&mut out, seen, &event.object),
            }
            Bytes::from(out)
        };
        if !shareable {
            return build();
        }
        if form == Form::Object && seen == event.change {
            return event.frames.plain.get_or_init(build).clone();
        }
        let mut others = event.frames.others.lock();
        if let Some((_, _, frame)) = others.iter().find(|built| (built.0, built.1) == (form, seen)) {
            return frame.clone();
        }
        let frame = build();
        others.push((form, seen, frame.clone()));
        frame
    }

    /// A cached row's Age is as old as the row, so the row of a previous state takes it from the current one.
    fn with_age_of(&self, mut previous: Object, current: &Object) -> Object {
        let cells = |object: &Object| {
            let cells = object.row.strip_prefix("\"cells\":")?;
            serde_json::Deserializer::from_str(cells).into_iter::<Vec<Box<RawValue>>>().next()?.ok()
        };
        if self.form.is_table()
            && let Some(age) = self.columns().iter().position(|column| column["name"] == "Age")
            && let (Some(mut old), Some(new)) = (cells(&previous), cells(current))
            && let (Some(old_age), Some(new_age)) = (old.get_mut(age), new.get(age))
        {
            old_age.clone_from(new_age);
            previous.row = format!("\"cells\":{}", serde_json::to_string(&old).unwrap_or_default()).into();
        }
        previous
    }

    fn columns(&self) -> Vec<Value> {
        self.presentation.columns.as_deref().and_then(|columns| serde_json::from_str(columns).ok()).unwrap_or_default()
    }

    fn write(&mut self, out: &mut Vec<u8>, event_type: &str, parts: &Parts<'_>, revision: u64) {
        let columns = self.presentation.columns.as_deref().filter(|_| !self.columns_sent);
        parts.write_event(out, event_type, self.form, revision, columns);
        self.columns_sent = true;
    }

    fn write_change(&mut self, out: &mut Vec<u8>, change: Change, object: &Object) {
        let event_type = match change {
            Change::Added => "ADDED",
            Change::Modified => "MODIFIED",
            Change::Deleted => "DELETED",
        };
        self.write(out, event_type, &Parts::of(object), object.revision);
    }

    fn write_bookmark(&mut self, out: &mut Vec<u8>, revision: u64, ends_initial_events: bool) {
        let annotations =
            if ends_initial_events { r#","annotations":{"k8s.io/initial-events-end":"true"}"# } else { "" };
        let metadata = format!(r#"{{"resourceVersion":"{revision}"{annotations}}}"#);
        let json = format!(r#"{}"metadata":{metadata}}}"#, self.kind.json_prefix);
        let cells = if self.form.is_table() { self.columns().len() } else { 0 };
        let row = format!("\"cells\":{}", Value::from(vec![""; cells]));
        self.write(
            out,
            "BOOKMARK",
            &Parts { json: json.as_bytes(), metadata: metadata.as_bytes(), row: &row },
            revision,
        );
    }
}
