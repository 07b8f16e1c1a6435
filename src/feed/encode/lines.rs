//! The lines of one watch, in its form. In protobuf they are frames.

use std::{borrow::Cow, sync::Arc};

use bytes::Bytes;
use serde_json::{Value, json};

use super::{
    age,
    parts::{Parts, table_head},
    protobuf::{event_head, message},
};
use crate::{
    api::{Encoding, Form, protobuf::put_frame},
    feed::{
        Object, Presentation, ResourceType,
        event::{Change, Event},
        fan_out::Delivery,
        object_meta,
    },
};

const ACCESS_LOST: &str = "tenantmux/access-lost";
const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

pub(super) struct LineWriter {
    pub kind: Arc<ResourceType>,
    pub form: Form,
    presentation: Arc<Presentation>,
    /// Only the first event of a Table watch has them.
    columns_due: bool,
    /// What precedes each object, if the watch is in protobuf.
    envelope_head: Option<Box<[u8]>>,
}

impl LineWriter {
    pub fn new(kind: Arc<ResourceType>, form: Form) -> Self {
        let envelope_head = (kind.encoding == Encoding::Protobuf).then(|| event_head(&kind, form).into());
        Self { kind, form, presentation: Arc::default(), columns_due: false, envelope_head }
    }

    /// Takes the first columns that it is told of.
    pub fn learn(&mut self, presentation: &Arc<Presentation>) {
        if self.form.is_table() && self.presentation.columns.is_none() && presentation.columns.is_some() {
            (self.presentation, self.columns_due) = (presentation.clone(), true);
        }
    }

    /// Shared with the tenant's other watchers.
    pub fn live_event(&mut self, delivery: &Delivery, seen: Change) -> Bytes {
        let with_columns = std::mem::take(&mut self.columns_due);
        delivery.frame((self.form, seen, with_columns), || {
            // A frame reserves its own length.
            let length = self.envelope_head.is_none().then(|| Parts::of(&delivery.event.object).length(self.form) + 32);
            let mut out = Vec::with_capacity(length.unwrap_or(0));
            self.write_event(&mut out, &delivery.event, seen, with_columns);
            out
        })
    }

    pub fn past_event(&mut self, out: &mut Vec<u8>, event: &Event, seen: Change) {
        let with_columns = std::mem::take(&mut self.columns_due);
        self.write_event(out, event, seen, with_columns);
    }

    pub fn change(&mut self, out: &mut Vec<u8>, change: Change, object: &Object) {
        let with_columns = std::mem::take(&mut self.columns_due);
        self.write_object(out, change, object, with_columns);
    }

    /// An object that enters or leaves the watch's share.
    pub fn made_up(&mut self, out: &mut Vec<u8>, change: Change, object: &Object) {
        let mut object =
            if change == Change::Deleted { Cow::Owned(object.annotated(ACCESS_LOST)) } else { Cow::Borrowed(object) };
        self.age_column().and_then(|column| age::refresh(object.to_mut(), column));
        self.change(out, change, &object);
    }

    pub fn bookmark(&mut self, out: &mut Vec<u8>, revision: u64, ends_initial_events: bool) {
        if let Some(head) = &self.envelope_head {
            let mut object = object_meta::with_revision(&[], revision);
            if ends_initial_events {
                object = object_meta::with_annotation(&object, INITIAL_EVENTS_END, "true");
            }
            return put_frame(out, "BOOKMARK", head, &object);
        }
        let annotations = if ends_initial_events {
            format!(r#","annotations":{{"{INITIAL_EVENTS_END}":"true"}}"#)
        } else {
            String::new()
        };
        let metadata = format!(r#"{{"resourceVersion":"{revision}"{annotations}}}"#);
        let json = format!(r#"{}"metadata":{metadata}}}"#, self.kind.json_prefix);
        let row = format!("\"cells\":{}", Value::from(vec![""; self.columns().len()]));
        let parts = Parts { json: json.as_bytes(), metadata: metadata.as_bytes(), row: &row };
        let with_columns = std::mem::take(&mut self.columns_due);
        self.write(out, "BOOKMARK", &parts, revision, with_columns);
    }

    fn write_event(&self, out: &mut Vec<u8>, event: &Event, seen: Change, with_columns: bool) {
        let mut left = event.state_left(seen).map(|previous| previous.at_revision(event.object.revision));
        left.as_mut().and_then(|left| {
            // A custom resource can print any field as its Age, and this one may have left a view.
            let may_be_hidden = self.kind.definition.is_some() && !self.kind.namespaced;
            let column = self.age_column()?;
            if may_be_hidden { age::refresh(left, column) } else { age::copy(&event.object, left, column) }
        });
        self.write_object(out, seen, left.as_ref().unwrap_or(&event.object), with_columns);
    }

    fn write_object(&self, out: &mut Vec<u8>, change: Change, object: &Object, with_columns: bool) {
        match &self.envelope_head {
            Some(head) => put_frame(out, event_type(change), head, message(object, self.form)),
            None => self.write(out, event_type(change), &Parts::of(object), object.revision, with_columns),
        }
    }

    fn write(&self, out: &mut Vec<u8>, event_type: &str, parts: &Parts<'_>, revision: u64, with_columns: bool) {
        let mut put = |piece: &[u8]| out.extend_from_slice(piece);
        [br#"{"type":""#, event_type.as_bytes(), br#"","object":"#].into_iter().for_each(&mut put);
        if let Form::Table(version, _) = self.form {
            let columns = self.presentation.columns.as_deref().filter(|_| with_columns);
            put(table_head(version, &json!({"resourceVersion": revision.to_string()}), columns).as_bytes());
            parts.write(self.form, &mut put);
            put(b"]}");
        } else {
            parts.write(self.form, &mut put);
        }
        put(b"}\n");
    }

    fn age_column(&self) -> Option<usize> {
        self.columns().iter().position(|column| column["name"] == "Age")
    }

    fn columns(&self) -> Vec<Value> {
        self.presentation.columns.as_deref().and_then(|columns| serde_json::from_str(columns).ok()).unwrap_or_default()
    }
}

fn event_type(change: Change) -> &'static str {
    match change {
        Change::Added => "ADDED",
        Change::Modified => "MODIFIED",
        Change::Deleted => "DELETED",
    }
}
