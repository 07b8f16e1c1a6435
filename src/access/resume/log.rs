//! What changed for whom, to find the history of a view that this replica was not keeping at the time.
//!
//! It is bounded in bytes. To make room, the namespace that fills it most has its older entries merged into one, which
//! is less exact but misses nothing.

use std::{sync::Arc, time::Duration};

use super::change::Change;
use crate::{
    config::Config,
    rbac::{Marks, Shift},
};

const MAX_BYTES: usize = 8 << 20;
/// Each change copies its namespace's list.
const MAX_PER_NAMESPACE: usize = 1024;
const MAX_CONFIGS: usize = 16;
/// The API server's own history is far shorter.
const MAX_AGE: Duration = Duration::from_secs(3600);
const FOOTPRINT_BYTES: usize = 256;
const NAMESPACE_BYTES: usize = 192;
/// A namespace with less is not to blame for a full log.
const HARMLESS_BYTES: usize = 16 << 10;

#[cfg(test)]
thread_local! {
    /// Tests lower it, to fill the log.
    pub static MAX_LOG_BYTES: std::cell::Cell<usize> = const { std::cell::Cell::new(MAX_BYTES) };
}

fn max_bytes() -> usize {
    #[cfg(test)]
    return MAX_LOG_BYTES.get();
    #[cfg(not(test))]
    MAX_BYTES
}

/// These subjects may read other objects of these types since this change.
#[derive(Clone)]
pub struct Footprint {
    pub subjects: Marks,
    pub types: Marks,
    pub change: Arc<Change>,
    serial: u64,
}

/// The footprints of one namespace's roles and bindings, oldest first.
#[derive(Clone, Default)]
struct Trail {
    footprints: Vec<Arc<Footprint>>,
    bytes: usize,
    last_serial: u64,
}

/// Persistent, like the index.
#[derive(Clone, Default)]
pub struct ChangeLog {
    /// The empty namespace is for changes that may bear on any.
    trails: imbl::OrdMap<Arc<str>, Arc<Trail>>,
    /// Each with the config before it.
    configs: Arc<[(Arc<Config>, Arc<Change>)]>,
    bytes: usize,
    serial: u64,
    /// Counts the changes that leave no footprint.
    era: u64,
    listed: u64,
    forgotten: u64,
}

impl ChangeLog {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The revision at which RBAC was last listed.
    pub fn listed(&self) -> u64 {
        self.listed
    }

    /// The highest boundary of the changes that were dropped for their age.
    pub fn forgotten(&self) -> u64 {
        self.forgotten
    }

    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Whether `after(earlier.serial())` is all that has happened since `earlier`.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.era == earlier.era
    }

    /// The footprints since `serial`, each with its namespace.
    pub fn after(&self, serial: u64) -> impl Iterator<Item = (&str, &Footprint)> {
        let trails = self.trails.iter().filter(move |(_, trail)| trail.last_serial > serial);
        let all = trails.flat_map(|(namespace, trail)| trail.footprints.iter().map(|it| (&**namespace, &**it)));
        all.filter(move |(_, footprint)| footprint.serial > serial)
    }

    pub fn configs(&self) -> impl Iterator<Item = &(Arc<Config>, Arc<Change>)> {
        self.configs.iter()
    }

    pub fn note_list(&mut self, revision: u64) {
        self.listed = self.listed.max(revision);
    }

    pub fn restart(&mut self, revision: u64) {
        *self = Self { listed: revision, era: self.era + 1, ..Self::default() };
    }

    pub fn record_config(&mut self, before: Arc<Config>, change: Arc<Change>) {
        let (dropped, kept) = self.configs.split_at(self.configs.len().saturating_sub(MAX_CONFIGS - 1));
        self.forgotten = dropped.iter().map(|(_, change)| change.boundary()).fold(self.forgotten, u64::max);
        self.configs = kept.iter().cloned().chain([(before, change)]).collect();
        self.era += 1;
    }

    /// Returns the changes that merging made, which have to settle like any other.
    pub fn record(&mut self, shifts: &[Shift], change: &Arc<Change>) -> Vec<Arc<Change>> {
        let of_reads = shifts.iter().filter(|shift| !shift.types.is_empty());
        self.add(of_reads.map(|Shift { namespace, subjects, types, .. }| (namespace, subjects, types)), change)
    }

    /// The same for a change that may have been to anything.
    pub fn record_gap(&mut self, change: &Arc<Change>) -> Vec<Arc<Change>> {
        self.add([(&Arc::default(), &Marks::Any, &Marks::Any)].into_iter(), change)
    }

    /// Takes namespaces, each with subjects and types.
    fn add<'a>(
        &mut self,
        touched: impl Iterator<Item = (&'a Arc<str>, &'a Marks, &'a Marks)>,
        change: &Arc<Change>,
    ) -> Vec<Arc<Change>> {
        let mut merged = Vec::new();
        for (namespace, subjects, types) in touched {
            self.serial += 1;
            let (subjects, types, change, serial) = (subjects.clone(), types.clone(), change.clone(), self.serial);
            self.edit(namespace, |footprints| {
                footprints.push(Arc::new(Footprint { subjects, types, change, serial }));
                merged.extend((footprints.len() > MAX_PER_NAMESPACE).then(|| merge_older_half(footprints)));
            });
        }
        // Room for many changes at once, since finding it looks at every namespace.
        let goal = if self.bytes > max_bytes() { max_bytes() / 8 * 7 } else { usize::MAX };
        while self.bytes > goal && self.make_room(&mut merged) {}
        merged
    }

    /// Returns false if nothing is left to give up.
    fn make_room(&mut self, merged: &mut Vec<Arc<Change>>) -> bool {
        let Some((namespace, heaviest)) = self.trails.iter().max_by_key(|(_, trail)| trail.bytes) else { return false };
        let (namespace, heaviest) = (namespace.clone(), heaviest.clone());
        if heaviest.bytes <= HARMLESS_BYTES && self.trails.keys().any(|namespace| !namespace.is_empty()) {
            self.pool_oldest_namespaces();
        } else if let [only] = &heaviest.footprints[..] {
            let mut vaguer = Footprint::clone(only);
            let larger =
                if only.subjects.bytes() > only.types.bytes() { &mut vaguer.subjects } else { &mut vaguer.types };
            if std::mem::replace(larger, Marks::Any).bytes() == 0 {
                return false;
            }
            self.edit(&namespace, |footprints| footprints[0] = Arc::new(vaguer));
        } else {
            self.edit(&namespace, |footprints| merged.push(merge_older_half(footprints)));
        }
        true
    }

    /// The footprints of the namespaces that changed longest ago lose their place, so that they can be merged.
    fn pool_oldest_namespaces(&mut self) {
        let named = self.trails.iter().filter(|(namespace, _)| !namespace.is_empty());
        let mut by_age: Vec<_> = named.map(|(namespace, trail)| (trail.last_serial, namespace.clone())).collect();
        by_age.sort_unstable();
        let mut pooled = Vec::new();
        for (_, namespace) in &by_age[..by_age.len().div_ceil(8)] {
            self.edit(namespace, |footprints| pooled.append(footprints));
        }
        self.edit(&Arc::default(), |footprints| {
            footprints.append(&mut pooled);
            footprints.sort_by_key(|footprint| footprint.serial);
        });
    }

    pub fn forget_old(&mut self) {
        let is_old = |change: &Change| change.has_been_settled_for(MAX_AGE);
        let (old, configs): (Vec<_>, _) = self.configs.iter().cloned().partition(|(_, change)| is_old(change));
        let mut old: Vec<_> = old.into_iter().map(|(_, change)| change).collect();
        self.configs = configs.into();
        for (namespace, _) in self.trails.clone().iter().filter(|(_, trail)| is_old(&trail.footprints[0].change)) {
            self.edit(namespace, |all| {
                old.extend(all.extract_if(.., |it| is_old(&it.change)).map(|it| it.change.clone()));
            });
        }
        self.forgotten = old.iter().map(|change| change.boundary()).fold(self.forgotten, u64::max);
    }

    fn edit(&mut self, namespace: &Arc<str>, edit: impl FnOnce(&mut Vec<Arc<Footprint>>)) {
        let Trail { mut footprints, bytes, .. } =
            Arc::unwrap_or_clone(self.trails.remove(namespace).unwrap_or_default());
        self.bytes -= bytes;
        edit(&mut footprints);
        if let Some(last_serial) = footprints.last().map(|footprint| footprint.serial) {
            let each = footprints.iter().map(|it| FOOTPRINT_BYTES + it.subjects.bytes() + it.types.bytes());
            let bytes = NAMESPACE_BYTES + each.sum::<usize>();
            self.bytes += bytes;
            self.trails.insert(namespace.clone(), Arc::new(Trail { footprints, bytes, last_serial }));
        }
    }
}

/// Takes two at least.
fn merge_older_half(footprints: &mut Vec<Arc<Footprint>>) -> Arc<Change> {
    let older = &footprints[..(footprints.len() / 2).max(2)];
    let change = Arc::new(Change::merged(older.iter().map(|it| &*it.change)));
    let merged = Footprint {
        subjects: Marks::union(older.iter().map(|it| &it.subjects)),
        types: Marks::union(older.iter().map(|it| &it.types)),
        change: change.clone(),
        serial: older[older.len() - 1].serial,
    };
    footprints.splice(..older.len(), [Arc::new(merged)]);
    change
}
