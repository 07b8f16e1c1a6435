//! The tenants that watch one feed. All of this runs under the feed's lock, so it only queues.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{audience::Audience, delivery::Delivery, index::ByNamespace, notice::Notice, subscriber::Subscriber};
use crate::feed::{context::Context, event::Event, scope::Scope, store::Recent};

struct Entry {
    audience: Arc<Audience>,
    /// The number of its watchers, by the address of their scope.
    scopes: HashMap<usize, usize>,
}

#[derive(Default)]
pub struct Audiences {
    entries: BTreeMap<u64, Entry>,
    /// A tenant is known by the address of its budget.
    by_tenant: HashMap<usize, u64>,
    index: ByNamespace<u64>,
    /// Those that moved while they were ahead of the feed, by their address. The next event shows if they missed any.
    ahead: HashMap<usize, Arc<Subscriber>>,
    last_id: u64,
    pub watchers: usize,
}

fn tenant_of(subscriber: &Subscriber) -> usize {
    Arc::as_ptr(&subscriber.watcher.budget).addr()
}

impl Audiences {
    pub(in crate::feed) fn join(
        &mut self,
        subscriber: &Arc<Subscriber>,
        scope: &Scope,
        missed: Recent,
        context: &Arc<Context>,
    ) {
        self.count_in(subscriber, scope, context);
        self.tell_tenant_of(subscriber, Notice::Join(subscriber.clone(), scope.clone(), missed));
    }

    pub fn leave(&mut self, subscriber: &Arc<Subscriber>, scope: &Scope) {
        self.ahead.remove(&Arc::as_ptr(subscriber).addr());
        self.tell_tenant_of(subscriber, Notice::Leave(subscriber.clone(), scope.clone()));
        self.count_out(subscriber, scope);
    }

    pub(in crate::feed) fn rescope(
        &mut self,
        subscriber: &Arc<Subscriber>,
        old: Option<&Scope>,
        new: &Scope,
        revision: u64,
        context: &Arc<Context>,
    ) {
        self.count_in(subscriber, new, context);
        old.inspect(|old| self.count_out(subscriber, old));
        self.tell_tenant_of(subscriber, Notice::Move(subscriber.clone(), old.cloned(), new.clone(), revision));
    }

    fn count_in(&mut self, subscriber: &Subscriber, scope: &Scope, context: &Arc<Context>) {
        self.last_id += 1;
        let id = *self.by_tenant.entry(tenant_of(subscriber)).or_insert(self.last_id);
        let entry = self.entries.entry(id).or_insert_with(|| Entry {
            audience: Audience::new(subscriber.watcher.budget.clone(), context.clone()),
            scopes: HashMap::new(),
        });
        let count = entry.scopes.entry(scope.address()).or_default();
        if *count == 0 {
            self.index.insert(scope, id);
        }
        *count += 1;
        self.watchers += 1;
    }

    fn count_out(&mut self, subscriber: &Subscriber, scope: &Scope) {
        let Some(id) = self.by_tenant.get(&tenant_of(subscriber)).copied() else { return };
        let Some(entry) = self.entries.get_mut(&id) else { return };
        self.watchers -= 1;
        if let Some(count @ 2..) = entry.scopes.get_mut(&scope.address()) {
            return *count -= 1;
        }
        entry.scopes.remove(&scope.address());
        self.index.remove(scope, id);
        if entry.scopes.is_empty() {
            self.entries.remove(&id);
            self.by_tenant.remove(&tenant_of(subscriber));
        }
    }

    /// For a type without bookmarks, whose feed cannot prove that nothing happened up to the watch's start.
    pub fn note_ahead(&mut self, subscriber: &Arc<Subscriber>) {
        self.ahead.insert(Arc::as_ptr(subscriber).addr(), subscriber.clone());
    }

    pub(in crate::feed) fn publish(&mut self, event: &Arc<Event>) {
        let ahead = std::mem::take(&mut self.ahead).into_values();
        ahead.filter(|it| event.object.revision <= it.watcher.after).for_each(|it| it.note_late_event());
        for Entry { audience, .. } in self.index.near(event.object.namespace()).filter_map(|id| self.entries.get(&id)) {
            audience.post(Notice::Event(Delivery::new(event.clone(), &audience.budget)));
        }
    }

    pub fn tell_all(&self, notice: impl Fn() -> Notice) {
        self.entries.values().for_each(|entry| entry.audience.post(notice()));
    }

    pub fn tell_tenant_of(&self, subscriber: &Subscriber, notice: Notice) {
        if let Some(entry) = self.by_tenant.get(&tenant_of(subscriber)).and_then(|id| self.entries.get(id)) {
            entry.audience.post(notice);
        }
    }
}
