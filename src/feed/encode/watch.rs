//! A watch, as chunks of whole events.

use std::{collections::VecDeque, sync::Arc, task::Context};

use bytes::Bytes;

use super::{SMALL_CHUNK_BYTES, lines::LineWriter, mute::Mute, parts::Parts, script::Step};
use crate::{
    api::Form,
    feed::{
        Listing, Object, ResourceType, Subscription, Watcher,
        event::{Change, Event},
        fan_out::Item,
        transition::{Batch, MAX_UNSENT},
        unsent::{Outdated, Unsent},
    },
    stream::{Budget, Control, Ending},
};

/// Large enough to amortise a write, and small enough that a stalled reader holds little.
const CHUNK_BYTES: usize = 60 * 1024;

pub struct WatchEncoder {
    lines: LineWriter,
    subscription: Subscription,
    control: Arc<Control>,
    budget: Arc<Budget>,
    /// What goes before the next item of the mailbox.
    script: VecDeque<Step>,
    /// No line so far, or in the script, has a higher one.
    revision: u64,
    /// Whether the last line was an object of the script, whose old revision is no position to resume from.
    is_in_mid_state: bool,
    /// Taken from the mailbox, but too large for the last chunk.
    put_back: Option<Item>,
    mute: Option<Box<Mute>>,
}

pub enum Next {
    /// With the highest revision in it.
    Chunk(Bytes, u64),
    /// All that was queued has been sent.
    Idle,
    /// There is more, but it waits for room in the tenant's budget or for another watch.
    Later,
}

/// A chunk that is being filled.
struct Chunk {
    out: Vec<u8>,
    size: usize,
    /// A frame that other watchers share, if that is the whole chunk.
    shared: Option<Bytes>,
}

impl Chunk {
    /// A line that is larger than a chunk goes alone.
    fn takes(&self, length: usize) -> bool {
        self.out.is_empty() || self.out.len() + length <= self.size
    }
}

impl WatchEncoder {
    pub fn new(kind: Arc<ResourceType>, form: Form, subscription: Subscription) -> Self {
        let mut lines = LineWriter::new(kind, form);
        lines.learn(&subscription.seat.presentation());
        let Watcher { control, budget, after, .. } = subscription.seat.watcher();
        let (control, budget, revision, script) = (control.clone(), budget.clone(), *after, VecDeque::new());
        Self {
            lines,
            subscription,
            control,
            budget,
            script,
            revision,
            is_in_mid_state: false,
            put_back: None,
            mute: None,
        }
    }

    /// Starts the watch with an ADDED for each object, and with the bookmark that closes those if `end_bookmark`.
    pub fn start_with(&mut self, state: Listing, end_bookmark: bool) {
        self.lines.learn(&state.presentation);
        drop(state.charge);
        let batch =
            Batch { change: Change::Added, unsent: Unsent::new(state.objects, &self.budget), turns: Vec::new() };
        self.script.push_back(Step::Objects { batch, is_made_up: false });
        self.script.extend(end_bookmark.then_some(Step::Bookmark { ends_initial_events: true }));
    }

    /// Takes the transitions that are ready. From now on, whatever is queued of a revoked part is dropped.
    pub fn expect_transitions(&mut self) {
        for transition in self.subscription.seat.take_transitions() {
            Mute::add(&mut self.mute, transition);
        }
        if self.mute.as_ref().is_some_and(|mute| mute.transitions.len() > MAX_UNSENT || mute.check().is_err()) {
            self.control.end(Ending::ScopeChanged);
        }
    }

    /// The revision from which a client that has read everything would resume, and miss nothing.
    pub fn resume_point(&self) -> Option<u64> {
        (self.mute.is_none() && self.script.is_empty() && !self.is_in_mid_state).then_some(self.revision)
    }

    pub fn has_feed(&self) -> bool {
        self.subscription.seat.feed().is_some()
    }

    pub fn bookmark(&mut self, revision: u64) -> Option<Bytes> {
        let mut out = Vec::new();
        (revision > self.revision).then(|| self.write_bookmark(&mut out, revision, false))?;
        Some(self.budget.hold(out))
    }

    pub fn next_chunk(&mut self, context: &mut Context<'_>) -> Next {
        let size = if self.budget.is_exceeded() { SMALL_CHUNK_BYTES } else { CHUNK_BYTES };
        let mut chunk = Chunk { out: Vec::new(), size, shared: None };
        if self.fill(&mut chunk, context).is_err() {
            self.control.end(Ending::TooOld);
            return Next::Later;
        }
        match chunk.shared {
            Some(frame) => Next::Chunk(frame, self.revision),
            None if !chunk.out.is_empty() => Next::Chunk(self.budget.hold(chunk.out), self.revision),
            None if self.script.is_empty() && self.put_back.is_none() => Next::Idle,
            None => Next::Later,
        }
    }

    fn fill(&mut self, chunk: &mut Chunk, context: &mut Context<'_>) -> Result<(), Outdated> {
        while chunk.shared.is_none() {
            if let Some(mut step) = self.script.pop_front() {
                if !self.perform(&mut step, chunk, context)? {
                    self.script.push_front(step);
                    break;
                }
                if self.script.is_empty() {
                    self.script.shrink_to_fit();
                    self.mute.take_if(|mute| mute.transitions.is_empty());
                }
            } else {
                let next = self.put_back.take().map(|item| (item, true));
                let Some((item, more)) = next.or_else(|| self.subscription.seat.subscriber.take()) else { break };
                if !self.write_item(&item, more, chunk)? {
                    self.put_back = Some(item);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Returns whether the step is done.
    fn perform(&mut self, step: &mut Step, chunk: &mut Chunk, context: &mut Context<'_>) -> Result<bool, Outdated> {
        match step {
            Step::Cue(cue) => return Ok(cue.as_mut().poll(context).is_ready()),
            Step::Objects { batch, is_made_up } => return self.write_batch(batch, *is_made_up, chunk),
            Step::Settle(scope) => {
                let held = self.mute.as_mut().map(|mute| mute.settle(scope)).unwrap_or_default();
                let batch =
                    Batch { change: Change::Deleted, unsent: Unsent::new(held, &self.budget), turns: Vec::new() };
                self.script.push_front(Step::Objects { batch, is_made_up: true });
            }
            Step::Bookmark { ends_initial_events } => {
                self.write_bookmark(&mut chunk.out, self.revision, *ends_initial_events);
            }
        }
        Ok(true)
    }

    fn write_batch(&mut self, batch: &mut Batch, is_made_up: bool, chunk: &mut Chunk) -> Result<bool, Outdated> {
        while let Some((object, is_paid_for)) = batch.unsent.peek()? {
            if !self.mute.as_mut().map_or(Ok(false), |mute| mute.drops_object(batch.change, &object))? {
                if !self.may_write(chunk, &object, is_paid_for) {
                    return Ok(false);
                }
                let write = if is_made_up { LineWriter::made_up } else { LineWriter::change };
                write(&mut self.lines, &mut chunk.out, batch.change, &object);
                self.is_in_mid_state = true;
            }
            batch.unsent.advance();
        }
        Ok(true)
    }

    /// Returns whether the item is done with.
    fn write_item(&mut self, item: &Item, more: bool, chunk: &mut Chunk) -> Result<bool, Outdated> {
        match item {
            Item::Columns(presentation) => self.lines.learn(presentation),
            Item::Bookmark(position) => self.write_bookmark(&mut chunk.out, (*position).max(self.revision), false),
            Item::Transition => {
                let Some(transition) = self.mute.as_mut().and_then(|mute| mute.transitions.pop_front()) else {
                    return Ok(false);
                };
                // A watch without a feed has the cluster's revision in its bookmarks. A resume from there would skip
                // what this feed has yet to hear of.
                if transition.revision < self.revision && self.lines.kind.has_bookmarks() {
                    self.control.end(Ending::ScopeChanged);
                    return Err(Outdated);
                }
                self.lines.learn(&transition.presentation);
                self.revision = self.revision.max(transition.revision);
                let is_behind = self.mute.as_ref().is_some_and(|mute| !mute.transitions.is_empty());
                let bookmarks = self.subscription.seat.watcher().bookmarks;
                self.script.extend(Step::of_transition(transition, bookmarks, is_behind));
            }
            Item::Live(delivery, seen) if !self.is_muted(&delivery.event, *seen)? => {
                if !chunk.takes(delivery.event.object.size()) {
                    return Ok(false);
                }
                match self.lines.live_event(delivery, *seen) {
                    frame if chunk.out.is_empty() && (!more || frame.len() > SMALL_CHUNK_BYTES) => {
                        chunk.shared = Some(frame);
                    }
                    frame => chunk.out.extend_from_slice(&frame),
                }
                self.note_position(delivery.event.object.revision);
            }
            Item::Live(..) => {}
            Item::Past(event, seen) => {
                let event = event.upgrade().ok_or(Outdated)?;
                if !self.is_muted(&event, *seen)? {
                    if !self.may_write(chunk, &event.object, false) {
                        return Ok(false);
                    }
                    self.lines.past_event(&mut chunk.out, &event, *seen);
                    self.note_position(event.object.revision);
                }
            }
        }
        Ok(true)
    }

    fn is_muted(&mut self, event: &Event, seen: Change) -> Result<bool, Outdated> {
        self.mute.as_mut().map_or(Ok(false), |mute| mute.drops_event(event, seen))
    }

    /// A line is never cut, so a large object that is not paid for yet has to wait for room in the budget.
    fn may_write(&self, chunk: &Chunk, object: &Object, is_paid_for: bool) -> bool {
        let length = Parts::of(object).length(self.lines.form);
        chunk.takes(length)
            && (is_paid_for || length <= SMALL_CHUNK_BYTES || self.budget.has_room_or_wake(&self.control))
    }

    fn write_bookmark(&mut self, out: &mut Vec<u8>, revision: u64, ends_initial_events: bool) {
        self.lines.bookmark(out, revision, ends_initial_events);
        self.note_position(revision);
    }

    fn note_position(&mut self, revision: u64) {
        (self.revision, self.is_in_mid_state) = (self.revision.max(revision), false);
    }
}
