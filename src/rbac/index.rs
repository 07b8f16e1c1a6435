//! The cluster's roles and bindings, looked up by subject.
//!
//! The maps are persistent, so a clone is a cheap snapshot of RBAC, and a change costs what it changes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    marks::Marks,
    objects::{Binding, Entry, Subject},
    role::Role,
};
use crate::api::{Attributes, Identity, TypeKey};

/// The server allows this group everything, ahead of RBAC.
const SUPERUSERS: &str = "system:masters";

/// `namespace/name`, where the namespace of a cluster-scoped object is empty.
type Key = Arc<str>;
pub(super) type Bindings = imbl::OrdMap<Key, Arc<Binding>>;
type Bound = (Arc<Binding>, Arc<BTreeSet<Subject>>);

#[derive(Clone, Default)]
pub struct Index {
    roles: imbl::HashMap<Key, Arc<Role>>,
    bindings: imbl::OrdMap<Key, Bound>,
    /// The subjects of each binding, by its role's key and its own.
    by_role: imbl::OrdMap<(Key, Key), Marks>,
    by_user: imbl::HashMap<Arc<str>, Bindings>,
    by_group: imbl::HashMap<Arc<str>, Bindings>,
    no_role: Arc<Role>,
}

/// What a change did: some subjects have one set of rules in place of another.
pub struct Shift {
    /// That of the changed object. Empty if it is cluster-scoped, and so may bear on any.
    pub namespace: Arc<str>,
    pub subjects: Marks,
    /// The types of which they may now list or watch other objects.
    pub types: Marks,
    roles: [Arc<Role>; 2],
}

impl Shift {
    fn new(namespace: &str, roles: [Arc<Role>; 2], subjects: impl FnOnce() -> Marks) -> Option<Self> {
        let subjects = (roles[0] != roles[1]).then(subjects).filter(|subjects| !subjects.is_empty())?;
        Some(Self { namespace: namespace.into(), subjects, types: roles[0].reads_unlike(&roles[1]), roles })
    }

    /// Whether it may have changed the answer to `request`. It adds the rules that it looks at to `steps`.
    pub fn bears_on(&self, request: &Attributes, steps: &mut usize) -> bool {
        self.roles[0].allows(request, steps) != self.roles[1].allows(request, steps)
    }
}

impl Index {
    /// Sets or deletes one object. There is no shift if nobody's rules are other than before.
    pub fn apply(&mut self, namespace: &str, name: &str, entry: Entry) -> Vec<Shift> {
        let key: Key = format!("{namespace}/{name}").into();
        match entry {
            Entry::Role(role) => self.set_role(namespace, &key, role).into_iter().collect(),
            Entry::Binding(new) => {
                self.set_binding(&key, new.map(|(binding, subjects)| (Arc::new(binding), Arc::new(subjects))).as_ref())
            }
        }
    }

    fn set_role(&mut self, namespace: &str, key: &Key, role: Option<Role>) -> Option<Shift> {
        let before = self.role(key).clone();
        match role {
            Some(role) if role == *before => return None,
            Some(role) => self.roles.insert(key.clone(), Arc::new(role)),
            None => self.roles.remove(key),
        };
        Shift::new(namespace, [before, self.role(key).clone()], || {
            let bound = self.by_role.range((key.clone(), Key::default())..).take_while(|((role, _), _)| role == key);
            Marks::union(bound.map(|(_, subjects)| subjects))
        })
    }

    fn set_binding(&mut self, key: &Key, new: Option<&Bound>) -> Vec<Shift> {
        let old = match new {
            Some(new) => self.bindings.insert(key.clone(), new.clone()),
            None => self.bindings.remove(key),
        };
        // A binding's role cannot be edited, but after a relist another binding may have taken its name.
        let same_role = old.as_ref().zip(new).is_some_and(|(old, new)| old.0 == new.0);
        let mut shifts = Vec::new();
        for (this, other, is_new) in [(old.as_ref(), new, false), (new, old.as_ref(), true)] {
            let Some((binding, subjects)) = this else { continue };
            let staying = other.filter(|_| same_role).map(|(_, subjects)| subjects);
            let moved: Vec<_> = subjects.iter().filter(|it| staying.is_none_or(|all| !all.contains(*it))).collect();
            if is_new {
                self.by_role.insert((binding.role.clone(), key.clone()), subjects.iter().map(Subject::mark).collect());
            } else {
                self.by_role.remove(&(binding.role.clone(), key.clone()));
            }
            for subject in &moved {
                self.link(subject, key, is_new.then_some(binding));
            }
            let roles = [self.no_role.clone(), self.role(&binding.role).clone()];
            shifts.extend(Shift::new(&binding.namespace, roles, || moved.into_iter().map(Subject::mark).collect()));
        }
        shifts
    }

    fn link(&mut self, subject: &Subject, key: &Key, binding: Option<&Arc<Binding>>) {
        let (map, name) = (if subject.is_group { &mut self.by_group } else { &mut self.by_user }, &subject.name);
        if let Some(binding) = binding {
            map.entry(name.clone()).or_default().insert(key.clone(), binding.clone());
        } else if map.get_mut(name).is_some_and(|bindings| bindings.remove(key).is_some() && bindings.is_empty()) {
            map.remove(name);
        }
    }

    /// Those of its user, and of each of its groups.
    pub(super) fn bindings_of<'a>(&'a self, identity: &Identity) -> impl Iterator<Item = &'a Bindings> {
        let of_groups = identity.groups().iter().filter_map(|group| self.by_group.get(group.as_str()));
        self.by_user.get(identity.user()).into_iter().chain(of_groups)
    }

    pub(super) fn role(&self, key: &str) -> &Arc<Role> {
        self.roles.get(key).unwrap_or(&self.no_role)
    }

    /// The names of the views of `kind` that ClusterRoleBindings give `identity`, valid or not.
    pub fn views_of<'a>(&'a self, identity: &Identity, kind: &TypeKey) -> impl Iterator<Item = &'a str> {
        let bindings = self.bindings_of(identity).flat_map(|all| placed_in(all, ""));
        let mut seen = BTreeSet::new();
        let roles = bindings.map(|binding| (&binding.role, self.role(&binding.role)));
        let distinct = roles.filter(move |(key, role)| role.views(kind).next().is_some() && seen.insert(*key));
        distinct.flat_map(|(_, role)| role.views(kind))
    }

    /// The first of them with their bindings, then those of RoleBindings, which do not count, and how many more follow.
    pub fn views_offered_to(
        &self,
        identity: &Identity,
        kind: &TypeKey,
        limit: usize,
    ) -> (Vec<(&Binding, &str)>, usize) {
        let (mut first, mut total, mut counts) = (Vec::new(), 0, HashMap::new());
        for binding in self.bindings_in_order(identity) {
            let views = || self.role(&binding.role).views(kind);
            let count = *counts.entry(&binding.role).or_insert_with(|| views().count());
            first.extend(views().take(count.min(limit - first.len())).map(|name| (binding, name)));
            total += count;
        }
        (first, total.saturating_sub(limit))
    }

    /// Each binding that names `identity`, once, and ClusterRoleBindings first.
    pub(super) fn bindings_in_order(&self, identity: &Identity) -> Vec<&Binding> {
        let all = self.bindings_of(identity).flatten().map(|(_, binding)| &**binding);
        let by_place: BTreeMap<_, _> = all.map(|binding| ((&binding.namespace, &binding.name), binding)).collect();
        by_place.into_values().collect()
    }

    /// Every view that a role names: the role's key, the view, and the resources of its rule.
    pub fn all_views(&self) -> impl Iterator<Item = (&str, &str, &BTreeSet<String>)> {
        self.roles.iter().flat_map(|(key, role)| role.all_views().map(|(name, resources)| (&**key, name, resources)))
    }

    pub fn allows(&self, identity: &Identity, request: &Attributes) -> bool {
        self.allows_counting(identity, request, &mut 0)
    }

    /// The same. It adds the bindings and rules that it looks at to `steps`.
    pub fn allows_counting(&self, identity: &Identity, request: &Attributes, steps: &mut usize) -> bool {
        // A role of many rules can be bound many times.
        let mut seen = BTreeSet::new();
        is_superuser(identity)
            || self.bindings_for(identity, request).any(|binding| {
                *steps += 1;
                seen.insert(&binding.role) && self.role(&binding.role).allows(request, steps)
            })
    }

    pub fn allows_some_name(&self, identity: &Identity, request: &Attributes) -> bool {
        self.bindings_for(identity, request).any(|binding| self.role(&binding.role).allows_some_name(request))
    }

    /// Those of `identity` that hold where `request` is made.
    fn bindings_for<'a>(&'a self, identity: &Identity, request: &Attributes) -> impl Iterator<Item = &'a Binding> {
        // The index keeps no rules for paths, so the server is asked about them.
        let everywhere = request.path().is_none().then_some("");
        let places = Some(&*request.namespace).filter(|namespace| !namespace.is_empty()).into_iter().chain(everywhere);
        places.flat_map(|place| self.bindings_of(identity).flat_map(move |all| placed_in(all, place)))
    }
}

/// The RoleBindings of a namespace, or the ClusterRoleBindings if it is empty.
pub(super) fn placed_in<'a>(bindings: &'a Bindings, namespace: &str) -> impl Iterator<Item = &'a Binding> {
    let from_first = bindings.range(Key::from(format!("{namespace}/"))..).map(|(_, binding)| &**binding);
    from_first.take_while(move |binding| binding.namespace == namespace)
}

pub fn is_superuser(identity: &Identity) -> bool {
    identity.groups().iter().any(|group| group == SUPERUSERS)
}
