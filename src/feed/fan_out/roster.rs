//! One tenant's watchers of one feed, and what each notice means for them. Only that tenant's task touches it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{
    delivery::Delivery,
    index::ByNamespace,
    notice::{Notice, Relist},
    subscriber::{Item, Subscriber},
};
use crate::{
    feed::{
        context::Context,
        event::{Change, Event, Sight},
        filter::{Filter, steps_of_criteria},
        scope::Scope,
        store::Recent,
    },
    stream::{Charge, Ending, Stint},
};

/// A namespace in a share and in the indexes of it.
const BYTES_PER_NAMESPACE: usize = 100;
/// Part of the fixed cost of a watch.
const FREE_NAMESPACES: usize = 32;

/// By connection first, so that a connection's watchers are woken together and their events leave in one write.
type CircleId = (u64, u64);

/// The watchers that have one scope, which is then indexed and tested only once.
struct Circle {
    scope: Scope,
    /// Sorted by `place`.
    members: Vec<Arc<Subscriber>>,
    _charge: Charge,
}

fn place(subscriber: &Arc<Subscriber>) -> (u64, usize) {
    (subscriber.watcher.connection, Arc::as_ptr(subscriber).addr())
}

#[derive(Default)]
pub(super) struct Roster {
    /// Boxed, as the smallest tree has room for eleven, and most rosters have one.
    circles: BTreeMap<CircleId, Box<Circle>>,
    by_scope: HashMap<usize, CircleId>,
    index: ByNamespace<CircleId>,
    last_id: u64,
}

impl Roster {
    pub async fn handle(&mut self, notice: Notice, context: &Context, stint: &mut Stint<'_>) {
        match notice {
            Notice::Join(subscriber, scope, missed) => {
                stint.spend(self.add(&subscriber, &scope)).await;
                replay(&subscriber, &scope, &missed, stint).await;
            }
            Notice::Leave(subscriber, scope) => stint.spend(self.remove(&subscriber, &scope)).await,
            Notice::Move(subscriber, old, new, revision) => {
                let steps = old.map_or(0, |old| self.remove(&subscriber, &old)) + self.add(&subscriber, &new);
                stint.spend(steps + subscriber.mark_transition(&new, revision)).await;
            }
            Notice::Event(delivery) => self.deliver(&delivery, context, stint).await,
            Notice::Bookmark(position) => self.for_each(stint, |subscriber| subscriber.bookmark(position)).await,
            Notice::Finish(subscriber, position, ending) => subscriber.finish(position, ending),
            Notice::Relisted(relist) => self.after_relist(&relist, stint).await,
            Notice::EndAll(Ending::SlowReader) => self.for_each(stint, Subscriber::end_as_slow).await,
            Notice::EndAll(ending) => self.for_each(stint, |subscriber| subscriber.watcher.control.end(ending)).await,
        }
    }

    fn members(&self) -> impl Iterator<Item = &Arc<Subscriber>> {
        self.circles.values().flat_map(|circle| &circle.members)
    }

    async fn for_each(&self, stint: &mut Stint<'_>, action: impl Fn(&Subscriber)) {
        for subscriber in self.members() {
            action(subscriber);
            stint.spend(10).await;
        }
    }

    /// Returns the steps that it took, as does `remove`.
    fn add(&mut self, subscriber: &Arc<Subscriber>, scope: &Scope) -> usize {
        self.last_id += 1;
        let id = *self.by_scope.entry(scope.address()).or_insert((subscriber.watcher.connection, self.last_id));
        let mut steps = 10;
        let circle = self.circles.entry(id).or_insert_with(|| {
            self.index.insert(scope, id);
            steps += scope.namespaces().len();
            let bytes = BYTES_PER_NAMESPACE * scope.namespaces().len().saturating_sub(FREE_NAMESPACES);
            let charge = Charge::of(subscriber.watcher.budget.clone(), bytes);
            Box::new(Circle { scope: scope.clone(), members: Vec::with_capacity(1), _charge: charge })
        });
        let index = circle.members.partition_point(|member| place(member) < place(subscriber));
        circle.members.insert(index, subscriber.clone());
        steps
    }

    fn remove(&mut self, subscriber: &Arc<Subscriber>, scope: &Scope) -> usize {
        let Some(id) = self.by_scope.get(&scope.address()).copied() else { return 1 };
        if let Some(Circle { members, .. }) = self.circles.get_mut(&id).map(Box::as_mut)
            && let Ok(index) = members.binary_search_by_key(&place(subscriber), place)
        {
            members.remove(index);
            if members.is_empty() {
                self.circles.remove(&id);
                self.by_scope.remove(&scope.address());
                self.index.remove(scope, id);
                return scope.namespaces().len();
            }
        }
        10
    }

    fn near(&self, namespace: &str) -> impl Iterator<Item = &Circle> {
        self.index.near(namespace).filter_map(|id| self.circles.get(&id).map(Box::as_ref))
    }

    async fn deliver(&self, delivery: &Arc<Delivery>, context: &Context, stint: &mut Stint<'_>) {
        let (event, object) = (&delivery.event, &delivery.event.object);
        let max_backlog = context.config.load().cache.watch_backlog_bytes;
        let mut verdicts = HashMap::<&Filter, Option<Change>>::new();
        for circle in self.near(object.namespace()) {
            stint.spend(1 + 2 * steps_of_criteria(&circle.scope)).await;
            let Some(sight) = event.sight_from(&circle.scope) else { continue };
            for subscriber in circle.members.iter().filter(|subscriber| wants(subscriber, event, sight)) {
                let filter = &subscriber.watcher.filter;
                let judge = || event.seen_with(sight, filter);
                let seen = if filter.is_empty() || sight != Sight::Whole {
                    judge()
                } else {
                    *verdicts.entry(filter).or_insert_with(judge)
                };
                if seen.is_some_and(|seen| {
                    subscriber.offer(Item::Live(delivery.clone(), seen), object.revision, max_backlog)
                }) {
                    context.metrics.deliveries.inc();
                }
                // A delivery wakes a task, which is work that this slice answers for.
                let hashing = filter.excess_bytes() / 128;
                stint.spend(hashing + 2 * filter.steps() + if seen.is_some() { 10 } else { 0 }).await;
            }
        }
    }

    /// A watcher stays open only if it provably missed nothing that lasted.
    async fn after_relist(&self, relist: &Relist, stint: &mut Stint<'_>) {
        for (namespace, differences) in &relist.differences {
            stint.spend(1).await;
            for Circle { scope, members, .. } in self.near(namespace).filter(|circle| circle.scope.touches(namespace)) {
                for watcher in members.iter().map(|it| &it.watcher).filter(|it| it.after < relist.revision) {
                    let mut is_affected = differences.is_none();
                    for object in differences.iter().flatten() {
                        stint.spend(watcher.filter.steps() + steps_of_criteria(scope)).await;
                        is_affected = object.is_in(scope) && watcher.filter.matches(object);
                        if is_affected {
                            break;
                        }
                    }
                    if is_affected {
                        watcher.control.end(Ending::Relisted);
                    }
                }
            }
        }
        self.for_each(stint, |subscriber| {
            let watcher = &subscriber.watcher;
            // One that began between the two lists has seen a state that neither of them shows.
            let began_in_gap = (relist.old_position + 1..relist.revision).contains(&watcher.after);
            if relist.restored || began_in_gap || (relist.other_columns && watcher.is_table) {
                watcher.control.end(Ending::Relisted);
            }
            subscriber.bookmark(relist.revision);
        })
        .await;
    }
}

/// A roster that is dropped with members has lost its task, and they would wait for ever.
impl Drop for Roster {
    fn drop(&mut self) {
        self.members().for_each(|subscriber| subscriber.watcher.control.end(Ending::FeedStopped));
    }
}

/// Ends a watcher whose selectors or criteria cannot be tested on the event. Its resume goes to the API server.
fn wants(subscriber: &Subscriber, event: &Event, sight: Sight) -> bool {
    let watcher = &subscriber.watcher;
    if event.object.revision <= watcher.after {
        subscriber.note_late_event();
        return false;
    }
    if watcher.control.ending().is_some() {
        return false;
    }
    let can_be_judged = event.can_be_judged_by(sight, &watcher.filter);
    if !can_be_judged {
        subscriber.finish(event.object.revision - 1, Ending::Rerouted);
    }
    can_be_judged
}

async fn replay(subscriber: &Subscriber, scope: &Scope, missed: &Recent, stint: &mut Stint<'_>) {
    let filter = &subscriber.watcher.filter;
    for event in missed.in_order() {
        let object = &event.object;
        if let Some(sight) = event.sight_from(scope)
            && wants(subscriber, event, sight)
            && let Some(seen) = event.seen_with(sight, filter)
        {
            subscriber.offer(Item::Past(Arc::downgrade(event), seen), object.revision, usize::MAX);
        }
        stint.spend(2 * (filter.steps() + steps_of_criteria(scope))).await;
    }
}
