//! Bounds on what callers can make large in an event. Whatever is shortened says so.

use std::{borrow::Cow, collections::BTreeMap, io::Cursor};

use serde::Serialize;

use crate::api::Identity;

/// For a URI, a user agent, a scope, and the groups or the extras of a user.
const LONG: usize = 2048;
/// More than any name that the API server takes for an object.
const SHORT: usize = 320;
const MARK: &str = "...(shortened)";

pub fn text(text: &str) -> Cow<'_, str> {
    within(text, LONG)
}

pub(super) fn name(name: &str) -> Cow<'_, str> {
    within(name, SHORT)
}

fn within(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes { text.into() } else { format!("{}{MARK}", &text[..text.floor_char_boundary(bytes)]).into() }
}

/// An object as JSON. Of a long one only the first entries are ever encoded, and `"shortened":true` follows them.
pub fn json(object: &impl Serialize) -> String {
    // With its ending it must still pass as a `text`.
    let mut buffer = Cursor::new([0; LONG - 64]);
    let is_whole = serde_json::to_writer(&mut buffer, object).is_ok();
    let written = &buffer.get_ref()[..usize::try_from(buffer.position()).unwrap_or_default()];
    if is_whole {
        return String::from_utf8_lossy(written).into_owned();
    }
    let Some((comma, open)) = last_comma(written) else { return r#"{"shortened":true}"#.to_owned() };
    let closing: String = open.get(1..).unwrap_or_default().chars().rev().collect();
    format!(r#"{}{closing},"shortened":true}}"#, String::from_utf8_lossy(&written[..comma]))
}

/// The last place between two values in the start of a JSON text, and what closes each bracket that is open there.
fn last_comma(json: &[u8]) -> Option<(usize, String)> {
    let (mut found, mut open, mut quoted) = (None, String::new(), false);
    let mut bytes = json.iter().enumerate();
    while let Some((index, byte)) = bytes.next() {
        match (byte, quoted) {
            (b'"', _) => quoted = !quoted,
            (b'\\', true) => _ = bytes.next(),
            (b'{', false) => open.push('}'),
            (b'[', false) => open.push(']'),
            (b'}' | b']', false) => _ = open.pop(),
            (b',', false) => found = Some((index, open.clone())),
            _ => {}
        }
    }
    found
}

/// Kubernetes' `UserInfo`. It is empty for a caller who is not known.
#[derive(Default, Serialize)]
pub(super) struct User<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    username: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    groups: Vec<Cow<'a, str>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    extra: BTreeMap<Cow<'a, str>, Vec<Cow<'a, str>>>,
}

impl<'a> User<'a> {
    pub fn of(identity: &'a Identity) -> Self {
        let (mut extra, mut room) = (BTreeMap::new(), LONG);
        for (key, values) in identity.extra() {
            if room == 0 {
                extra.insert(MARK.into(), Vec::new());
                break;
            }
            extra.insert(charged(key, &mut room), names(values, &mut room));
        }
        let groups = names(identity.groups(), &mut { LONG });
        Self { username: Some(name(identity.user())), uid: identity.uid().map(name), groups, extra }
    }
}

fn names<'a>(all: &'a [String], room: &mut usize) -> Vec<Cow<'a, str>> {
    let mut kept: Vec<_> = all.iter().map_while(|each| (*room > 0).then(|| charged(each, room))).collect();
    if kept.len() < all.len() {
        kept.push(format!("...(shortened: {} more)", all.len() - kept.len()).into());
    }
    kept
}

fn charged<'a>(text: &'a str, room: &mut usize) -> Cow<'a, str> {
    let text = name(text);
    *room = room.saturating_sub(text.len() + r#""","#.len());
    text
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_long_object_stays_json_wherever_it_is_cut() {
        for padding in 0..40 {
            let names: Vec<_> = (0..500).map(|number| format!("é,\"]{{\\{number}")).collect();
            let brief = super::json(&json!({"a": "x".repeat(padding), "namespaces": {"b": "*", "c": names}}));
            let read: Value = serde_json::from_str(&brief).unwrap();
            let kept: Vec<String> = serde_json::from_value(read["namespaces"]["c"].clone()).unwrap();
            assert!(brief.len() <= LONG && read["shortened"] == true && names.starts_with(&kept), "{brief}");
        }
        assert_eq!(super::json(&json!({"a": "x".repeat(LONG)})), r#"{"shortened":true}"#);
        assert_eq!(super::json(&json!({"a": ["b"]})), r#"{"a":["b"]}"#);
    }

    #[test]
    fn a_user_is_bounded_in_every_part() {
        let many = || (0..5000).map(|number| number.to_string());
        let extra = many().map(|key| (key, vec![String::new(); 9])).collect();
        let identity = Identity::new("€".repeat(5000), Some("u".repeat(5000)), many().collect(), extra).unwrap();
        let user = serde_json::to_value(User::of(&identity)).unwrap();
        assert!(user.to_string().len() < 3 * LONG, "{user}");
        for part in ["username", "uid", "groups", "extra"] {
            assert!(user[part].to_string().contains("(shortened"), "{part} of {user}");
        }
    }
}
