//! A watch, as chunks of whole JSON lines.

use std::{sync::Arc, vec};

use bytes::Bytes;
use serde_json::{Value, value::RawValue};

use super::Parts;
use crate::{
    api::Form,
    feed::{
        Listing, Object, Presentation, ResourceType, Subscription,
        event::{Change, Event},
        subscribers::Item,
    },
    stream::Charge,
};

/// Large enough to amortise a write, and small enough that a stalled reader pins little.
const CHUNK_BYTES: usize = 60 * 1024;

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
            && let Some((item, more)) = self.subscription.as_ref()?.subscriber.take()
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
