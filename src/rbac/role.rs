//! A role's rules, arranged so that a look-up costs little however many there are.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    marks::{Marks, mark, mark_of_type},
    names::Names,
};
use crate::api::{Attributes, RequestInfo, TypeKey};

pub const VIEW_VERB: &str = "tenantmux:view";
/// A rule with more pairs of a group and a resource is marked as if it named every group.
pub(super) const MAX_PAIRS: usize = 1024;

/// Rules for non-resource URLs match nothing, as those requests are always forwarded.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Target {
    pub verbs: BTreeSet<String>,
    pub groups: BTreeSet<String>,
    pub resources: BTreeSet<String>,
}

fn has(listed: &BTreeSet<String>, wanted: &str) -> bool {
    listed.contains("*") || listed.contains(wanted)
}

#[derive(Debug, PartialEq, Eq)]
struct Rule {
    target: Target,
    names: Names,
    /// Those of `names` that an object can have.
    objects: Names,
    /// Its names, if it spells out the verb for views. The empty one stands for a rule that has none.
    views: Box<[String]>,
}

impl Rule {
    fn new(target: Target, names: Names, views: BTreeSet<String>) -> Self {
        let objects = match &names {
            Names::Only(names) if !names.iter().all(|name| RequestInfo::is_object_name(name)) => {
                names.iter().filter(|name| RequestInfo::is_object_name(name)).cloned().collect()
            }
            _ => names.clone(),
        };
        Self { target, names, objects, views: views.into_iter().collect() }
    }

    fn applies_to(&self, verb: &str, kind: &TypeKey, subresource: &str) -> bool {
        let Target { verbs, groups, resources } = &self.target;
        let has_part_of = |parent| has(resources, &format!("{parent}/{subresource}"));
        has(verbs, verb)
            && has(groups, &kind.group)
            && if subresource.is_empty() {
                has(resources, &kind.resource)
            } else {
                has_part_of(&*kind.resource) || has_part_of("*")
            }
    }

    fn covers(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// Each type whose lists or watches this rule bears on, with a mark of what it grants there.
    fn reads(&self) -> Vec<(u64, u64)> {
        let Target { verbs, groups, resources } = &self.target;
        let (names, reading) = (mark(&self.names), ["list", "watch"].into_iter().filter(|verb| has(verbs, verb)));
        let mut reads = Vec::new();
        if has(verbs, "get") && has(groups, "") && has(resources, "namespaces") {
            reads.push((mark_of_type("", "namespaces"), mark(("get", names))));
        }
        let is_wide = groups.len() > 1 && groups.len() * resources.len() > MAX_PAIRS;
        let (marked, unmarked) =
            if is_wide { (vec!["*"], mark(groups)) } else { (groups.iter().map(String::as_str).collect(), 0) };
        let viewing = (!self.views.is_empty()).then(|| (VIEW_VERB, mark(&self.views)));
        for (verb, names) in reading.map(|verb| (verb, names)).chain(viewing) {
            let granted = mark((verb, names, unmarked));
            for resource in resources.iter().filter(|resource| !resource.contains('/')) {
                reads.extend(marked.iter().map(|group| (mark_of_type(group, resource), granted)));
            }
        }
        reads
    }
}

/// The default grants nothing, like a role that is missing.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Role {
    rules: Vec<Rule>,
    /// Positions in `rules`, by a resource's name without its subresource.
    by_resource: HashMap<Box<str>, Vec<usize>>,
    /// Sorted.
    reads: Vec<(u64, u64)>,
}

fn parent(resource: &str) -> &str {
    resource.split_once('/').map_or(resource, |(parent, _)| parent)
}

impl Role {
    /// A rule without names is for all of them. Rules that differ only in their names become one.
    pub(super) fn new(rules: impl Iterator<Item = (Target, BTreeSet<String>)>) -> Self {
        let mut merged = BTreeMap::<Target, (Names, BTreeSet<String>)>::new();
        for (target, names) in rules {
            let has_views = target.verbs.contains(VIEW_VERB);
            let (all, views) = merged.entry(target).or_default();
            // Kept apart, as a rule without names swallows those of its like.
            if has_views {
                views.extend(names.iter().cloned().chain(names.is_empty().then(String::new)));
            }
            all.add(&if names.is_empty() { Names::All } else { Names::Only(Arc::new(names)) });
        }
        let rules: Vec<_> =
            merged.into_iter().map(|(target, (names, views))| Rule::new(target, names, views)).collect();
        let mut by_resource = HashMap::<Box<str>, Vec<usize>>::new();
        for (position, rule) in rules.iter().enumerate() {
            for parent in rule.target.resources.iter().map(|resource| parent(resource)).collect::<BTreeSet<_>>() {
                by_resource.entry(parent.into()).or_default().push(position);
            }
        }
        let mut reads: Vec<_> = rules.iter().flat_map(Rule::reads).collect();
        reads.sort_unstable();
        reads.dedup();
        Self { rules, by_resource, reads }
    }

    /// Positions of the rules that may be about `kind`.
    fn near(&self, kind: &TypeKey) -> impl Iterator<Item = &Vec<usize>> {
        [parent(&kind.resource), "*"].into_iter().filter_map(|name| self.by_resource.get(name))
    }

    fn rules_for(&self, verb: &str, kind: &TypeKey, subresource: &str) -> impl Iterator<Item = &Rule> {
        let near = self.near(kind).flatten().map(|position| &self.rules[*position]);
        near.filter(move |rule| rule.applies_to(verb, kind, subresource))
    }

    /// How many rules a question about `kind` has to look at.
    pub(super) fn steps_for(&self, kind: &TypeKey) -> usize {
        self.near(kind).map(Vec::len).sum()
    }

    pub(super) fn allows(&self, request: &Attributes, steps: &mut usize) -> bool {
        let Attributes { verb, kind, subresource, name, .. } = request;
        let mut near = self.near(kind).flatten().map(|position| &self.rules[*position]).inspect(|_| *steps += 1);
        near.any(|rule| rule.applies_to(verb, kind, subresource) && rule.covers(name))
    }

    pub(super) fn allows_some_name(&self, request: &Attributes) -> bool {
        self.rules_for(request.verb, &request.kind, &request.subresource).next().is_some()
    }

    /// The objects of `kind` that this role opens to `verb`.
    pub(super) fn opens(&self, verb: &str, kind: &TypeKey) -> Names {
        let mut names = Names::default();
        for rule in self.rules_for(verb, kind, "") {
            // The empty name is that of a list or watch without a name selector, which shows everything.
            names.add(if verb != "get" && rule.covers("") { &Names::All } else { &rule.objects });
        }
        names
    }

    /// The names of its views of `kind`, valid or not.
    pub(super) fn views(&self, kind: &TypeKey) -> impl Iterator<Item = &str> {
        self.rules_for(VIEW_VERB, kind, "").flat_map(|rule| &rule.views).map(String::as_str)
    }

    /// The same of any type, each with its rule's resources.
    pub(super) fn all_views(&self) -> impl Iterator<Item = (&str, &BTreeSet<String>)> {
        self.rules.iter().flat_map(|rule| rule.views.iter().map(|name| (name.as_str(), &rule.target.resources)))
    }

    /// The types of which `other` may open other objects.
    pub(super) fn reads_unlike(&self, other: &Self) -> Marks {
        let pairs = [(self, other), (other, self)].into_iter();
        let lone = pairs.flat_map(|(one, two)| one.reads.iter().filter(|read| two.reads.binary_search(read).is_err()));
        lone.map(|(kind, _)| *kind).collect()
    }
}
