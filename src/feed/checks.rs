//! The checks of `crate::fuzzing` that need this module's private parts.
//!
//! serde_json is the oracle: what it reads as a named object, these parsers may not refuse or change.

use memchr::memmem;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    Object, ResourceType,
    legible::Legible,
    wire::{Items, Lines, UpstreamEvent, parse_event},
};
use crate::api::TypeKey;

pub(super) fn pods() -> ResourceType {
    ResourceType::built_in(TypeKey::new("", "v1", "pods"), "Pod", true)
}

/// `None` also for JSON that repeats a member, which the API server never does and parsers disagree on.
fn oracle(json: &[u8]) -> Option<Value> {
    let text = Legible::new(json);
    let value: Value = serde_json::from_str(text.text()).ok()?;
    let colons = |text: &str| text.matches(':').count();
    (colons(&value.to_string()) == colons(text.text()) && !text.text().contains('\\')).then_some(value)
}

fn is_named(object: &Value) -> bool {
    let metadata = &object["metadata"];
    metadata["name"].is_string() && metadata.get("namespace").is_none_or(Value::is_string)
}

/// The size of the chunks, in one byte, and then a watch's body.
pub fn watch_stream(data: &[u8]) {
    let Some((chunk_size, stream)) = data.split_first() else { return };
    let (kind, mut lines, mut found) = (pods(), Lines::default(), Vec::new());
    for chunk in stream.chunks(usize::from(*chunk_size) + 1) {
        lines.push(chunk).expect("the input is far below the limit");
        found.extend(std::iter::from_fn(|| lines.pop()));
    }
    let whole_lines = stream.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
    assert!(found.iter().eq(whole_lines), "the chunks changed the lines");

    for (line, as_table) in found.iter().flat_map(|line| [(line, false), (line, true)]) {
        match parse_event(&kind, as_table, line) {
            Ok(UpstreamEvent::Change(_, object)) => {
                assert!(object.revision > 0);
                assert_well_formed(&object);
                assert!(memmem::find(line, object.metadata_bytes()).is_some(), "its bytes were changed");
            }
            Ok(UpstreamEvent::Bookmark(revision)) => assert!(revision > 0),
            Err(error) => {
                let event = oracle(line).unwrap_or_default();
                let has_revision = event["object"]["metadata"]["resourceVersion"] == "7";
                assert!(
                    as_table || event["type"] != "ADDED" || !is_named(&event["object"]) || !has_revision,
                    "{error}"
                );
            }
        }
    }
}

/// The size of the chunks, in one byte, and then a list's body.
pub fn list_body(data: &[u8]) {
    let Some((chunk_size, body)) = data.split_first() else { return };
    let cut = |chunk_size: usize| {
        let (mut items, mut found) = (Items::default(), Vec::new());
        for chunk in body.chunks(chunk_size) {
            items.push(chunk).expect("the input is far below the limit");
            found.extend(std::iter::from_fn(|| items.pop()));
        }
        (found, items.outline().to_vec())
    };
    let (found, outline) = cut(usize::from(*chunk_size) + 1);
    assert_eq!((found.clone(), outline.clone()), cut(usize::MAX), "the chunks changed the objects");

    let parse = |json: &[u8]| serde_json::from_str::<Value>(Legible::new(json).text()).ok();
    let Some(mut list) = oracle(body).filter(|list| list.is_object() && list.get("rows").is_none()) else { return };
    let Some(items) = list.get_mut("items").and_then(Value::as_array_mut) else { return };
    if items.iter().all(Value::is_object) {
        assert_eq!(found.iter().map(|item| parse(item)).collect::<Option<Vec<_>>>(), Some(std::mem::take(items)));
        assert_eq!(parse(&outline), Some(list));
    }
}

/// An item of a list.
pub fn cached_object(json: &[u8]) {
    let object = match Object::parse(&pods(), json, Box::default()) {
        Ok(object) => object,
        Err(error) => {
            return assert!(!json.starts_with(b"{") || !oracle(json).is_some_and(|it| is_named(&it)), "{error}");
        }
    };
    assert!(object.bytes().ends_with(&json[1..]), "its bytes were changed");
    let restamped = object.at_revision(12_345);
    assert_well_formed(&object);
    assert_well_formed(&restamped);

    let parse = |json: &[u8]| serde_json::from_str::<Value>(Legible::new(json).text()).ok();
    let (Some(mut whole), Some(moved)) = (parse(object.bytes()), parse(restamped.bytes())) else { return };
    let metadata = &mut whole["metadata"];
    assert_eq!(object.name(), metadata["name"].as_str().unwrap_or_default());
    assert_eq!(object.namespace(), metadata["namespace"].as_str().unwrap_or_default());
    assert_eq!(parse(object.metadata_bytes()).as_ref(), Some(&*metadata));
    if !metadata["resourceVersion"].is_null() {
        metadata["resourceVersion"] = "12345".into();
    }
    assert_eq!(whole, moved, "a new revision changed more than that");
}

fn assert_well_formed(object: &Object) {
    for json in [object.bytes(), object.metadata_bytes()] {
        assert!(serde_json::from_slice::<IgnoredAny>(json).is_ok(), "{:?} is not JSON", String::from_utf8_lossy(json));
    }
}
