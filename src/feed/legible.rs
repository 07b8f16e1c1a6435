//! Reading JSON that is not UTF-8. The API server stores and repeats such bytes in raw fields, as in `managedFields`.

use std::borrow::Cow;

use serde_json::value::RawValue;

/// Bytes, and text of the same length that a parser can find its way in.
pub struct Legible<'a> {
    bytes: &'a [u8],
    text: Cow<'a, str>,
}

impl<'a> Legible<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let masked = |_| {
            let mut text = String::with_capacity(bytes.len());
            for chunk in bytes.utf8_chunks() {
                text.push_str(chunk.valid());
                text.extend(chunk.invalid().iter().map(|_| '?'));
            }
            Cow::Owned(text)
        };
        Self { bytes, text: str::from_utf8(bytes).map_or_else(masked, Cow::Borrowed) }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Where a value that was parsed from the text begins.
    pub fn offset_of(&self, part: &RawValue) -> usize {
        part.get().as_ptr().addr() - self.text.as_ptr().addr()
    }

    pub fn original(&self, part: &RawValue) -> &'a [u8] {
        &self.bytes[self.offset_of(part)..][..part.get().len()]
    }
}
