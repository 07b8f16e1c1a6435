//! Cuts the objects out of a list as it arrives, so that no page is ever held whole.
//!
//! This only counts brackets. Each object, and what is left of the list, then goes through a real parser.

use bytes::{Buf, Bytes, BytesMut};

use super::MAX_OBJECT_BYTES;
use crate::upstream::UpstreamError;

#[derive(Default)]
pub struct Items {
    /// Begins with the object that is being scanned, if there is one.
    buffer: BytesMut,
    scanned: usize,
    depth: usize,
    in_string: bool,
    in_array: bool,
    are_rows: bool,
    /// The list without its objects, and without spaces.
    outline: Vec<u8>,
}

impl Items {
    pub fn push(&mut self, chunk: &[u8]) -> Result<(), UpstreamError> {
        if self.scanned.max(self.outline.len()) > MAX_OBJECT_BYTES {
            return Err(UpstreamError::unreadable("the API server sent an object without an end"));
        }
        self.buffer.extend_from_slice(chunk);
        Ok(())
    }

    /// Whether the objects so far are rows of a Table.
    pub fn are_rows(&self) -> bool {
        self.are_rows
    }

    pub fn outline(&self) -> &[u8] {
        &self.outline
    }

    pub fn held_bytes(&self) -> usize {
        self.buffer.len() + self.outline.len()
    }

    pub fn pop(&mut self) -> Option<Bytes> {
        loop {
            let in_object = self.in_array && self.depth > 2;
            let found = if in_object { self.scan_object()? } else { self.scan_outline()? };
            if found {
                return Some(self.buffer.split_to(std::mem::take(&mut self.scanned)).freeze());
            }
        }
    }

    /// Moves past the rest of a string. `None`, here and below, if the input ends first.
    fn scan_string(&mut self) -> Option<()> {
        while self.in_string {
            let rest = &self.buffer[self.scanned..];
            let Some(at) = memchr::memchr2(b'"', b'\\', rest) else {
                self.scanned += rest.len();
                return None;
            };
            self.scanned += at;
            self.in_string = rest[at] == b'\\';
            let length = if self.in_string { rest.get(at + 1).map(|_| 2)? } else { 1 };
            self.scanned += length;
        }
        Some(())
    }

    fn scan_byte(&mut self) -> Option<u8> {
        let byte = *self.buffer.get(self.scanned)?;
        self.scanned += 1;
        match byte {
            b'"' => self.in_string = true,
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        Some(byte)
    }

    fn scan_object(&mut self) -> Option<bool> {
        while self.depth > 2 {
            self.scan_string()?;
            self.scan_byte()?;
        }
        Some(true)
    }

    fn scan_outline(&mut self) -> Option<bool> {
        let is_kept = if self.in_string {
            self.scan_string()?;
            true
        } else {
            match (self.scan_byte()?, self.in_array) {
                (b'{' | b'[', true) => return Some(false),
                (b',', true) | (b' ' | b'\t' | b'\r' | b'\n', _) => false,
                (b'[', false) if self.depth == 2 => {
                    let are_rows = self.outline.ends_with(br#""rows":"#);
                    self.in_array = are_rows || self.outline.ends_with(br#""items":"#);
                    self.are_rows |= are_rows;
                    true
                }
                _ => {
                    self.in_array &= self.depth == 2;
                    true
                }
            }
        };
        self.outline.extend(self.buffer[..self.scanned].iter().filter(|_| is_kept));
        self.buffer.advance(std::mem::take(&mut self.scanned));
        Some(false)
    }
}
