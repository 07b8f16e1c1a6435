//! A watch, as chunks of whole JSON lines.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    SMALL_CHUNK_BYTES,
    lines::LineWriter,
    parts::Parts,
    unsent::{Outdated, Unsent},
};
use crate::{
    api::Form,
    feed::{Listing, Object, ResourceType, Subscription, event::Change, fan_out::Item},
    stream::{Budget, Control, Ending},
};

/// Large enough to amortise a write, and small enough that a stalled reader holds little.
const CHUNK_BYTES: usize = 60 * 1024;

pub struct WatchEncoder {
    lines: LineWriter,
    control: Arc<Control>,
    budget: Arc<Budget>,
    initial: Option<Box<InitialState>>,
    subscription: Option<Subscription>,
    /// Taken from the mailbox, but too large for the last chunk.
    put_back: Option<Item>,
}

struct InitialState {
    unsent: Unsent,
    revision: u64,
    end_bookmark: bool,
}

pub enum Next {
    /// With the highest revision in it.
    Chunk(Bytes, u64),
    /// All that was queued has been sent.
    Idle,
    /// The next line is large, and the tenant is over its budget. The control is woken when that ends.
    NoRoom,
}

/// A chunk that is being filled.
struct Chunk {
    out: Vec<u8>,
    size: usize,
    revision: u64,
}

impl Chunk {
    /// A line that is larger than a chunk goes alone.
    fn takes(&self, length: usize) -> bool {
        self.out.is_empty() || self.out.len() + length <= self.size
    }
}

impl WatchEncoder {
    /// Without a subscription there are no events.
    pub fn new(
        kind: Arc<ResourceType>,
        form: Form,
        subscription: Option<Subscription>,
        control: Arc<Control>,
        budget: Arc<Budget>,
    ) -> Self {
        let mut lines = LineWriter::new(kind, form);
        subscription.as_ref().inspect(|subscription| lines.learn(&subscription.presentation()));
        Self { lines, control, budget, initial: None, subscription, put_back: None }
    }

    /// Starts the watch with an ADDED for each object, and with the bookmark that closes those if `end_bookmark`.
    pub fn start_with(&mut self, state: Listing, end_bookmark: bool) {
        self.lines.learn(&state.presentation);
        drop(state.charge);
        let unsent = Unsent::new(state.objects, &self.budget);
        self.initial = Some(Box::new(InitialState { unsent, revision: state.revision, end_bookmark }));
    }

    pub fn next_chunk(&mut self) -> Next {
        let size = if self.budget.is_exceeded() { SMALL_CHUNK_BYTES } else { CHUNK_BYTES };
        let mut chunk = Chunk { out: Vec::new(), size, revision: 0 };
        let outcome = match self.fill_with_state(&mut chunk) {
            Ok(()) if self.initial.is_none() => self.fill_with_events(&mut chunk),
            other => other.map(|()| None),
        };
        match outcome {
            Ok(Some(frame)) => Next::Chunk(frame, chunk.revision),
            Ok(None) if !chunk.out.is_empty() => Next::Chunk(self.budget.hold(chunk.out), chunk.revision),
            Ok(None) if self.initial.is_some() || self.put_back.is_some() => Next::NoRoom,
            Ok(None) => Next::Idle,
            Err(Outdated) => {
                self.control.end(Ending::TooOld);
                Next::NoRoom
            }
        }
    }

    pub fn bookmark(&mut self, revision: u64) -> Bytes {
        let mut out = Vec::new();
        self.lines.bookmark(&mut out, revision, false);
        self.budget.hold(out)
    }

    /// A line is never cut, so a large object that is not paid for yet has to wait for room in the budget.
    fn may_write(&self, chunk: &Chunk, object: &Object, is_paid_for: bool) -> bool {
        let length = Parts::of(object).length(self.lines.form);
        chunk.takes(length)
            && (is_paid_for || length <= SMALL_CHUNK_BYTES || self.budget.has_room_or_wake(&self.control))
    }

    fn fill_with_state(&mut self, chunk: &mut Chunk) -> Result<(), Outdated> {
        let Some(mut initial) = self.initial.take() else { return Ok(()) };
        chunk.revision = initial.revision;
        while let Some((object, is_paid_for)) = initial.unsent.peek()? {
            if !self.may_write(chunk, &object, is_paid_for) {
                self.initial = Some(initial);
                return Ok(());
            }
            self.lines.change(&mut chunk.out, Change::Added, &object);
            initial.unsent.advance();
        }
        if initial.end_bookmark {
            self.lines.bookmark(&mut chunk.out, initial.revision, true);
        }
        Ok(())
    }

    fn take(&mut self) -> Option<(Item, bool)> {
        self.put_back.take().map(|item| (item, true)).or_else(|| self.subscription.as_ref()?.subscriber.take())
    }

    /// Returns a shared frame if that is the whole chunk.
    fn fill_with_events(&mut self, chunk: &mut Chunk) -> Result<Option<Bytes>, Outdated> {
        while let Some((item, more)) = self.take() {
            match &item {
                Item::Columns(presentation) => self.lines.learn(presentation),
                Item::Bookmark(position) => {
                    self.lines.bookmark(&mut chunk.out, *position, false);
                    chunk.revision = *position;
                }
                Item::Live(delivery, seen) if chunk.takes(delivery.event.object.size()) => {
                    let frame = self.lines.live_event(delivery, *seen);
                    chunk.revision = delivery.event.object.revision;
                    if chunk.out.is_empty() && (!more || frame.len() > SMALL_CHUNK_BYTES) {
                        return Ok(Some(frame));
                    }
                    chunk.out.extend_from_slice(&frame);
                }
                Item::Past(event, seen)
                    if let event = event.upgrade().ok_or(Outdated)?
                        && self.may_write(chunk, &event.object, false) =>
                {
                    self.lines.past_event(&mut chunk.out, &event, *seen);
                    chunk.revision = event.object.revision;
                }
                Item::Live(..) | Item::Past(..) => {
                    self.put_back = Some(item);
                    break;
                }
            }
        }
        Ok(None)
    }
}
