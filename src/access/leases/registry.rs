//! The open leases, filed under what can change them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::lease::{Claim, Lease, Right};
use crate::{
    access::{resume::Change, world::World},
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

    pub fn views_changed(&self, views: &[u64], change: &Change, config: &Config) {
        let watches = views.iter().flat_map(|view| self.watches.range((*view, 0)..=(*view, u64::MAX)));
        watches.for_each(|(_, lease)| lease.view_changed(change, config));
    }

    /// Asks the index again about the rights that `shift` bears on.
    pub(in crate::access) fn reconsider_rights(&self, world: &World, shift: &Shift) {
        let places: Vec<_> = match &*shift.namespace {
            "" => self.rights.values().collect(),
            namespace => self.rights.get(namespace).into_iter().collect(),
        };
        let holders = places.into_iter().flat_map(HashMap::values);
        // A role may have thousands of rules, so they are gone through once for each kind of request.
        let mut shifted = HashMap::new();
        for (_, group) in holders.filter(|(subjects, _)| subjects.meets(&shift.subjects)) {
            // One holder's streams may differ in nothing but their names.
            let mut rules = HashMap::new();
            for lease in group.values().filter(|lease| !is_superuser(&lease.identity)) {
                let Some(right @ Right { request, .. }) = lease.right() else { continue };
                let like = (request.verb, &request.kind, &request.subresource);
                let [one, other] = shifted.entry(like).or_insert_with(|| shift.names_for(request));
                if one.contains(&request.name) == other.contains(&request.name) {
                    continue;
                }
                let rules = rules
                    .entry(like)
                    .or_insert_with(|| world.index.rules_for(&lease.identity, request).collect::<Vec<_>>());
                lease.rbac_answers(right, rules.iter().any(|rule| rule.covers(&request.name)));
            }
        }
    }

    /// Ends the watches that resumed in doubt about a change which has now settled.
    pub fn end_doubted(&mut self) {
        let due = self.doubted.extract_if(.., |_, lease| lease.doubts_any(Change::is_settled));
        due.for_each(|(_, lease)| lease.end());
    }
}
