//! An event on its way to one tenant, which pays for it once however many of its watchers get it.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{
    api::Form,
    feed::event::{Change, Event},
    stream::{Budget, Charge},
};

/// A form, what the watcher sees, and whether a Table's columns are included.
type Shape = (Form, Change, bool);

pub struct Delivery {
    pub(in crate::feed) event: Arc<Event>,
    /// Whether the tenant was within its budget before this.
    pub(super) fits: bool,
    charge: Charge,
    first_frame: OnceLock<(Shape, Bytes)>,
    other_frames: Mutex<Vec<(Shape, Bytes)>>,
}

impl Delivery {
    pub(in crate::feed) fn new(event: Arc<Event>, budget: &Arc<Budget>) -> Arc<Self> {
        let (fits, charge) = (!budget.is_exceeded(), Charge::of(budget.clone(), event.weight()));
        Arc::new(Self { event, fits, charge, first_frame: OnceLock::new(), other_frames: Mutex::default() })
    }

    /// The event's line in one shape, built only once.
    pub(in crate::feed) fn frame(&self, shape: Shape, build: impl Fn() -> Vec<u8>) -> Bytes {
        let build = || (shape, self.charge.budget().hold(build()));
        let first = self.first_frame.get_or_init(build);
        if first.0 == shape {
            return first.1.clone();
        }
        let mut others = self.other_frames.lock();
        let index = others.iter().position(|built| built.0 == shape).unwrap_or_else(|| {
            others.push(build());
            others.len() - 1
        });
        others[index].1.clone()
    }
}
