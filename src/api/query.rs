//! Query strings, read as the API server reads them.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const MAX_PAIRS: usize = 10_000;

pub struct Query<'a> {
    pairs: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    /// Whether a pair was dropped for a `;` or a bad escape, or holds bytes that are not UTF-8.
    pub malformed: bool,
    /// Newer servers take such a query for an empty one, and would then do more than what was authorized here.
    pub has_too_many_pairs: bool,
}

impl<'a> Query<'a> {
    pub fn parse(query: &'a str) -> Self {
        let has_too_many_pairs = query.split('&').nth(MAX_PAIRS).is_some();
        let mut parsed = Self { pairs: Vec::new(), malformed: false, has_too_many_pairs };
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            if pair.contains(';') || !escapes_are_valid(pair) {
                parsed.malformed = true;
                continue;
            }
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let (key, value) = (decode(key), decode(value));
            parsed.malformed |= [&key, &value].iter().any(|text| text.contains(char::REPLACEMENT_CHARACTER));
            parsed.pairs.push((key, value));
        }
        parsed
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs.iter().map(|(key, value)| (&**key, &**value))
    }

    /// The first value wins.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.pairs().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    /// Only `0` and `false` are false; an empty value is true.
    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key).map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }
}

/// The same list of the current state. All else keeps its bytes.
pub fn without_revision(target: &str) -> String {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let key = |pair: &str| decode(pair.split_once('=').map_or(pair, |(key, _)| key)).into_owned();
    // The server's cache answers revision 0 whole, and some clients count on that.
    let is_unpaged = Query::parse(query).get("resourceVersion") == Some("0");
    let rest = query.split('&').filter(|pair| match &*key(pair) {
        "resourceVersion" | "resourceVersionMatch" => false,
        "limit" => !is_unpaged,
        _ => true,
    });
    format!("{path}?{}", rest.collect::<Vec<_>>().join("&"))
}

pub(super) fn escapes_are_valid(text: &str) -> bool {
    text.split('%')
        .skip(1)
        .all(|rest| rest.as_bytes().get(..2).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit)))
}

fn decode(text: &str) -> Cow<'_, str> {
    if text.contains('+') {
        return percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned().into();
    }
    percent_decode_str(text).decode_utf8_lossy()
}

/// Makes `text` one key or value of a query, or one segment of a path if `RequestInfo::is_segment` holds for it.
pub fn escape(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}
