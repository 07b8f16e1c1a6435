//! The objects that a response has yet to send.
//!
//! A slow reader must not keep old versions alive for free. So they are kept only if the tenant can easily pay for
//! all of them. Otherwise they are borrowed from the cache, and a reader that is slower than the history fails.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use crate::{
    feed::object::Object,
    stream::{Budget, Charge},
};

enum Held {
    Kept(Arc<Object>),
    Borrowed(Weak<Object>),
}

impl Held {
    fn cost(&self) -> usize {
        size_of::<Self>() + if let Self::Kept(object) = self { object.size() } else { 0 }
    }
}

/// A borrowed version has left the cache and its history.
#[derive(Debug, thiserror::Error)]
#[error("the objects changed too much while they were being sent")]
pub struct Outdated;

pub(super) struct Unsent {
    objects: VecDeque<Held>,
    charge: Charge,
}

impl Unsent {
    pub fn new(objects: Vec<Arc<Object>>, budget: &Arc<Budget>) -> Self {
        let size: usize = objects.iter().map(|object| object.size()).sum();
        let keeps_all = budget.can_spare(size);
        // What came from upstream has no other holder.
        let hold = |object| {
            if keeps_all || Arc::strong_count(&object) == 1 {
                Held::Kept(object)
            } else {
                Held::Borrowed(Arc::downgrade(&object))
            }
        };
        let objects: VecDeque<_> = objects.into_iter().map(hold).collect();
        Self { charge: Charge::of(budget.clone(), objects.iter().map(Held::cost).sum()), objects }
    }

    pub fn budget(&self) -> &Arc<Budget> {
        self.charge.budget()
    }

    pub fn len(&self) -> usize {
        self.objects.len()
    }

    /// The next object, and whether it is paid for.
    pub fn peek(&self) -> Result<Option<(Arc<Object>, bool)>, Outdated> {
        Ok(match self.objects.front() {
            None => None,
            Some(Held::Kept(object)) => Some((object.clone(), true)),
            Some(Held::Borrowed(object)) => Some((object.upgrade().ok_or(Outdated)?, false)),
        })
    }

    pub fn advance(&mut self) {
        self.charge.release(self.objects.pop_front().map_or(0, |held| held.cost()));
    }
}
