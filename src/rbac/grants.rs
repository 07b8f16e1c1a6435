//! What RBAC opens of one type to lists and watches.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ptr,
};

use super::{
    index::{Index, is_superuser, placed_in},
    names::Names,
    objects::Binding,
    share::{CLAIMS, Criteria, Criterion, Share},
};
use crate::{
    api::{Identity, TypeKey},
    config::NamespacePatterns,
};

/// Remembers its look-ups, since thousands of bindings share a few roles, and thousands of identities a few groups.
pub struct Grants<'a> {
    index: &'a Index,
    kind: &'a TypeKey,
    namespaced: bool,
    by_role: HashMap<(&'a str, &'static str), Names>,
    /// By the address of a subject's bindings, a verb and a namespace.
    by_subject: HashMap<(usize, &'static str, Box<str>), Names>,
    steps: usize,
}

/// The roles whose names have been added in each namespace. A role of many names can be bound there many times.
#[derive(Default)]
struct Merged<'a>(HashSet<(&'a str, &'a str)>);

impl<'a> Merged<'a> {
    /// Whether the `names` that `binding` opens are still to be added.
    fn lacks(&mut self, binding: &'a Binding, names: &Names, steps: &mut usize) -> bool {
        let lacks = *names == Names::All || (!names.is_empty() && self.0.insert((&binding.namespace, &binding.role)));
        *steps += 1 + if lacks { names.listed() } else { 0 };
        lacks
    }
}

impl<'a> Grants<'a> {
    pub fn new(index: &'a Index, kind: &'a TypeKey, namespaced: bool) -> Self {
        Self { index, kind, namespaced, by_role: HashMap::new(), by_subject: HashMap::new(), steps: 0 }
    }

    /// The bindings, rules and names that it has handled since the last call.
    pub fn take_steps(&mut self) -> usize {
        std::mem::take(&mut self.steps)
    }

    /// What `identity` may read with `verb`, through its bindings in the namespaces that are `wanted` and cluster-wide.
    pub fn share(&mut self, identity: &Identity, verb: &'static str, wanted: impl Fn(&str) -> bool) -> Share {
        let mut everywhere = self.placed_in(identity, verb, "");
        let mut namespaces = BTreeMap::<String, Names>::new();
        if everywhere != Names::All {
            let all = self.index.bindings_of(identity).flatten().map(|(_, binding)| binding);
            let mut merged = Merged::default();
            for binding in all.filter(|binding| !binding.namespace.is_empty() && wanted(&binding.namespace)) {
                match self.of_binding(binding, verb) {
                    names if !merged.lacks(binding, &names, &mut self.steps) => {}
                    names if self.namespaced => namespaces.entry(binding.namespace.clone()).or_default().add(&names),
                    names => everywhere.add(&names),
                }
            }
        }
        Share::new(everywhere, namespaces)
    }

    /// What the RoleBindings of one namespace open to `identity`, or the ClusterRoleBindings if it is empty.
    pub fn placed_in(&mut self, identity: &Identity, verb: &'static str, namespace: &str) -> Names {
        if is_superuser(identity) {
            return Names::All;
        }
        let mut all = Names::default();
        for bindings in self.index.bindings_of(identity) {
            let key = (ptr::from_ref(bindings).addr(), verb, namespace.into());
            if !self.by_subject.contains_key(&key) {
                let (mut names, mut merged) = (Names::default(), Merged::default());
                for binding in placed_in(bindings, namespace) {
                    let more = self.of_binding(binding, verb);
                    if merged.lacks(binding, &more, &mut self.steps) {
                        names.add(&more);
                    }
                }
                self.by_subject.insert(key.clone(), names);
            }
            let names = &self.by_subject[&key];
            self.steps += names.listed();
            all.add(names);
        }
        all
    }

    /// Each binding that adds to the share, with the names that it adds. ClusterRoleBindings come first.
    pub fn sources(&mut self, identity: &Identity, verb: &'static str) -> Vec<(&'a Binding, Names)> {
        let all = self.index.bindings_in_order(identity).into_iter();
        let opened = all.map(|binding| (binding, self.of_binding(binding, verb)));
        opened.filter(|(_, names)| !names.is_empty()).collect()
    }

    fn of_binding(&mut self, binding: &'a Binding, verb: &'static str) -> Names {
        let cluster_wide = binding.namespace.is_empty();
        let mut names = if self.namespaced || cluster_wide { self.of_role(binding, verb) } else { Names::default() };
        // Whoever may get a Namespace may list and watch it here.
        if self.kind.is_namespaces() {
            let gets = self.of_role(binding, "get");
            names.add(&if self.namespaced || cluster_wide { gets } else { gets.only(&binding.namespace) });
        }
        names
    }

    fn of_role(&mut self, binding: &'a Binding, verb: &'static str) -> Names {
        let opened = || {
            let role = self.index.role(&binding.role);
            self.steps += role.steps_for(self.kind);
            role.opens(verb, self.kind)
        };
        self.by_role.entry((&binding.role, verb)).or_insert_with(opened).clone()
    }
}

impl Criteria {
    /// Those that `identity` has for a cluster-scoped type. `narrowing` confines Namespaces and claims.
    pub fn granted(index: &Index, identity: &Identity, kind: &TypeKey, narrowing: Option<&NamespacePatterns>) -> Self {
        let all = index.views_of(identity, kind).flat_map(|name| Criterion::of_type(name, kind, false));
        Self::new(all, narrowing.filter(|_| kind.is_namespaces()).cloned(), || claims(index, identity, narrowing))
    }
}

/// Where `identity` may list all claims.
fn claims(index: &Index, identity: &Identity, narrowing: Option<&NamespacePatterns>) -> Share {
    let share = Grants::new(index, &CLAIMS, true).share(identity, "list", |_| true);
    let whole = share.namespaces().iter().filter(|(_, names)| *names == Names::All);
    let everywhere = if *share.everywhere() == Names::All { Names::All } else { Names::default() };
    let share = Share::new(everywhere, whole.cloned().collect());
    match narrowing {
        Some(patterns) => share.narrowed(patterns, false),
        None => share,
    }
}
