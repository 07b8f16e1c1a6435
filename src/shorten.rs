//! Cutting what a caller can make long. Whatever is shortened says so, after its first `bytes`.

use std::{borrow::Cow, io::Cursor};

use serde::Serialize;

pub const MARK: &str = "...(shortened)";

pub fn text(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes { text.into() } else { format!("{}{MARK}", &text[..text.floor_char_boundary(bytes)]).into() }
}

/// An object as JSON. Of a long one only the first entries are ever encoded, and `"shortened":true` follows them.
pub fn json(object: &impl Serialize, bytes: usize) -> String {
    let mut buffer = Cursor::new(vec![0; bytes].into_boxed_slice());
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    #[test]
    fn a_long_object_stays_json_wherever_it_is_cut() {
        const BYTES: usize = 2048;
        let brief = |object: &Value| super::json(object, BYTES - 64);
        for padding in 0..40 {
            let names: Vec<_> = (0..500).map(|number| format!("é,\"]{{\\{number}")).collect();
            let brief = brief(&json!({"a": "x".repeat(padding), "namespaces": {"b": "*", "c": names}}));
            let read: Value = serde_json::from_str(&brief).unwrap();
            let kept: Vec<String> = serde_json::from_value(read["namespaces"]["c"].clone()).unwrap();
            assert!(brief.len() <= BYTES && read["shortened"] == true && names.starts_with(&kept), "{brief}");
        }
        assert_eq!(brief(&json!({"a": "x".repeat(BYTES)})), r#"{"shortened":true}"#);
        assert_eq!(brief(&json!({"a": ["b"]})), r#"{"a":["b"]}"#);
    }
}
