//! The kept views by type and subject, so that a change finds those that it touches and looks at no other.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use tokio::time::Instant;

use super::standing::Standing;
use crate::{
    api::TypeKey,
    feed::ResourceType,
    rbac::{CLAIMS, Marks, Shift},
};

#[derive(Default)]
pub struct Roster {
    types: HashMap<(TypeKey, bool), OfType>,
    tenants: HashMap<Arc<str>, OfTenant>,
}

struct OfType {
    kind: Arc<ResourceType>,
    marks: Marks,
    by_subject: BTreeMap<(u64, u64), Weak<Standing>>,
}

#[derive(Default)]
pub(super) struct OfTenant {
    pub standings: BTreeMap<u64, Weak<Standing>>,
    /// As last counted, plus what its new views have added since.
    pub bytes: usize,
    /// When it last had to make room.
    pub was_full: Option<Instant>,
}

/// Views by their ids, each with the one namespace in which it was touched, else an empty one.
pub(super) type Touched<'a> = BTreeMap<u64, (Arc<Standing>, &'a str)>;

fn type_of(standing: &Standing) -> (TypeKey, bool) {
    (standing.question.kind.key.clone(), standing.question.kind.namespaced)
}

/// The types whose rules can alter a view of `kind`.
fn bearing_on(kind: &TypeKey) -> Marks {
    let own = Marks::of_type(kind);
    if kind.is_volumes() { Marks::union([own, Marks::of_type(&CLAIMS)].iter()) } else { own }
}

impl Roster {
    pub(super) fn insert(&mut self, standing: &Arc<Standing>) {
        let kind = &standing.question.kind;
        let new = || OfType { kind: kind.clone(), marks: bearing_on(&kind.key), by_subject: BTreeMap::new() };
        let of_type = self.types.entry(type_of(standing)).or_insert_with(new);
        for subject in standing.subjects.listed().unwrap_or_default() {
            of_type.by_subject.insert((*subject, standing.id), Arc::downgrade(standing));
        }
        self.of_tenant(&standing.tenant).standings.insert(standing.id, Arc::downgrade(standing));
    }

    pub(super) fn remove(&mut self, standing: &Standing) {
        if let Some(of_type) = self.types.get_mut(&type_of(standing)) {
            for subject in standing.subjects.listed().unwrap_or_default() {
                of_type.by_subject.remove(&(*subject, standing.id));
            }
            if of_type.by_subject.is_empty() {
                self.types.remove(&type_of(standing));
            }
        }
        let of_tenant = self.of_tenant(&standing.tenant);
        of_tenant.standings.remove(&standing.id);
        if of_tenant.standings.is_empty() {
            self.tenants.remove(&standing.tenant);
        }
    }

    pub(super) fn of_tenant(&mut self, tenant: &Arc<str>) -> &mut OfTenant {
        self.tenants.entry(tenant.clone()).or_default()
    }

    pub(super) fn tenants(&self) -> Vec<Arc<str>> {
        self.tenants.keys().cloned().collect()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = Arc<Standing>> {
        self.tenants.values().flat_map(|tenant| tenant.standings.values()).filter_map(Weak::upgrade)
    }

    /// For each type, the views whose subjects and type a shift names.
    pub(super) fn touched_by<'a>(&self, shifts: &'a [Shift]) -> impl Iterator<Item = (&ResourceType, Touched<'a>)> {
        self.types.values().filter_map(|of_type| {
            let mut touched = Touched::new();
            for shift in shifts.iter().filter(|shift| shift.types.meets(&of_type.marks)) {
                for standing in of_type.of(&shift.subjects).into_iter().filter_map(Weak::upgrade) {
                    let (_, namespace) = touched.entry(standing.id).or_insert((standing, &shift.namespace));
                    if **namespace != *shift.namespace {
                        *namespace = "";
                    }
                }
            }
            (!touched.is_empty()).then_some((&*of_type.kind, touched))
        })
    }
}

impl OfType {
    fn of(&self, subjects: &Marks) -> Vec<&Weak<Standing>> {
        match subjects.listed() {
            Some(few) if few.len() < self.by_subject.len() => {
                let found = few.iter().flat_map(|subject| self.by_subject.range((*subject, 0)..=(*subject, u64::MAX)));
                found.map(|(_, standing)| standing).collect()
            }
            many => {
                let is_named = |subject| many.is_none_or(|many| many.binary_search(subject).is_ok());
                self.by_subject.iter().filter(|((subject, _), _)| is_named(subject)).map(|(_, it)| it).collect()
            }
        }
    }
}
