//! Keeping views, updating them, and bounding each tenant's.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    roster::Roster,
    shares::{Matches, Shares},
    standing::{Snapshot, Standing},
    view::{View, Viewer, wider},
};
use crate::{
    access::{
        effort::Effort,
        question::Question,
        resume::{Change, History},
        world::World,
    },
    api::Status,
    metrics::Metrics,
    rbac::{Marks, Shift},
};

/// Longer than a client's backoff, by far.
const IDLE_LIFE: Duration = Duration::from_secs(300);
/// Some 250 different shares of 2,000 namespaces.
pub(super) const MAX_TENANT_BYTES: usize = 32 << 20;
/// A view without its shares. It counts only while the view is idle, since `limits.watches` bounds the others.
const VIEW_BYTES: usize = 2048;
/// Making room looks at all of a tenant's views, while changes wait.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

pub struct Views {
    standings: DashMap<Question, Arc<Standing>>,
    shares: Shares,
    last_id: AtomicU64,
    metrics: Arc<Metrics>,
}

/// A view that was computed without the lock, so its world may have passed.
pub struct Draft {
    world: Arc<World>,
    standing: Arc<Standing>,
    /// Of the shares that its tenant did not have yet.
    new_bytes: usize,
}

/// What a change did to the kept views, by their ids.
pub struct Outcome {
    pub altered: Vec<u64>,
    /// Too costly to update. They are no longer kept.
    pub abandoned: Vec<u64>,
}

impl Views {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { standings: DashMap::new(), shares: Shares::default(), last_id: AtomicU64::new(0), metrics }
    }

    pub fn find(&self, question: &Question) -> Option<Arc<Standing>> {
        self.standings.get(question).map(|it| it.clone()).inspect(|it| *it.last_used.lock() = Instant::now())
    }

    /// Returns the view to keep first, if `question`'s is cut from another.
    pub fn source_of(question: &Question) -> Option<Question> {
        wider(question)
    }

    /// `source` must have been found after `world` was loaded.
    pub(in crate::access) fn draft(&self, world: Arc<World>, question: &Question, source: Option<&Standing>) -> Draft {
        let (settings, tenant) = (question.settings(&world.config), world.tenant_of(&question.identity));
        let view = if let Some(source) = source.map(Standing::now).filter(|source| !source.is_abandoned) {
            source.view.covering(&question.name, &settings)
        } else {
            self.metrics.views_computed.count("built");
            View::of(&world, question)
        };
        let (view, new_bytes) = self.shares.adopt(&tenant, view, &mut Matches::new());
        let standing = Arc::new(Standing {
            id: self.last_id.fetch_add(1, Relaxed),
            question: question.clone(),
            subjects: Marks::of_identity(&question.identity),
            tenant,
            now: ArcSwap::from_pointee(Snapshot::recall(&world, question, settings, view)),
            last_used: Mutex::new(Instant::now()),
        });
        Draft { world, standing, new_bytes }
    }

    pub(in crate::access) fn keep(
        &self,
        roster: &mut Roster,
        world: &Arc<World>,
        draft: Draft,
    ) -> Result<Arc<Standing>, Status> {
        let (question, then) = (&draft.standing.question, &draft.world.log);
        if let Some(standing) = self.find(question) {
            return Ok(standing);
        }
        let is_outdated = !world.log.continues(then)
            || draft.standing.now().touched_by(question, world.log.after(then.serial())).next().is_some();
        let drafted_bytes = draft.new_bytes;
        let Draft { standing, new_bytes, .. } =
            if is_outdated { self.draft(world.clone(), question, None) } else { draft };
        let (tenant, new_bytes) = (&standing.tenant, new_bytes.max(drafted_bytes));
        if !self.make_room(roster, tenant, new_bytes) {
            let (limit, advice) = (MAX_TENANT_BYTES >> 20, "watch fewer different sets of namespaces and names");
            let why = format!("the views of tenant {tenant:?} already take {limit} MiB; {advice}");
            return Err(Status::too_many_requests("watches", why));
        }
        roster.insert(&standing);
        roster.of_tenant(tenant).bytes += VIEW_BYTES + new_bytes;
        self.standings.insert(standing.question.clone(), standing.clone());
        self.metrics.views.inc();
        Ok(standing)
    }

    /// The same view, made of the shares that `standing`'s tenant already has.
    pub fn shared(&self, standing: &Standing, view: View) -> View {
        self.shares.adopt(&standing.tenant, view, &mut Matches::new()).0
    }

    /// Returns whether the tenant may have a view whose new shares take `bytes`. Its first is never refused.
    fn make_room(&self, roster: &mut Roster, tenant: &Arc<str>, bytes: usize) -> bool {
        let has = roster.of_tenant(tenant);
        if has.bytes + bytes > MAX_TENANT_BYTES && has.was_full.is_none_or(|at| at.elapsed() >= TRIM_INTERVAL) {
            has.was_full = Some(Instant::now());
            self.trim(roster, tenant, None);
        }
        let has = roster.of_tenant(tenant).bytes;
        bytes == 0 || has == 0 || has + bytes <= MAX_TENANT_BYTES
    }

    /// Brings the views that `shifts` touch up to `world`.
    pub(in crate::access) fn apply(
        &self,
        roster: &mut Roster,
        world: &World,
        shifts: &[Shift],
        change: &Arc<Change>,
    ) -> Outcome {
        let (mut altered, mut too_costly, mut matches) = (Vec::new(), Vec::new(), Matches::new());
        let (mut of_namespaces, mut of_tenants) = (HashMap::new(), HashMap::new());
        for (kind, touched) in roster.touched_by(shifts) {
            let mut viewer = Viewer::new(world, kind);
            for (standing, namespace) in touched.into_values() {
                let (question, Snapshot { view, settings, .. }) = (&standing.question, &*standing.now());
                if !namespace.is_empty() && !view.depends_on(namespace, question, settings) {
                    continue;
                }
                let of_tenant = of_tenants.entry((namespace, standing.tenant.clone()));
                let mut efforts = if namespace.is_empty() {
                    [Some(of_tenant.or_insert_with(Effort::large)), None]
                } else {
                    let of_namespace = of_namespaces.entry(namespace).or_insert_with(Effort::large);
                    [Some(of_tenant.or_insert_with(Effort::small)), Some(of_namespace)]
                };
                if efforts.iter().flatten().any(|effort| effort.is_used_up()) {
                    too_costly.push(standing);
                    continue;
                }
                let view = if namespace.is_empty() {
                    self.metrics.views_computed.count("built");
                    viewer.build(question, settings)
                } else {
                    self.metrics.views_computed.count("updated");
                    viewer.update(view, question, settings, namespace)
                };
                let steps = viewer.take_steps();
                efforts.iter_mut().flatten().for_each(|effort| effort.spend(steps));
                let view = self.shares.adopt(&standing.tenant, view, &mut matches).0;
                altered.extend(standing.replace(settings, view, change));
            }
        }
        for standing in &too_costly {
            // In this order, so that whoever finds it abandoned can keep another.
            self.standings.remove(&standing.question);
            standing.abandon();
            roster.remove(standing);
            self.metrics.views.dec();
        }
        Outcome { altered, abandoned: too_costly.iter().map(|standing| standing.id).collect() }
    }

    /// A list of RBAC may have skipped a change to any view, and its undoing.
    pub fn note_gap(roster: &Roster, change: &Arc<Change>) {
        roster.all().for_each(|standing| standing.note(change));
    }

    /// Brings all views up to a new config, and returns the ids of those that are now others.
    pub(in crate::access) fn reconfigure(&self, roster: &Roster, world: &World, change: &Arc<Change>) -> Vec<u64> {
        let altered = roster.all().filter_map(|standing| {
            let settings = standing.question.settings(&world.config);
            let view = (settings != standing.now().settings).then(|| View::of(world, &standing.question))?;
            standing.replace(&settings, self.shared(&standing, view), change)
        });
        altered.collect()
    }

    /// After a restore, earlier revisions mean nothing.
    pub fn forget_histories(roster: &Roster) {
        for standing in roster.all() {
            standing.now.store(Arc::new(Snapshot { history: History::default(), ..(*standing.now()).clone() }));
        }
    }

    pub fn forget_idle(&self, roster: &mut Roster) {
        for tenant in roster.tenants() {
            self.trim(roster, &tenant, Some(IDLE_LIFE));
        }
        self.shares.forget_unused();
    }

    /// Drops a tenant's views that have been idle for `life`, or all idle ones.
    fn trim(&self, roster: &mut Roster, tenant: &Arc<str>, life: Option<Duration>) {
        let (now, mut counted, mut bytes, mut idle) = (Instant::now(), HashSet::new(), 0, 0);
        let standings: Vec<_> = roster.of_tenant(tenant).standings.values().filter_map(Weak::upgrade).collect();
        for standing in standings {
            // The table holds it, and so does this loop.
            let is_idle = |standing: &Arc<Standing>| Arc::strong_count(standing) == 2;
            if !is_idle(&standing) {
                *standing.last_used.lock() = now;
            } else if life.is_some_and(|life| now - *standing.last_used.lock() < life) {
                idle += 1;
            } else if self.standings.remove_if(&standing.question, |_, it| is_idle(it)).is_some() {
                roster.remove(&standing);
                self.metrics.views.dec();
                continue;
            }
            let View { list, watch, .. } = &standing.now().view;
            let uncounted = [list, watch].into_iter().filter(|share| counted.insert(Arc::as_ptr(share)));
            bytes += uncounted.map(|share| share.bytes()).sum::<usize>();
        }
        if !counted.is_empty() {
            roster.of_tenant(tenant).bytes = bytes + idle * VIEW_BYTES;
        }
        // Grants make views grow while nobody asks for them.
        if bytes > MAX_TENANT_BYTES && idle > 0 {
            self.trim(roster, tenant, None);
        }
    }
}
