//! Where a watcher's events come from: its seat on a feed, an upstream watch of its own, or nowhere yet.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{
    fan_out::{Subscriber, Watcher},
    listing::Presentation,
    procession::Ticket,
    scope::Scope,
    shared::Feed,
    transition::{MAX_UNSENT, Shift, Transition},
};
use crate::stream::Ending;

/// Owned by the response, and given up on drop.
pub struct Subscription {
    pub seat: Arc<Seat>,
    _relay: Option<AbortOnDropHandle<()>>,
}

/// A watcher's place, which can change while it is open.
pub struct Seat {
    pub(super) subscriber: Arc<Subscriber>,
    state: Mutex<State>,
}

struct State {
    place: Place,
    /// Those that the response has not taken yet. Each has its mark in the mailbox.
    transitions: VecDeque<Transition>,
}

#[derive(Clone)]
enum Place {
    Nowhere,
    On(Arc<Feed>, Scope),
    Left,
}

impl Subscription {
    /// Ends the watcher's control at once if the events that it needs are gone.
    pub fn new(feed: Option<Arc<Feed>>, scope: Scope, watcher: Watcher) -> Self {
        let subscriber = Subscriber::new(watcher);
        let place = feed
            .inspect(|feed| feed.subscribe(&subscriber, &scope))
            .map_or(Place::Nowhere, |feed| Place::On(feed, scope));
        Self { seat: Seat::new(subscriber, place), _relay: None }
    }

    pub(super) fn of_relay(subscriber: Arc<Subscriber>, task: AbortOnDropHandle<()>) -> Self {
        Self { seat: Seat::new(subscriber, Place::Nowhere), _relay: Some(task) }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let left =
            std::mem::replace(&mut *self.seat.state.lock(), State { place: Place::Left, transitions: VecDeque::new() });
        if let Place::On(feed, scope) = &left.place {
            feed.unsubscribe(&self.seat.subscriber, scope);
        }
    }
}

impl Seat {
    fn new(subscriber: Arc<Subscriber>, place: Place) -> Arc<Self> {
        Arc::new(Self { subscriber, state: Mutex::new(State { place, transitions: VecDeque::new() }) })
    }

    pub fn watcher(&self) -> &Watcher {
        &self.subscriber.watcher
    }

    pub fn feed(&self) -> Option<Arc<Feed>> {
        if let Place::On(feed, _) = &self.state.lock().place { Some(feed.clone()) } else { None }
    }

    pub(super) fn presentation(&self) -> Arc<Presentation> {
        self.feed().map(|feed| feed.presentation()).unwrap_or_default()
    }

    /// Ends the watch in order, with a last bookmark to resume from.
    pub fn finish(&self, ending: Ending) {
        match self.feed() {
            Some(feed) => feed.finish(&self.subscriber, ending),
            None => self.watcher().control.end(ending),
        }
    }

    pub fn expect_transition(&self) {
        self.subscriber.expect_transition();
    }

    pub fn is_open(&self) -> bool {
        self.watcher().control.ending().is_none() && !matches!(self.state.lock().place, Place::Left)
    }

    pub(super) fn take_transitions(&self) -> VecDeque<Transition> {
        std::mem::take(&mut self.state.lock().transitions)
    }

    fn shift_to(&self, scope: &Scope) -> Shift {
        let old = if let Place::On(_, old) = &self.state.lock().place { old.share() } else { Arc::default() };
        Shift::new(old, scope.share())
    }

    /// Tells the user's other watches what `adopt` is likely to send, so that they need not wait until it does.
    pub async fn announce(&self, feed: &Feed, scope: &Scope, tickets: &mut [Ticket]) {
        let Watcher { filter, budget, .. } = self.watcher();
        self.shift_to(scope).difference(feed.latest(), filter, budget).await.declare(&feed.kind.name, tickets);
    }

    /// Moves the watcher to `scope` at the feed's present revision, which it returns. One call at a time.
    ///
    /// Fails if the feed cannot tell exactly what the client holds, or what it gains, or if its tenant cannot pay for that.
    pub async fn adopt(&self, feed: &Arc<Feed>, scope: &Scope, tickets: &mut [Ticket]) -> Option<u64> {
        let (shift, Watcher { filter, budget, .. }) = (self.shift_to(scope), self.watcher());
        let (snapshot, revision) = {
            let place = &mut self.state.lock().place;
            let old = match place {
                Place::Left => return None,
                Place::Nowhere => None,
                Place::On(_, old) => Some(&*old),
            };
            let moved = feed.move_subscriber(&self.subscriber, old, scope, [&shift.may_lose, &shift.may_gain])?;
            *place = Place::On(feed.clone(), scope.clone());
            moved
        };
        let difference = shift.difference(snapshot, filter, budget).await;
        difference.declare(&feed.kind.name, tickets);
        let batches = difference.into_batches(tickets, budget);
        let transition = Transition { scope: scope.clone(), batches, revision, presentation: feed.presentation() };
        let mut state = self.state.lock();
        let is_affordable = state.transitions.len() < MAX_UNSENT && !(transition.has_objects() && budget.is_exceeded());
        let is_wanted = is_affordable && !matches!(state.place, Place::Left);
        is_wanted.then(|| state.transitions.push_back(transition)).map(|()| revision)
    }
}
