//! Applying a change: the next world is built aside, and then appears together with its views and their endings.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Access, State,
    health::longest_lag,
    intake::Intake,
    resume::{Change, Unsettled},
    views::{Outcome, Views},
    world::World,
};
use crate::{config::Config, feed::Object};

/// A ConfigMap reaches the pods of different nodes up to this far apart.
const CONFIG_SPREAD: Duration = Duration::from_secs(120);

impl Access {
    /// `edit` makes the next world while streams still come and go. `react` then has them to itself.
    fn change_world<T>(
        &self,
        edit: impl FnOnce(&mut World, &mut Intake) -> T,
        react: impl FnOnce(&mut State, &World, T),
    ) {
        let mut intake = self.intake.lock();
        // Kept to the end, so that what only it holds is freed outside of the lock.
        let before = self.world();
        let mut world = World::clone(&before);
        let edited = edit(&mut world, &mut intake);
        self.metrics.rbac_log_bytes.set(i64::try_from(world.log.bytes()).unwrap_or(i64::MAX));
        self.metrics.rbac_objects_left_out.set(i64::try_from(intake.left_out()).unwrap_or(i64::MAX));
        let mut state = self.state.lock();
        react(&mut state, &world, edited);
        // Last, so that no reader finds a view that is older than its world.
        self.world.store(Arc::new(world));
    }

    /// `made_after` is a moment before it was made.
    fn change_at(&self, revision: u64, made_after: Instant) -> Arc<Change> {
        let window = longest_lag(self.world().config.authorization.staleness_bound);
        Arc::new(Change::new(revision, window, Some(made_after)))
    }

    /// Takes roles or bindings, each with whether it still exists. `made_after` is a moment before they were written.
    pub(super) fn change_rbac(
        &self,
        objects: &[(&Arc<Object>, bool)],
        are_roles: bool,
        revision: u64,
        made_after: Instant,
    ) {
        self.change_index(&self.change_at(revision, made_after), revision, |intake| intake.write(objects, are_roles));
    }

    fn change_index(&self, change: &Arc<Change>, revision: u64, write: impl FnOnce(&mut Intake)) {
        let edit = |world: &mut World, intake: &mut Intake| {
            write(intake);
            let shifts = intake.apply_to(&mut world.index);
            if self.health.is_synced() {
                (world.log.record(&shifts, change), shifts)
            } else {
                world.log.restart(revision.max(world.log.listed()));
                (Vec::new(), shifts)
            }
        };
        self.change_world(edit, |state, world, (merged, shifts)| {
            let Outcome { altered, abandoned } = self.views.apply(&mut state.roster, world, &shifts, change);
            state.leases.views_changed(&altered, change, &world.config);
            state.leases.views_abandoned(&abandoned);
            let ended = state.leases.reconsider_rights(world, &shifts);
            self.metrics.rbac_cutoffs.inc_by((abandoned.len() + ended) as u64);
            let logged = shifts.iter().any(|shift| !shift.types.is_empty()).then_some(change);
            merged.iter().chain(logged).for_each(|change| self.await_settling(state, change));
        });
    }

    pub fn reconfigure(&self, config: Arc<Config>) {
        let change = Arc::new(Change::new(self.revision(), CONFIG_SPREAD, None));
        let max_entries = config.authorization.max_entries_per_namespace;
        self.change_index(&change, self.revision(), |intake| intake.set_limit(max_entries));
        let edit = |world: &mut World, _: &mut Intake| {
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
        // A replica that is late may go on serving such a right for a window. The first list is spared that doubt, or
        // every rolling restart would have its clients list again.
        let gap = self.health.is_synced().then(|| self.change_at(revision, gap_began));
        let edit = |world: &mut World, _: &mut Intake| {
            world.log.note_list(revision);
            gap.iter().flat_map(|gap| world.log.record_gap(gap)).collect::<Vec<_>>()
        };
        self.change_world(edit, |state, _, merged| {
            state.leases.all().for_each(|lease| lease.distrust_others(gap_began));
            if let Some(gap) = &gap {
                Views::note_gap(&state.roster, gap);
            }
            merged.iter().chain(&gap).for_each(|change| self.await_settling(state, change));
        });
    }

    /// After a restore of etcd, all that is known of revisions is wrong.
    pub(super) fn start_over(&self, revision: u64) {
        self.change_world(
            |world, _| world.log.restart(revision),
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
        self.change_world(|world, _| world.log.forget_old(), |state, _, ()| self.views.forget_idle(&mut state.roster));
    }
}
