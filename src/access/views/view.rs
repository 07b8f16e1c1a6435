//! What an identity sees in a cluster-wide read, as a pure function of RBAC and the config.

use std::{collections::HashMap, sync::Arc};

use crate::{
    access::{
        question::{Question, Settings},
        world::World,
    },
    feed::ResourceType,
    rbac::{CLAIMS, Criteria, Grants, Index, Names, Share},
};

/// For a name selector its shares may hold whole namespaces, in which the selector finds the name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub list: Arc<Share>,
    pub watch: Arc<Share>,
    /// Both shares are empty, and the tenant wants an empty answer for that.
    pub answers_empty: bool,
}

impl View {
    pub(in crate::access) fn new(settings: &Settings, [list, watch]: [Arc<Share>; 2]) -> Self {
        Self { answers_empty: settings.wants_empty && list.is_empty() && watch.is_empty(), list, watch }
    }

    /// Computes it anew, for a read that is not worth keeping it for.
    pub(in crate::access) fn of(world: &World, question: &Question) -> Self {
        Viewer::new(world, &question.kind).build(question, &question.settings(&world.config))
    }

    pub fn share(&self, verb: &str) -> &Arc<Share> {
        if verb == "watch" { &self.watch } else { &self.list }
    }

    pub(super) fn covering(&self, name: &str, settings: &Settings) -> Self {
        Self::new(settings, [&self.list, &self.watch].map(|share| share.covering(name)))
    }

    /// Whether it has all objects that the config admits, by rights that hold cluster-wide.
    pub(super) fn is_whole(&self) -> bool {
        [&self.list, &self.watch].iter().all(|share| *share.everywhere() == Names::All)
    }

    /// Whether the roles and bindings of `namespace` can alter it.
    pub(super) fn depends_on(&self, namespace: &str, question: &Question, settings: &Settings) -> bool {
        (!self.is_whole() && reaches(namespace, question, settings)) || self.follows_claims(namespace, settings)
    }

    /// Whether the right to list claims bears on it, in one namespace or with an empty one in all.
    pub(super) fn follows_claims(&self, namespace: &str, settings: &Settings) -> bool {
        [&self.list, &self.watch].iter().any(|share| share.criteria().and_then(Criteria::claimed_in).is_some())
            && (namespace.is_empty() || settings.admit_claims(namespace))
    }

    /// Equality for views that are made of one tenant's shares.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.list, &other.list)
            && Arc::ptr_eq(&self.watch, &other.watch)
            && self.answers_empty == other.answers_empty
    }

    /// Tells views apart without keeping them.
    pub fn digest(&self) -> u64 {
        self.list.digest() ^ self.watch.digest().rotate_left(1) ^ u64::from(self.answers_empty)
    }
}

/// The question without its name, if that has a view from which this one's is cut.
pub(super) fn wider(question: &Question) -> Option<Question> {
    let is_cut = question.kind.namespaced && question.namespace.is_empty() && !question.name.is_empty();
    is_cut.then(|| Question { name: Box::default(), ..question.clone() })
}

/// Whether the roles and bindings of `namespace` can bear on the view.
pub(super) fn reaches(namespace: &str, question: &Question, settings: &Settings) -> bool {
    let only = if question.kind.namespaced { &*question.namespace } else { &*question.name };
    question.has_namespaces() && (only.is_empty() || only == namespace) && settings.admit(namespace)
}

const VERBS: [&str; 2] = ["list", "watch"];

/// Computes views of one type in one world. What several of them have in common is computed once.
pub(super) struct Viewer<'a> {
    index: &'a Index,
    grants: Grants<'a>,
    claims: Grants<'a>,
    built: HashMap<Question, View>,
    /// By the address of a share, which the value keeps taken, a namespace, and the new names there.
    updated: HashMap<(usize, Box<str>, Names), [Arc<Share>; 2]>,
    /// Those of the shares that it has updated, which are then hashed whole.
    names_copied: usize,
}

impl<'a> Viewer<'a> {
    pub fn new(world: &'a World, kind: &'a ResourceType) -> Self {
        let index = &world.index;
        let (grants, claims) = (Grants::new(index, &kind.key, kind.namespaced), Grants::new(index, &CLAIMS, true));
        Self { index, grants, claims, built: HashMap::new(), updated: HashMap::new(), names_copied: 0 }
    }

    /// The work that it has done since the last call, as `Effort` counts it.
    pub fn take_steps(&mut self) -> usize {
        self.grants.take_steps() + self.claims.take_steps() + std::mem::take(&mut self.names_copied)
    }

    pub fn build(&mut self, question: &Question, settings: &Settings) -> View {
        if let Some(wider) = wider(question) {
            return self.build(&wider, settings).covering(&question.name, settings);
        }
        if let Some(view) = self.built.get(question) {
            return view.clone();
        }
        let criteria = question.criteria(self.index, settings);
        let shares = VERBS.map(|verb| match self.share(question, settings, verb) {
            // The one object that is asked for is granted by its name.
            share if criteria.is_empty() || (!question.name.is_empty() && !share.is_empty()) => Arc::new(share),
            share => Arc::new(share.with_criteria(criteria.clone())),
        });
        let view = View::new(settings, shares);
        self.built.insert(question.clone(), view.clone());
        view
    }

    fn share(&mut self, question: &Question, settings: &Settings, verb: &'static str) -> Share {
        let Question { identity, kind, namespace, name, elsewhere } = question;
        let share = if !namespace.is_empty() {
            let names = self.names_at(question, verb, namespace);
            let names = if name.is_empty() { names } else { names.only(name) };
            Share::new(Names::default(), [(namespace.to_string(), names)].into())
        } else if !name.is_empty() {
            Share::new(self.names_at(question, verb, name).only(name), [].into())
        } else if elsewhere.allows(verb) {
            Share::everything()
        } else {
            self.grants.share(identity, verb, |namespace| reaches(namespace, question, settings))
        };
        match &settings.narrowing {
            Some(patterns) => share.narrowed(patterns, kind.key.is_namespaces()),
            None => share,
        }
    }

    /// What is granted cluster-wide or in `namespace`.
    fn names_at(&mut self, question: &Question, verb: &'static str, namespace: &str) -> Names {
        if question.elsewhere.allows(verb) {
            return Names::All;
        }
        let mut names = self.grants.placed_in(&question.identity, verb, "");
        names.add(&self.grants.placed_in(&question.identity, verb, namespace));
        names
    }

    /// What `view` has become after a change in one namespace that bears on it. Unchanged shares are not copied.
    pub fn update(&mut self, view: &View, question: &Question, settings: &Settings, namespace: &str) -> View {
        if question.kind.key.is_volumes() {
            return View::new(settings, VERBS.map(|verb| self.update_claims(view.share(verb), question, namespace)));
        }
        if !question.namespace.is_empty() || (!question.kind.namespaced && !question.name.is_empty()) {
            return self.build(question, settings);
        }
        View::new(settings, VERBS.map(|verb| self.update_share(view.share(verb), question, verb, namespace)))
    }

    fn update_claims(&mut self, old: &Arc<Share>, question: &Question, place: &str) -> Arc<Share> {
        let Some((criteria, claims)) = old.criteria().and_then(|it| Some((it, it.claimed_in()?))) else {
            return old.clone();
        };
        let may_list = self.claims.placed_in(&question.identity, "list", place) == Names::All;
        if claims.is_wide() || may_list == claims.names_in(place).is_some() {
            return old.clone();
        }
        let now = if may_list { Names::All } else { Names::default() };
        let [_, new] = self.updated.entry((Arc::as_ptr(old).addr(), place.into(), now.clone())).or_insert_with(|| {
            let criteria = criteria.with_claims(claims.with_namespace(place, now));
            [old.clone(), Arc::new(Share::clone(old).with_criteria(criteria))]
        });
        new.clone()
    }

    fn update_share(&mut self, old: &Arc<Share>, question: &Question, verb: &'static str, place: &str) -> Arc<Share> {
        let (everywhere, name) = (old.everywhere(), &*question.name);
        if *everywhere == Names::All || (!name.is_empty() && !everywhere.is_empty()) {
            return old.clone();
        }
        let namespaced = question.kind.namespaced;
        let (before, now) = if namespaced {
            let names = self.grants.placed_in(&question.identity, verb, place);
            let names = if name.is_empty() { names.without(everywhere) } else { names.covering(name) };
            (old.names_in(place).cloned().unwrap_or_default(), names)
        } else {
            (everywhere.only(place), self.names_at(question, verb, place).only(place))
        };
        if before == now {
            return old.clone();
        }
        let [_, new] = self.updated.entry((Arc::as_ptr(old).addr(), place.into(), now.clone())).or_insert_with(|| {
            let new = if namespaced {
                old.with_namespace(place, now)
            } else {
                let mut names = everywhere.without(&before);
                names.add(&now);
                Share::new(names, [].into()).with_criteria(old.criteria().cloned().unwrap_or_default())
            };
            self.names_copied += new.namespaces().iter().map(|(_, names)| names.listed()).sum::<usize>();
            [old.clone(), Arc::new(new)]
        });
        new.clone()
    }
}
