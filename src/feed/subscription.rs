//! Where a watcher's events come from: its place on a feed, or an upstream watch of its own.

use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use super::{
    fan_out::{Subscriber, Watcher},
    listing::Presentation,
    scope::Scope,
    shared::Feed,
};
use crate::stream::Ending;

/// Given up on drop.
pub struct Subscription {
    pub(super) subscriber: Arc<Subscriber>,
    source: Source,
}

enum Source {
    Feed(Arc<Feed>, Scope),
    Relay { _task: AbortOnDropHandle<()> },
}

impl Subscription {
    /// Ends the watcher's control at once if the events that it needs are gone.
    pub fn new(feed: Arc<Feed>, scope: Scope, watcher: Watcher) -> Self {
        let subscriber = Subscriber::new(watcher);
        feed.subscribe(&subscriber, &scope);
        Self { subscriber, source: Source::Feed(feed, scope) }
    }

    pub(super) fn of_relay(subscriber: Arc<Subscriber>, task: AbortOnDropHandle<()>) -> Self {
        Self { subscriber, source: Source::Relay { _task: task } }
    }

    fn feed(&self) -> Option<&Arc<Feed>> {
        if let Source::Feed(feed, _) = &self.source { Some(feed) } else { None }
    }

    pub fn presentation(&self) -> Arc<Presentation> {
        self.feed().map(|feed| feed.presentation()).unwrap_or_default()
    }

    pub fn finisher(&self) -> Option<Finisher> {
        Some(Finisher(self.feed()?.clone(), self.subscriber.clone()))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Source::Feed(feed, scope) = &self.source {
            feed.unsubscribe(&self.subscriber, scope);
        }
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
