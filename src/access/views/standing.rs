//! One question's view, kept current for all who ask it.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::view::{View, reaches};
use crate::{
    access::{
        question::{Question, Settings},
        resume::{Change, Footprint, History},
        world::World,
    },
    rbac::{CLAIMS, Marks, is_superuser},
};

pub struct Standing {
    pub id: u64,
    pub question: Question,
    pub(super) subjects: Marks,
    pub(super) tenant: Arc<str>,
    pub(super) now: ArcSwap<Snapshot>,
    pub(super) last_used: Mutex<Instant>,
}

#[derive(Clone)]
pub struct Snapshot {
    pub view: View,
    pub(in crate::access) settings: Settings,
    /// The changes that altered the view, and those that may have before this replica kept it.
    pub history: History,
    /// It is no longer kept current, and so shows nothing.
    pub is_abandoned: bool,
}

impl Standing {
    pub fn now(&self) -> Arc<Snapshot> {
        self.now.load_full()
    }

    /// Takes a view that is made of its tenant's shares. Returns its own id if that view is another.
    pub(super) fn replace(&self, settings: &Settings, view: View, change: &Arc<Change>) -> Option<u64> {
        let before = self.now();
        let is_altered = !view.is_same(&before.view);
        if is_altered || *settings != before.settings {
            let mut history = before.history.clone();
            history.extend(is_altered.then_some(change));
            self.now.store(Arc::new(Snapshot { view, settings: settings.clone(), history, is_abandoned: false }));
        }
        is_altered.then_some(self.id)
    }

    /// For a change that may have altered the view for a while, and has left no other trace.
    pub(super) fn note(&self, change: &Arc<Change>) {
        let mut snapshot = Snapshot::clone(&self.now());
        snapshot.history.extend([change]);
        self.now.store(Arc::new(snapshot));
    }

    /// No grant is of this view, so those that are in use are found outdated.
    pub(super) fn abandon(&self) {
        let view = View { list: Arc::default(), watch: Arc::default(), answers_empty: false };
        self.now.store(Arc::new(Snapshot { view, is_abandoned: true, ..Snapshot::clone(&self.now()) }));
    }
}

impl Snapshot {
    /// Finds the history of a view that was not kept so far.
    pub(super) fn recall(world: &World, question: &Question, settings: Settings, view: View) -> Self {
        let history = History::since(world.log.forgotten());
        let mut snapshot = Self { view, settings, history, is_abandoned: false };
        let is_empty = snapshot.view.list.is_empty() && snapshot.view.watch.is_empty();
        let configs = world.log.configs().filter(|(before, _)| {
            let (before, now) = (question.settings(before), &snapshot.settings);
            before.narrowing != now.narrowing
                || (before.claims_narrowing != now.claims_narrowing && snapshot.view.follows_claims("", now))
                || (is_empty && before.wants_empty != now.wants_empty)
        });
        let of_rbac = snapshot.touched_by(question, world.log.after(0)).map(|footprint| &footprint.change);
        let changes: Vec<_> = configs.map(|(_, change)| change).chain(of_rbac).collect();
        snapshot.history.extend(changes);
        snapshot
    }

    /// Those of `footprints` that may have altered the view.
    pub(super) fn touched_by<'a>(
        &self,
        question: &Question,
        footprints: impl Iterator<Item = (&'a str, &'a Footprint)>,
    ) -> impl Iterator<Item = &'a Footprint> {
        let (subjects, types) = (Marks::of_identity(&question.identity), Marks::of_type(&question.kind.key));
        let needs_rbac = !(is_superuser(&question.identity) || question.elsewhere.list && question.elsewhere.watch);
        // If it was less before, the cluster-wide change that made it whole is the later one, and is found.
        let is_whole = self.view.is_whole();
        // Likewise if it followed claims before, and no longer does.
        let claims = self.view.follows_claims("", &self.settings).then(|| Marks::of_type(&CLAIMS));
        let touching = footprints.filter(move |(namespace, footprint)| {
            let by_own_rules = || {
                footprint.types.meets(&types)
                    && (namespace.is_empty() || (!is_whole && reaches(namespace, question, &self.settings)))
            };
            let by_claims =
                |claims| footprint.types.meets(claims) && self.view.follows_claims(namespace, &self.settings);
            needs_rbac
                && footprint.subjects.meets(&subjects)
                && (by_own_rules() || claims.as_ref().is_some_and(by_claims))
        });
        touching.map(|(_, footprint)| footprint)
    }
}
