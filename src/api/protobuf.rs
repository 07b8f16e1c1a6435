//! The API server's protobuf, read and written a field at a time.
//!
//! There are no schemas here. A message that was decoded by one would lose the fields that a newer server has added.

use std::ops::Range;

use prost::encoding::{WireType, decode_varint, encode_key, encode_varint, encoded_len_varint};

/// Begins an envelope, which names the type of the message in it.
pub const MAGIC: &[u8] = b"k8s\0";
/// Ends an envelope: an empty `contentEncoding` and `contentType`.
pub const ENVELOPE_TAIL: &[u8] = b"\x1a\x00\x22\x00";
/// The number of an envelope's message.
pub const ENVELOPED: u32 = 2;
/// A watch's frame begins with its length, in this many bytes.
pub const FRAME_PREFIX: usize = 4;
const MAX_VARINT_BYTES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// What is known of a field before its content has arrived.
pub struct Header {
    pub number: u32,
    /// Where the content lies, counted from the start of the field.
    pub content: Range<usize>,
    /// Set in place of any content.
    integer: Option<u64>,
}

/// A varint and its length, or `None` if it is not whole yet.
fn varint(bytes: &[u8]) -> Result<Option<(u64, usize)>, Malformed> {
    match bytes.iter().take(MAX_VARINT_BYTES).position(|byte| *byte < 0x80) {
        Some(last) => Ok(Some((decode_varint(&mut &*bytes).map_err(|_| Malformed)?, last + 1))),
        None if bytes.len() < MAX_VARINT_BYTES => Ok(None),
        None => Err(Malformed),
    }
}

impl Header {
    /// `None` if `bytes` ends within it.
    pub fn read(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        let Some((key, start)) = varint(bytes)? else { return Ok(None) };
        let number = u32::try_from(key >> 3).ok().filter(|number| *number > 0).ok_or(Malformed)?;
        let (start, length, integer) = match WireType::try_from(key & 7).map_err(|_| Malformed)? {
            WireType::ThirtyTwoBit => (start, 4, None),
            WireType::SixtyFourBit => (start, 8, None),
            WireType::StartGroup | WireType::EndGroup => return Err(Malformed),
            wire_type => match varint(&bytes[start..])? {
                None => return Ok(None),
                Some((value, size)) if wire_type == WireType::Varint => (start + size, 0, Some(value)),
                Some((length, size)) => (start + size, usize::try_from(length).map_err(|_| Malformed)?, None),
            },
        };
        Ok(Some(Self { number, content: start..start.checked_add(length).ok_or(Malformed)?, integer }))
    }
}

pub struct Field<'a> {
    pub number: u32,
    /// A string or a message.
    pub content: &'a [u8],
    pub integer: Option<u64>,
    /// Where it lies in its message, with its header.
    pub span: Range<usize>,
}

/// A message's fields in order, up to the first error.
pub fn fields(message: &[u8]) -> impl Iterator<Item = Result<Field<'_>, Malformed>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let rest = message.get(at..).filter(|rest| !rest.is_empty())?;
        let field = Header::read(rest).ok().flatten().and_then(|Header { number, content, integer }| {
            Some(Field { number, content: rest.get(content.clone())?, integer, span: at..at + content.end })
        });
        at = field.as_ref().map_or(message.len(), |field| field.span.end);
        Some(field.ok_or(Malformed))
    })
}

/// The last field with this number, as that is the one that a decoder keeps.
pub fn field(message: &[u8], number: u32) -> Result<Option<Field<'_>>, Malformed> {
    fields(message).try_fold(None, |found, field| field.map(|it| if it.number == number { Some(it) } else { found }))
}

/// The string or message with this number. One that is absent is empty.
pub fn content(message: &[u8], number: u32) -> Result<&[u8], Malformed> {
    Ok(field(message, number)?.map_or(&[], |field| field.content))
}

/// A string as the server spells it in JSON, where each byte that is not UTF-8 is replaced.
pub fn text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    text
}

/// The message in an envelope.
pub fn open_envelope(envelope: &[u8]) -> Result<&[u8], Malformed> {
    Ok(field(envelope.strip_prefix(MAGIC).ok_or(Malformed)?, ENVELOPED)?.ok_or(Malformed)?.content)
}

/// The size of a field with this much content and a number below 16.
pub fn field_size(length: usize) -> usize {
    1 + encoded_len_varint(length as u64) + length
}

/// All of a field but its content.
pub fn put_header(out: &mut Vec<u8>, number: u32, length: usize) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

pub fn put(out: &mut Vec<u8>, number: u32, content: &[u8]) {
    put_header(out, number, content.len());
    out.extend_from_slice(content);
}

pub fn put_integer(out: &mut Vec<u8>, number: u32, value: u64) {
    encode_key(number, WireType::Varint, out);
    encode_varint(value, out);
}

/// A message of strings and messages.
pub fn message(fields: &[(u32, &[u8])]) -> Vec<u8> {
    let mut out = Vec::new();
    for (number, content) in fields {
        put(&mut out, *number, content);
    }
    out
}

/// An envelope up to the header of its message.
pub fn envelope_head(api_version: &str, kind: &str) -> Vec<u8> {
    [MAGIC, &message(&[(1, &message(&[(1, api_version.as_bytes()), (2, kind.as_bytes())]))])].concat()
}

/// One event of a watch. `head` is an `envelope_head`.
pub fn put_frame(out: &mut Vec<u8>, event_type: &str, head: &[u8], object: &[u8]) {
    let envelope = head.len() + field_size(object.len()) + ENVELOPE_TAIL.len();
    let event = field_size(event_type.len()) + field_size(field_size(envelope));
    out.reserve(FRAME_PREFIX + event);
    out.extend(u32::try_from(event).expect("an object is far smaller than 4 GiB").to_be_bytes());
    put(out, 1, event_type.as_bytes());
    put_header(out, 2, field_size(envelope));
    put_header(out, 1, envelope);
    out.extend_from_slice(head);
    put(out, ENVELOPED, object);
    out.extend_from_slice(ENVELOPE_TAIL);
}

/// The size of the frame that `stream` begins with, once its prefix is there.
pub fn frame_size(stream: &[u8]) -> Option<usize> {
    Some(FRAME_PREFIX.saturating_add(u32::from_be_bytes(*stream.first_chunk()?) as usize))
}

/// An event's type, and the envelope of its object.
pub fn open_frame(frame: &[u8]) -> Result<(&[u8], &[u8]), Malformed> {
    let event = frame.get(FRAME_PREFIX..).ok_or(Malformed)?;
    Ok((content(event, 1)?, content(content(event, 2)?, 1)?))
}
