//! One tenant's inbox for one feed, and the task that empties it. The task exists only while there is mail.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;

use super::{notice::Notice, roster::Roster};
use crate::{
    feed::context::Context,
    stream::{Budget, Ending, Stint},
    tasks::Tasks,
};

pub(super) struct Audience {
    pub budget: Arc<Budget>,
    context: Arc<Context>,
    inbox: Mutex<Inbox>,
}

struct Inbox {
    notices: VecDeque<Notice>,
    /// Of the events among them.
    weight: usize,
    /// The task has it while it runs.
    roster: Option<Box<Roster>>,
}

fn weight(notice: &Notice) -> usize {
    if let Notice::Event(delivery) = notice { delivery.event.weight() } else { 0 }
}

impl Audience {
    pub fn new(budget: Arc<Budget>, context: Arc<Context>) -> Arc<Self> {
        let inbox = Mutex::new(Inbox { notices: VecDeque::new(), weight: 0, roster: Some(Box::default()) });
        Arc::new(Self { budget, context, inbox })
    }

    pub fn post(self: &Arc<Self>, mut notice: Notice) {
        let mut inbox = self.inbox.lock();
        if matches!(&notice, Notice::Event(delivery) if !delivery.fits) && inbox.weight > self.budget.limit() / 2 {
            // The tenant's selectors are too slow for its events.
            inbox.notices.retain(|notice| matches!(notice, Notice::Join(..) | Notice::Leave(..) | Notice::Move(..)));
            // At once for those who move, or a transition would be marked in a mailbox that has lost events.
            for notice in &inbox.notices {
                if let Notice::Move(subscriber, ..) = notice {
                    subscriber.end_as_slow();
                }
            }
            (inbox.weight, notice) = (0, Notice::EndAll(Ending::SlowReader));
        }
        inbox.weight += weight(&notice);
        inbox.notices.push_back(notice);
        let idle = inbox.roster.take();
        drop(inbox);
        if let Some(roster) = idle {
            self.start(roster);
        }
    }

    fn start(self: &Arc<Self>, roster: Box<Roster>) {
        // After a panic the old roster has ended its watchers.
        let audience = self.clone();
        Tasks::recoverable(self.clone().empty_inbox(roster), move || audience.start(Box::default()));
    }

    async fn empty_inbox(self: Arc<Self>, mut roster: Box<Roster>) {
        let mut stint = Stint::new(&self.budget);
        loop {
            let notice = {
                let mut inbox = self.inbox.lock();
                let Some(notice) = inbox.notices.pop_front() else {
                    inbox.notices.shrink_to(1);
                    return inbox.roster = Some(roster);
                };
                inbox.weight -= weight(&notice);
                notice
            };
            roster.handle(notice, &self.context, &mut stint).await;
        }
    }
}
