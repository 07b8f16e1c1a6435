//! Cuts the objects out of a list in protobuf as it arrives.

use bytes::{Buf, Bytes, BytesMut};

use super::MAX_OBJECT_BYTES;
use crate::api::protobuf::{self, ENVELOPED, Header, MAGIC, Malformed};

const LIST_METADATA: u32 = 1;
const ITEM: u32 = 2;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Start,
    BeforeList,
    /// With this many bytes of it left.
    InList(usize),
    AfterList,
}

#[derive(Default)]
pub struct ProtobufItems {
    /// Begins with a field.
    buffer: BytesMut,
    place: Place,
    metadata: Vec<u8>,
}

impl ProtobufItems {
    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    pub fn held_bytes(&self) -> usize {
        self.buffer.len() + self.metadata.len()
    }

    /// `None` until more has been pushed.
    pub fn pop(&mut self) -> Result<Option<Bytes>, Malformed> {
        if self.place == Place::Start {
            match self.buffer.get(..MAGIC.len()) {
                None => return Ok(None),
                Some(MAGIC) => self.buffer.advance(MAGIC.len()),
                Some(_) => return Err(Malformed),
            }
            self.place = Place::BeforeList;
        }
        while let Some(Header { number, content, .. }) = Header::read(&self.buffer)? {
            let within = |left| if left == 0 { Place::AfterList } else { Place::InList(left) };
            let next = match (self.place, number) {
                (Place::BeforeList, ENVELOPED) => {
                    self.buffer.advance(content.start);
                    self.place = within(content.len());
                    continue;
                }
                (Place::AfterList, ENVELOPED) => return Err(Malformed),
                (Place::InList(left), _) => within(left.checked_sub(content.end).ok_or(Malformed)?),
                (outside, _) => outside,
            };
            if content.end > MAX_OBJECT_BYTES {
                return Err(Malformed);
            } else if content.end > self.buffer.len() {
                break;
            }
            let field = self.buffer.split_to(content.end).freeze().slice(content);
            match (std::mem::replace(&mut self.place, next), number) {
                (Place::InList(_), ITEM) => return Ok(Some(field)),
                (Place::InList(_), LIST_METADATA) => self.metadata = field.to_vec(),
                _ => {}
            }
        }
        Ok(None)
    }

    /// The list's resource version and continue token. Fails unless all of it has been popped.
    pub fn finish(&self) -> Result<(String, String), Malformed> {
        if self.place != Place::AfterList || !self.buffer.is_empty() {
            return Err(Malformed);
        }
        let text = |number| protobuf::content(&self.metadata, number).map(protobuf::text);
        Ok((text(2)?, text(3)?))
    }
}
