//! Applying a change: the next world is built aside, and then appears together with its views and their endings.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Access, State,
    health::longest_lag,
    resume::{Change, Unsettled},
    views::Views,
    world::World,
};
use crate::{config::Config, rbac::Entry};

/// A ConfigMap reaches the pods of different nodes up to this far apart.
const CONFIG_SPREAD: Duration = Duration::from_secs(120);

impl Access {
    /// `edit` makes the next world while streams still come and go. `react` then has them to itself.
    fn change_world<T>(&self, edit: impl FnOnce(&mut World) -> T, react: impl FnOnce(&mut State, &World, T)) {
        let _turn = self.writer.lock();
        // Kept to the end, so that what only it holds is freed outside of the lock.
        let before = self.world();
        let mut world = World::clone(&before);
        let edited = edit(&mut world);
        self.metrics.rbac_log_bytes.set(i64::try_from(world.log.bytes()).unwrap_or(i64::MAX));
        let mut state = self.state.lock();
        react(&mut state, &world, edited);
        // Last, so that no reader finds a view that is older than its world.
        self.world.store(Arc::new(world));
    }

    /// Sets objects by namespace and name. `made_after` is a moment before they were written.
    pub(super) fn change_rbac(&self, entries: Vec<(&str, &str, Entry)>, revision: u64, made_after: Instant) {
        let edit = |world: &mut World| {
            let apply = |(namespace, name, entry)| world.index.apply(namespace, name, entry);
            let shifts: Vec<_> = entries.into_iter().flat_map(apply).collect();
            let window = longest_lag(world.config.authorization.staleness_bound);
            let change = Arc::new(Change::new(revision, window, Some(made_after)));
            if self.health.is_synced() {
                (world.log.record(&shifts, &change), shifts, change)
            } else {
                world.log.restart(revision.max(world.log.listed()));
                (Vec::new(), shifts, change)
            }
        };
        self.change_world(edit, |state, world, (merged, shifts, change)| {
            state.leases.views_changed(
                &self.views.apply(&state.roster, world, &shifts, &change),
                &change,
                &world.config,
            );
            for shift in &shifts {
                state.leases.reconsider_rights(world, shift);
            }
            let logged = shifts.iter().any(|shift| !shift.types.is_empty()).then_some(&change);
            merged.iter().chain(logged).for_each(|change| self.await_settling(state, change));
        });
    }

    pub fn reconfigure(&self, config: Arc<Config>) {
        let change = Arc::new(Change::new(self.revision(), CONFIG_SPREAD, None));
        let edit = |world: &mut World| {
            let before = std::mem::replace(&mut world.config, config);
            if self.health.is_synced() {
                world.log.record_config(before.clone(), change.clone());
            } else {
                world.log.restart(self.revision().max(world.log.listed()));
            }
            before
        };
        self.change_world(edit, |state, world, before| {
            state.leases.views_changed(&self.views.reconfigure(&state.roster, world, &change), &change, &world.config);
            state.leases.all().for_each(|lease| lease.reconsider_narrowing([&before, &world.config]));
            self.await_settling(state, &change);
        });
    }

    fn await_settling(&self, state: &mut State, change: &Arc<Change>) {
        if state.unsettled.add(change, self.revision()) {
            state.leases.end_doubted();
        }
    }

    /// Takes the `revision` of a probe that was sent at `asked`.
    pub(super) fn settle(self: &Arc<Self>, revision: u64, asked: Instant) {
        let mut state = self.state.lock();
        if state.unsettled.settle(revision, asked) {
            state.leases.end_doubted();
            self.extend_timelines();
        }
    }

    /// A right that came and went before a list has left no trace, though another replica or the server may have served it.
    /// All that the list has skipped happened after `gap_began`.
    pub(super) fn note_list(&self, revision: u64, gap_began: Instant) {
        self.change_world(
            |world| world.log.note_list(revision),
            |state, _, ()| state.leases.all().for_each(|lease| lease.distrust_others(gap_began)),
        );
    }

    /// After a restore of etcd, all that is known of revisions is wrong.
    pub(super) fn start_over(&self, revision: u64) {
        self.change_world(
            |world| world.log.restart(revision),
            |state, _, ()| {
                self.ledger.clear();
                self.timelines.clear();
                Views::forget_histories(&state.roster);
                state.unsettled = Unsettled::default();
                state.leases.all().for_each(|lease| lease.end());
            },
        );
    }

    pub(super) fn forget_idle(&self) {
        self.ledger.forget_idle(self.revision());
        self.change_world(|world| world.log.forget_old(), |state, _, ()| self.views.forget_idle(&mut state.roster));
    }
}
