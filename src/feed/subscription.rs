//! A watcher's place on a feed.

use std::sync::Arc;

use super::{
    shared::Feed,
    subscribers::{Id, Subscriber, Watcher},
};
use crate::stream::{Budget, Ending};

/// Given up on drop.
pub struct Subscription {
    pub(super) feed: Arc<Feed>,
    pub(super) subscriber: Arc<Subscriber>,
    id: Id,
}

impl Subscription {
    /// Ends the watcher's control at once if the events that it needs are gone.
    pub fn new(feed: Arc<Feed>, watcher: Watcher, budget: Arc<Budget>) -> Self {
        let (id, subscriber) = feed.subscribe(watcher, budget);
        Self { feed, subscriber, id }
    }

    pub fn finisher(&self) -> Finisher {
        Finisher(self.feed.clone(), self.subscriber.clone())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.feed.unsubscribe(self.id);
    }
}

/// Ends a watch in order, with a last bookmark to resume from.
#[derive(Clone)]
pub struct Finisher(Arc<Feed>, Arc<Subscriber>);

impl Finisher {
    pub fn finish(&self, ending: Ending) {
        self.0.finish(&self.1, ending);
    }
}
