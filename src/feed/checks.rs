//! The checks of `crate::fuzzing` that need this module's private parts.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    Object, ResourceType,
    wire::{Lines, UpstreamEvent, parse_event},
};
use crate::api::TypeKey;

pub(super) fn pods() -> ResourceType {
    ResourceType::built_in(TypeKey::new("", "v1", "pods"), "Pod", true)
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
            }
            Ok(UpstreamEvent::Bookmark(revision)) => assert!(revision > 0),
            Err(_) => {}
        }
    }
}

/// An item of a list.
pub fn cached_object(data: &[u8]) {
    let json = String::from_utf8_lossy(data);
    let Ok(object) = Object::parse(&pods(), &json, Box::default()) else { return };
    let restamped = object.at_revision(12_345);
    assert_well_formed(&object);
    assert_well_formed(&restamped);

    let parse = |json| serde_json::from_slice::<Value>(json).ok().filter(|value| value["metadata"].is_object());
    let (Some(mut whole), Some(moved)) = (parse(object.json()), parse(restamped.json())) else { return };
    let metadata = &mut whole["metadata"];
    assert_eq!(object.name(), metadata["name"].as_str().unwrap_or_default());
    assert_eq!(object.namespace(), metadata["namespace"].as_str().unwrap_or_default());
    assert_eq!(serde_json::from_slice::<Value>(object.metadata_json()).ok().as_ref(), Some(&*metadata));
    if !metadata["resourceVersion"].is_null() {
        metadata["resourceVersion"] = "12345".into();
    }
    assert_eq!(whole, moved, "a new revision changed more than that");
}

fn assert_well_formed(object: &Object) {
    for json in [object.json(), object.metadata_json()] {
        assert!(serde_json::from_slice::<IgnoredAny>(json).is_ok(), "{:?} is not JSON", String::from_utf8_lossy(json));
    }
}
