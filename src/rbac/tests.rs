//! `Share`'s algebra, against plain sets of objects.

use std::collections::BTreeSet;

use proptest::{
    collection::{btree_map, btree_set},
    prelude::*,
    sample::select,
};

use super::{Names, Share};
use crate::{
    config::{Config, NamespacePatterns},
    properties::for_all,
};

// No share names the last of each, which stands for all the rest.
const NAMESPACES: [&str; 4] = ["a", "a-b", "b", "other"];
const NAMES: [&str; 3] = ["x", "y", "other"];

type Set = BTreeSet<(&'static str, &'static str)>;

fn all_where(holds: impl Fn(&'static str, &'static str) -> bool) -> Set {
    let all = NAMESPACES.into_iter().flat_map(|namespace| NAMES.map(|name| (namespace, name)));
    all.filter(|(namespace, name)| holds(namespace, name)).collect()
}

fn members(share: &Share) -> Set {
    all_where(|namespace, name| share.contains(namespace, name))
}

fn names() -> impl Strategy<Value = Names> {
    let some = btree_set(select(&NAMES[..2]).prop_map(String::from), 0..=2).prop_map(Names::Only);
    prop_oneof![1 => Just(Names::All), 4 => some]
}

fn shares() -> impl Strategy<Value = (Share, Set)> {
    (names(), btree_map(select(&NAMESPACES[..3]).prop_map(String::from), names(), 0..=2)).prop_map(
        |(everywhere, local)| {
            let set = all_where(|namespace, name| {
                everywhere.contains(name) || local.get(namespace).is_some_and(|names| names.contains(name))
            });
            (Share::new(everywhere, local), set)
        },
    )
}

fn starting_with_a() -> NamespacePatterns {
    let config = Config::parse(b"tenants: [{name: t, match: {users: [u]}, namespaces: ['a*']}]").unwrap();
    config.tenants[0].namespaces.clone().unwrap()
}

#[test]
fn shares_are_equal_exactly_if_their_sets_are() {
    for_all((shares(), shares()), |((left, left_set), (right, right_set))| {
        assert_eq!(members(&left), left_set);
        assert_eq!(left.is_empty(), left_set.is_empty());
        assert_eq!(left.is_everything(), left_set == all_where(|_, _| true));
        assert_eq!(left == right, left_set == right_set);
        assert_eq!(left.digest() == right.digest(), left_set == right_set);
    });
}

#[test]
fn restrictions_are_intersections() {
    let patterns = starting_with_a();
    for_all(
        (shares(), any::<bool>(), select(&NAMESPACES), select(&NAMES)),
        |((mut share, mut set), narrow, place, one)| {
            if narrow {
                share = share.narrowed(&patterns, false);
                set.retain(|(namespace, _)| namespace.starts_with('a'));
            }
            let part = |holds: &dyn Fn(&str, &str) -> bool| {
                set.iter().copied().filter(|it| holds(it.0, it.1)).collect::<Set>()
            };
            assert_eq!(members(&share), set);
            assert_eq!(members(&share.in_namespace(place)), part(&|namespace, _| namespace == place));
            assert_eq!(members(&share.with_name(one)), part(&|_, name| name == one));
            assert_eq!(share.of_parts(&share.parts()), share);
        },
    );
}

#[test]
fn a_difference_is_empty_exactly_for_a_subset() {
    for_all((shares(), shares()), |((left, left_set), (right, right_set))| {
        let (difference, exact) = (left.without(&right), &left_set - &right_set);
        assert_eq!(difference.is_empty(), exact.is_empty());
        // "All but these names" cannot be said, so it may hold more.
        assert!(exact.is_subset(&members(&difference)) && members(&difference).is_subset(&left_set));
    });
}

#[test]
fn namespaces_are_narrowed_by_their_own_names() {
    let some = Share::new(Names::Only(["a-b".into(), "b".into()].into()), [].into());
    for (share, expected) in [(Share::everything(), [true, true, false, false]), (some, [false, true, false, false])] {
        let narrowed = share.narrowed(&starting_with_a(), true);
        assert_eq!(NAMESPACES.map(|name| narrowed.contains("", name)), expected);
    }
}
