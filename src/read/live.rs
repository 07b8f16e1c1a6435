//! Keeping a cluster-wide watch open when its share changes.
//!
//! The watch falls silent at once. A task then decides it afresh and has the feed prepare a transition. Wherever that
//! cannot be done exactly, or in time, the watch gets the 410 that makes its client list again.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use crate::{
    access::{Access, Grant, Lease, Question, Window},
    feed::{Demand, Feed, Feeds, ResourceType, Seat, Ticket},
    stream::Ending,
    tasks::Tasks,
    tenants::Tenant,
};

/// For a replica to settle a change after its window: a probe, and on an idle cluster the next revision.
const SETTLING: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(12)];

pub(super) struct Follower {
    pub access: Arc<Access>,
    pub feeds: Arc<Feeds>,
    pub tenant: Arc<Tenant>,
    pub question: Question,
    pub kind: Arc<ResourceType>,
    pub seat: Arc<Seat>,
    pub lease: Weak<Lease>,
    /// Whether its client keeps a list up to date with it, so that it must cover all that may be listed.
    pub follows_list: bool,
    pub news: News,
}

#[derive(Default)]
pub(super) struct News {
    /// A ticket for each change that the task has not taken up. `None` while there is no task.
    tickets: Mutex<Option<Vec<Ticket>>>,
    arrived: Notify,
}

impl Follower {
    /// To be called while the change is being applied, so that all of the user's watches are in one round.
    pub fn wake(self: &Arc<Self>) {
        self.seat.expect_transition();
        let ticket = self.feeds.processions.join(self.question.user());
        let mut tickets = self.news.tickets.lock();
        if let Some(waiting) = &mut *tickets {
            waiting.push(ticket);
            return self.news.arrived.notify_one();
        }
        *tickets = Some(vec![ticket]);
        let (follower, crashed) = (self.clone(), self.clone());
        Tasks::recoverable(async move { follower.run().await }, move || crashed.give_up());
    }

    async fn run(&self) {
        loop {
            // A tenant may have thousands of watches, and they all wake together.
            self.tenant.budget.take_turn().await;
            if Box::pin(self.follow()).await.is_none() {
                return self.give_up();
            }
            if self.news.tickets.lock().take_if(|tickets| tickets.is_empty()).is_some() {
                return;
            }
        }
    }

    fn give_up(&self) {
        self.seat.watcher().control.end(Ending::ScopeChanged);
        self.news.tickets.lock().take();
    }

    /// Adopts the present share. If it changes again while a barrier runs, the earlier one is never sent.
    async fn follow(&self) -> Option<()> {
        let lease = self.lease.upgrade()?;
        let (mut tickets, mut window) = (Vec::new(), None::<Window>);
        loop {
            // In this order, a change that is not taken up leaves its ticket behind, and so another round.
            tickets.append(self.news.tickets.lock().as_mut()?);
            window = window.into_iter().chain(self.access.begin_adoption(&lease)).min_by_key(|window| window.ends);
            let Some(window) = window else { return Some(()) };
            let (grant, feed) = timeout_at(window.ends, self.decide()).await.ok()??;
            if let Some(feed) = feed {
                // A watch that had no feed may have been given bookmarks from the cluster's revision.
                let is_ahead = self.seat.feed().is_none() || feed.stats().position < self.seat.watcher().after;
                if is_ahead && self.kind.has_bookmarks() {
                    self.prepare(window, self.seat.announce(&feed, &grant.scope, &mut tickets)).await?;
                    tokio::select! {
                        biased;
                        () = self.news.arrived.notified() => continue,
                        proof = timeout_at(window.ends, feed.catch_up()) => drop(proof),
                    }
                }
                let revision = self.prepare(window, self.seat.adopt(&feed, &grant.scope, &mut tickets)).await??;
                // Past the window, a replica could accept a resume from the middle of the transition.
                if Instant::now() >= window.ends {
                    return None;
                }
                lease.hand_out_before_change(revision);
                promise_bookmarks(&feed, window);
            }
            return grant.renew(&lease);
        }
    }

    /// Runs work on a transition in the tenant's turn, unless the watch or its window has ended by then.
    async fn prepare<T>(&self, window: Window, work: impl Future<Output = T>) -> Option<T> {
        let in_turn = async {
            let _turn = self.tenant.transitions.acquire().await.ok().filter(|_| self.seat.is_open())?;
            Some(work.await)
        };
        timeout_at(window.ends, in_turn).await.ok()?
    }

    /// The new grant, and its feed unless the watch has none and still needs none.
    async fn decide(&self) -> Option<(Grant, Option<Arc<Feed>>)> {
        let deciding = self.access.decide_cluster_wide(self.question.clone(), "watch");
        let grant = self.tenant.on_proxys_account(deciding).await.ok()??;
        if self.follows_list && !grant.terms.exact && grant.unwatchable().is_some() {
            return None;
        }
        let feed = match self.seat.feed() {
            Some(feed) => feed,
            None if grant.scope.is_empty() => return Some((grant, None)),
            None => self.feeds.feed(&self.kind, Demand::Watch { from: None }).await.ok()?,
        };
        let has_form = !self.seat.watcher().is_table || feed.presentation().columns.is_some();
        (has_form && feed.check_fresh().is_ok()).then_some((grant, Some(feed)))
    }
}

/// A resume needs a revision from after the change has settled: here, and on a replica that learned of it last.
fn promise_bookmarks(feed: &Feed, window: Window) {
    for (windows, settling) in [1, 2].into_iter().zip(SETTLING) {
        feed.promise_bookmarks(Instant::now() + windows * window.length + settling, window.length / 2);
    }
}
