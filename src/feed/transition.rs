//! What a watch has to be sent so that its client holds another share.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    event::Change,
    filter::Filter,
    listing::{Page, Presentation},
    object::Object,
    procession::{Owners, Ticket, Turn},
    scope::Scope,
    store::Snapshot,
    unsent::Unsent,
};
use crate::{
    rbac::Share,
    stream::{Budget, Stint},
};

/// A reader that has stalled must not collect transitions.
pub(super) const MAX_UNSENT: usize = 64;
/// Real objects have one or two. Tenants write them, so there is a bound.
const MAX_OWNER_KINDS: usize = 32;

#[cfg(test)]
thread_local! {
    /// The simulation has transitions leave out a change of this type, to show that it notices.
    pub static OMITTED_CHANGE: std::cell::Cell<Option<Change>> = const { std::cell::Cell::new(None) };
}

/// A watch's old and new share.
pub(super) struct Shift {
    old: Arc<Share>,
    new: Arc<Share>,
    /// Parts of each that hold all that the other lacks, so that the rest is not even looked at.
    pub may_lose: Arc<Share>,
    pub may_gain: Arc<Share>,
}

impl Shift {
    pub fn new(old: Arc<Share>, new: Arc<Share>) -> Self {
        Self { may_lose: old.unlike(&new), may_gain: new.unlike(&old), old, new }
    }

    pub async fn difference(&self, snapshot: Snapshot, filter: &Filter, budget: &Budget) -> Difference {
        let side = async |snapshot: Snapshot, part: &Share, other: &Share| {
            let (mut objects, _) = snapshot.select(part, filter, Page::default(), Stint::new(budget)).await;
            objects.retain(|object| !object.is_in(other));
            let (mut owners, mut stint) = (BTreeSet::new(), Stint::new(budget));
            for object in &objects {
                owners.extend(object.owner_kinds().take(MAX_OWNER_KINDS.saturating_sub(owners.len())));
                stint.spend(Stint::steps_to_scan(object.metadata_bytes().len())).await;
            }
            Side { owners: (!objects.is_empty()).then_some(owners), objects }
        };
        Difference {
            lost: side(snapshot.clone(), &self.may_lose, &self.new).await,
            gained: side(snapshot, &self.may_gain, &self.old).await,
        }
    }
}

struct Side {
    objects: Vec<Arc<Object>>,
    owners: Owners,
}

/// The objects that a watcher loses and gains, at one revision.
pub(super) struct Difference {
    lost: Side,
    gained: Side,
}

impl Difference {
    pub fn declare(&self, kind: &str, tickets: &mut [Ticket]) {
        for ticket in tickets {
            ticket.declare(kind, &self.lost.owners, &self.gained.owners);
        }
    }

    pub fn into_batches(self, tickets: &mut [Ticket], budget: &Arc<Budget>) -> [Batch; 2] {
        [(Change::Deleted, self.lost.objects), (Change::Added, self.gained.objects)].map(|(change, objects)| {
            #[cfg(test)]
            let objects = objects.into_iter().skip((OMITTED_CHANGE.get() == Some(change)).into()).collect();
            let turns = tickets.iter_mut().filter_map(|ticket| ticket.take_turn(change)).collect();
            Batch { change, unsent: Unsent::new(objects, budget), turns }
        })
    }
}

/// Objects that are sent with one type of event.
pub(super) struct Batch {
    pub change: Change,
    pub unsent: Unsent,
    pub turns: Vec<Turn>,
}

pub(super) struct Transition {
    /// The new one.
    pub scope: Scope,
    /// What leaves, and what comes.
    pub batches: [Batch; 2],
    /// Where the feed stood. No object in the batches is newer.
    pub revision: u64,
    pub presentation: Arc<Presentation>,
}

impl Transition {
    pub fn has_objects(&self) -> bool {
        self.batches.iter().any(|batch| !matches!(batch.unsent.peek(), Ok(None)))
    }
}
