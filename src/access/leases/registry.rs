//! The open leases, filed under what can change them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::lease::{Claim, Lease, Right};
use crate::{
    access::{effort::Effort, resume::Change, world::World},
    config::Config,
    rbac::{Marks, Shift, is_superuser},
};

type Group = BTreeMap<u64, Arc<Lease>>;

#[derive(Default)]
pub struct Leases {
    /// By their view's id, and their own.
    watches: BTreeMap<(u64, u64), Arc<Lease>>,
    /// By namespace, and by the address of the identity, which the streams of one token share.
    rights: HashMap<String, HashMap<usize, (Marks, Group)>>,
    doubted: Group,
    last_id: u64,
}

impl Leases {
    /// Catches up on what has changed since the lease was judged. `world` is `None` if it is still the same.
    pub(in crate::access) fn insert(&mut self, lease: &Arc<Lease>, world: Option<&World>) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        match &lease.claim {
            Claim::Right(right) => {
                let here = self.rights.entry(right.request.namespace.clone()).or_default();
                let new = || (Marks::of_identity(&lease.identity), Group::new());
                here.entry(Arc::as_ptr(&lease.identity).addr()).or_insert_with(new).1.insert(id, lease.clone());
                world.inspect(|world| lease.rbac_answers(right, world.index.allows(&lease.identity, &right.request)));
            }
            Claim::Watch(watch) => {
                let watch = watch.lock();
                self.watches.insert((watch.standing.id, id), lease.clone());
                let is_outdated = watch.standing.now().view != watch.granted;
                drop(watch);
                if is_outdated {
                    lease.end();
                }
            }
        }
        if lease.doubts_any(Change::is_settled) {
            lease.end();
        } else if lease.is_doubted() {
            self.doubted.insert(id, lease.clone());
        }
        id
    }

    pub fn remove(&mut self, lease: &Lease, id: u64) {
        self.doubted.remove(&id);
        match &lease.claim {
            Claim::Right(right) => {
                let (namespace, holder) = (&right.request.namespace, Arc::as_ptr(&lease.identity).addr());
                let Some(here) = self.rights.get_mut(namespace) else { return };
                if here.get_mut(&holder).is_some_and(|(_, group)| group.remove(&id).is_some() && group.is_empty()) {
                    here.remove(&holder);
                }
                if here.is_empty() {
                    self.rights.remove(namespace);
                }
            }
            Claim::Watch(watch) => drop(self.watches.remove(&(watch.lock().standing.id, id))),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Lease>> {
        let rights = self.rights.values().flat_map(HashMap::values).flat_map(|(_, group)| group.values());
        self.watches.values().chain(rights)
    }

    fn watching(&self, views: &[u64]) -> impl Iterator<Item = &Arc<Lease>> {
        views.iter().flat_map(|view| self.watches.range((*view, 0)..=(*view, u64::MAX))).map(|(_, lease)| lease)
    }

    pub fn views_changed(&self, views: &[u64], change: &Change, config: &Config) {
        self.watching(views).for_each(|lease| lease.view_changed(change, config));
    }

    pub fn views_abandoned(&self, views: &[u64]) {
        self.watching(views).for_each(|lease| lease.end());
    }

    /// Asks the index again about the rights that `shifts` bear on. Returns how many it ended for their cost instead.
    pub(in crate::access) fn reconsider_rights(&self, world: &World, shifts: &[Shift]) -> usize {
        let (mut efforts, mut too_costly) = (HashMap::new(), 0);
        for shift in shifts {
            let places: Vec<_> = match &*shift.namespace {
                "" => self.rights.iter().collect(),
                namespace => self.rights.get_key_value(namespace).into_iter().collect(),
            };
            for (namespace, holders) in places {
                let effort = efforts.entry(namespace).or_insert_with(Effort::small);
                let named = holders.values().filter(|(subjects, _)| subjects.meets(&shift.subjects));
                let leases = named.flat_map(|(_, group)| group.values());
                // Many streams differ in nothing that RBAC reads.
                let mut answers = HashMap::new();
                for lease in leases.filter(|lease| !is_superuser(&lease.identity)) {
                    let (identity, Some(right @ Right { request, .. })) = (&lease.identity, lease.right()) else {
                        continue;
                    };
                    // Rights without a namespace are many tenants', and rest only on what administrators write.
                    if effort.is_used_up() && !namespace.is_empty() {
                        too_costly += 1;
                        lease.end();
                        continue;
                    }
                    let mut steps = 0;
                    let answer = answers.entry((identity.user(), identity.groups(), request)).or_insert_with(|| {
                        let is_in_question = shift.bears_on(request, &mut steps);
                        is_in_question.then(|| world.index.allows_counting(identity, request, &mut steps))
                    });
                    effort.spend(steps);
                    answer.inspect(|allowed| lease.rbac_answers(right, *allowed));
                }
            }
        }
        too_costly
    }

    /// Ends the watches that resumed in doubt about a change which has now settled.
    pub fn end_doubted(&mut self) {
        let due = self.doubted.extract_if(.., |_, lease| lease.doubts_any(Change::is_settled));
        due.for_each(|(_, lease)| lease.end());
    }
}
