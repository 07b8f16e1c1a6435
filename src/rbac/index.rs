//! The cluster's roles and bindings, looked up by subject.
//!
//! The maps are persistent, so a clone is a cheap snapshot of RBAC as it was.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use super::{
    Entry, Names, Share, Subject,
    objects::{Binding, Rule},
};
use crate::api::{Attributes, Identity, TypeKey};

/// The server allows this group everything, ahead of RBAC.
const SUPERUSERS: &str = "system:masters";

/// By `namespace/name`, where the namespace of a cluster-scoped object is empty.
type Bindings = imbl::OrdMap<Arc<str>, Arc<Binding>>;

#[derive(Clone, Default)]
pub struct Index {
    roles: imbl::HashMap<Arc<str>, Arc<[Rule]>>,
    bindings: Bindings,
    by_user: imbl::HashMap<Arc<str>, Bindings>,
    by_group: imbl::HashMap<Arc<str>, Bindings>,
}

/// Those whose rights a change may have altered.
#[derive(Debug, Default)]
pub struct Subjects {
    pub users: HashSet<Arc<str>>,
    pub groups: HashSet<Arc<str>>,
}

impl Subjects {
    pub fn len(&self) -> usize {
        self.users.len() + self.groups.len()
    }

    pub fn includes(&self, identity: &Identity) -> bool {
        self.users.contains(identity.user())
            || (!self.groups.is_empty() && identity.groups().iter().any(|group| self.groups.contains(&**group)))
    }

    fn add(&mut self, binding: &Binding) {
        for subject in &binding.subjects {
            match subject {
                Subject::User(user) => self.users.insert(user.clone()),
                Subject::Group(group) => self.groups.insert(group.clone()),
            };
        }
    }
}

impl Index {
    /// Sets, or with `None` deletes, roles (`are_roles`) or bindings, each by namespace and name.
    pub fn apply<'a>(
        &mut self,
        are_roles: bool,
        changes: impl IntoIterator<Item = (&'a str, &'a str, Option<Entry>)>,
    ) -> Subjects {
        let mut touched = Subjects::default();
        let mut changed_roles = HashSet::new();
        for (namespace, name, entry) in changes {
            let key: Arc<str> = format!("{namespace}/{name}").into();
            match entry {
                Some(Entry::Role(rules)) if self.roles.get(&key) == Some(&rules) => {}
                Some(Entry::Role(rules)) => {
                    self.roles.insert(key.clone(), rules);
                    changed_roles.insert(key);
                }
                None if are_roles => changed_roles.extend(self.roles.remove(&key).map(|_| key)),
                Some(Entry::Binding(binding)) => self.set_binding(&key, Some(&binding), &mut touched),
                None => self.set_binding(&key, None, &mut touched),
            }
        }
        if !changed_roles.is_empty() {
            let bound = self.bindings.values().filter(|binding| changed_roles.contains(&binding.role));
            bound.for_each(|binding| touched.add(binding));
        }
        touched
    }

    fn set_binding(&mut self, key: &Arc<str>, new: Option<&Arc<Binding>>, touched: &mut Subjects) {
        if self.bindings.get(key) == new {
            return;
        }
        if let Some(old) = self.bindings.remove(key) {
            touched.add(&old);
            for subject in &old.subjects {
                let (map, name) = self.map_of(subject);
                if map.get_mut(name).is_some_and(|bindings| bindings.remove(key).is_some() && bindings.is_empty()) {
                    map.remove(name);
                }
            }
        }
        let Some(new) = new else { return };
        touched.add(new);
        self.bindings.insert(key.clone(), new.clone());
        for subject in &new.subjects {
            let (map, name) = self.map_of(subject);
            map.entry(name.clone()).or_default().insert(key.clone(), new.clone());
        }
    }

    fn map_of<'a>(&mut self, subject: &'a Subject) -> (&mut imbl::HashMap<Arc<str>, Bindings>, &'a Arc<str>) {
        match subject {
            Subject::User(user) => (&mut self.by_user, user),
            Subject::Group(group) => (&mut self.by_group, group),
        }
    }

    fn bindings_of<'a>(&'a self, identity: &'a Identity) -> impl Iterator<Item = &'a Bindings> {
        let of_groups = identity.groups().iter().filter_map(|group| self.by_group.get(group.as_str()));
        self.by_user.get(identity.user()).into_iter().chain(of_groups)
    }

    /// A binding to a missing role grants nothing.
    fn rules(&self, binding: &Binding) -> &[Rule] {
        self.roles.get(&binding.role).map_or(&[], |rules| rules)
    }

    pub fn allows(&self, identity: &Identity, request: &Attributes) -> bool {
        let allowed_in = |namespace: &str| {
            let first: Arc<str> = format!("{namespace}/").into();
            self.bindings_of(identity).any(|bindings| {
                let here = bindings.range(first.clone()..).take_while(|(_, binding)| binding.namespace == namespace);
                here.flat_map(|(_, binding)| self.rules(binding)).any(|rule| rule.allows(request))
            })
        };
        is_superuser(identity) || (!request.namespace.is_empty() && allowed_in(&request.namespace)) || allowed_in("")
    }

    /// What `identity` may read of `kind` with `verb`, which is `list` or `watch`.
    pub fn share(&self, identity: &Identity, verb: &str, kind: &TypeKey, namespaced: bool) -> Share {
        if is_superuser(identity) {
            return Share::everything();
        }
        let mut everywhere = Names::default();
        let mut namespaces = BTreeMap::<String, Names>::new();
        self.visit_grants(identity, verb, kind, namespaced, |binding, names| {
            if namespaced && !binding.namespace.is_empty() {
                namespaces.entry(binding.namespace.clone()).or_default().add(names);
            } else {
                everywhere.add(names);
            }
        });
        Share::new(everywhere, namespaces)
    }

    /// Calls `visit` with each binding that adds to the share, and the names that it adds.
    pub fn visit_grants(
        &self,
        identity: &Identity,
        verb: &str,
        kind: &TypeKey,
        namespaced: bool,
        mut visit: impl FnMut(&Binding, &Names),
    ) {
        // Thousands of bindings usually share a few ClusterRoles.
        let mut opened = HashMap::<(&str, &str), Names>::new();
        for (_, binding) in self.bindings_of(identity).flatten() {
            let cluster_wide = binding.namespace.is_empty();
            let own_verb = (namespaced || cluster_wide).then_some(verb);
            // Whoever may get a Namespace may list and watch it here.
            for verb in own_verb.into_iter().chain(kind.is_namespaces().then_some("get")) {
                let names = opened.entry((&binding.role, verb)).or_insert_with(|| {
                    let mut names = Names::default();
                    self.rules(binding).iter().for_each(|rule| names.add(&rule.opens(verb, kind)));
                    names
                });
                if namespaced || cluster_wide {
                    if !names.is_empty() {
                        visit(binding, names);
                    }
                } else if names.contains(&binding.namespace) {
                    visit(binding, &Names::one(&binding.namespace));
                }
            }
        }
    }
}

fn is_superuser(identity: &Identity) -> bool {
    identity.groups().iter().any(|group| group == SUPERUSERS)
}
