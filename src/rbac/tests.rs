//! `Share`'s algebra against plain sets of objects, and what the index makes of a change.

use std::{collections::BTreeSet, sync::Arc};

use proptest::{
    collection::{btree_map, btree_set},
    prelude::*,
    sample::select,
};

use super::{Criteria, Entry, Index, Marks, Names, Share};
use crate::{
    api::{Attributes, Identity, TypeKey},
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
    let some = btree_set(select(&NAMES[..2]).prop_map(String::from), 0..=2).prop_map(Names::from_iter);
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
    patterns_of("'a*'")
}

fn patterns_of(list: &str) -> NamespacePatterns {
    let config = format!("tenants: [{{name: t, match: {{users: [u]}}, namespaces: [{list}]}}]");
    Config::parse(config.as_bytes()).unwrap().tenants[0].narrowing("").unwrap()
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
            assert_eq!(share.touches(place), !part(&|namespace, _| namespace == place).is_empty());
            let covering = members(&Arc::new(share.clone()).covering(one));
            assert!(part(&|_, name| name == one).is_subset(&covering) && covering.is_subset(&set));
            let parts: Vec<_> = share.parts().collect();
            assert_eq!((&share.of_parts(&parts), share.count_parts()), (&share, parts.len()));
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
fn a_difference_misses_nothing_between_shares_that_are_narrowed_unalike() {
    let patterns = || select(["a", "'a*'", "a, b"].map(patterns_of).to_vec());
    for_all((shares(), patterns(), shares(), patterns()), |((left, _), lefts, (right, _), rights)| {
        let (left, right) = (left.narrowed(&lefts, false), right.narrowed(&rights, false));
        assert!((&members(&left) - &members(&right)).is_subset(&members(&left.without(&right))));
    });

    let named = Share::new(Names::from_iter(["a".into(), "b".into()]), [].into());
    let rest = named.without(&Share::everything().narrowed(&starting_with_a(), true));
    assert_eq!(rest.everywhere(), &Names::one("b"));
}

#[test]
fn namespaces_are_narrowed_by_their_own_names() {
    let some = Share::new(Names::from_iter(["a-b".into(), "b".into()]), [].into());
    for (share, expected) in [(Share::everything(), [true, true, false, false]), (some, [false, true, false, false])] {
        let narrowed = share.narrowed(&starting_with_a(), true);
        assert_eq!(NAMESPACES.map(|name| narrowed.contains("", name)), expected);
    }
}

fn set(index: &mut Index, is_role: bool, json: &[u8]) -> Vec<super::Shift> {
    index.apply("a", "it", Entry::parse(is_role, "a", "it", json).unwrap_or(Entry::absent(is_role)))
}

fn binding_of(users: impl Iterator<Item = usize>) -> Vec<u8> {
    let subjects: Vec<_> = users.map(|user| serde_json::json!({"kind": "User", "name": format!("u{user}")})).collect();
    serde_json::json!({"roleRef": {"kind": "Role", "name": "it"}, "subjects": subjects}).to_string().into()
}

fn user(number: usize) -> Identity {
    Identity::new(format!("u{number}"), None, Vec::new(), [].into()).unwrap()
}

fn core(resource: &str) -> TypeKey {
    TypeKey::new("", "v1", resource)
}

#[test]
fn a_shift_names_only_the_subjects_and_types_that_changed() {
    let mut index = Index::default();
    set(&mut index, true, br#"{"rules": null}"#);
    assert!(set(&mut index, false, &binding_of(0..1000)).is_empty(), "an empty role grants nothing");

    let role = |verbs: &str, resources: &str| {
        format!(r#"{{"rules": [{{"verbs": [{verbs}], "apiGroups": [""], "resources": [{resources}]}}]}}"#)
    };
    let edits = [
        (r#""list""#, r#""pods""#, [true, false, false]),
        (r#""list""#, r#""pods", "secrets""#, [false, true, false]),
        (r#""list", "get", "create""#, r#""pods", "pods/log", "secrets""#, [false, false, false]),
        (r#""list", "get""#, r#""pods", "secrets", "namespaces""#, [false, false, true]),
        (r#""watch""#, r#""*""#, [true, true, true]),
    ];
    for (verbs, resources, expected) in edits {
        let shifts = set(&mut index, true, role(verbs, resources).as_bytes());
        let touched = ["pods", "secrets", "namespaces"].map(|it| shifts[0].types.meets(&Marks::of_type(&core(it))));
        assert_eq!(touched, expected, "{verbs} {resources}");
    }

    let shifts = set(&mut index, false, &binding_of(1..1001));
    let named = |number| shifts.iter().any(|shift| shift.subjects.meets(&Marks::of_identity(&user(number))));
    assert_eq!((0..1002).filter(|number| named(*number)).collect::<Vec<_>>(), [0, 1000]);
}

#[test]
fn odd_metadata_still_grants_and_an_unreadable_object_does_not() {
    let rules = br#""rules": [{"verbs": ["list"], "apiGroups": [""], "resources": ["pods"]}]}"#;
    let role = [&b"{\"metadata\": {\"managedFields\": [{\"fieldsV1\": {\"f:\xE9\": {}}}]}, "[..], rules].concat();
    let request = Attributes { namespace: "a".into(), ..Attributes::new("list", core("pods")) };
    for (is_role, unreadable) in [(true, &br#"{"rules": 7}"#[..]), (true, b""), (false, b"{}"), (false, b"")] {
        let mut index = Index::default();
        set(&mut index, true, &role);
        set(&mut index, false, &binding_of(0..1));
        assert!(index.allows(&user(0), &request));
        assert!(set(&mut index, is_role, unreadable)[0].bears_on(&request, &mut 0));
        assert!(!index.allows(&user(0), &request));
    }
}

#[test]
fn the_unlike_part_holds_all_that_the_other_share_lacks() {
    for_all((shares(), shares()), |((left, left_set), (right, right_set))| {
        let part = members(&std::sync::Arc::new(left).unlike(&right.into()));
        assert!((&left_set - &right_set).is_subset(&part) && part.is_subset(&left_set));
    });
}

/// A verb, a resource and names.
type Rule<'a> = (&'a str, &'a str, &'a [&'a str]);

/// The views of volumes that `rules` give through a binding in `namespace`, beside a right to list claims in `a` and `b`.
fn views(namespace: &str, rules: &[Rule<'_>], narrowing: Option<&NamespacePatterns>) -> Criteria {
    let mut index = Index::default();
    let mut grant = |namespace: &str, name: &str, rules: &[Rule<'_>]| {
        let rules = rules.iter().map(|(verb, resource, names)| {
            serde_json::json!({"verbs": [verb], "apiGroups": [""], "resources": [resource], "resourceNames": names})
        });
        let both = serde_json::json!({
            "rules": rules.collect::<Vec<_>>(),
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "User", "name": "u0"}],
        });
        for (is_role, place) in [(true, ""), (false, namespace)] {
            index.apply(place, name, Entry::parse(is_role, place, name, both.to_string().as_bytes()).unwrap());
        }
    };
    grant(namespace, "views", rules);
    for (place, names) in [("a", &[][..]), ("b", &[]), ("c", &["one"])] {
        grant(place, place, &[("list", "persistentvolumeclaims", names)]);
    }
    Criteria::granted(&index, &user(0), &core("persistentvolumes"), narrowing)
}

#[test]
fn a_view_takes_the_verb_a_valid_name_and_a_cluster_role_binding() {
    const VIEW: &str = "tenantmux:view";
    const VOLUMES: &str = "persistentvolumes";
    let json = |criteria: Criteria| serde_json::to_string(&criteria).unwrap();
    let void: [(&str, Rule<'_>); 6] = [
        ("a", (VIEW, VOLUMES, &["labels:x", "claimed"])),
        ("", ("*", VOLUMES, &["labels:x", "claimed"])),
        ("", (VIEW, VOLUMES, &[])),
        ("", (VIEW, VOLUMES, &["labels:", "labels: ", "labels:x>=4", "labels:x,", "x", "*", "", "Claimed"])),
        ("", (VIEW, "persistentvolumes/status", &["labels:x"])),
        ("", (VIEW, "nodes", &["labels:x"])),
    ];
    for (namespace, rule) in void {
        assert!(views(namespace, &[rule], None).is_empty(), "{namespace:?} {rule:?}");
    }
    let beside_void =
        [(VIEW, VOLUMES, &[][..]), (VIEW, VOLUMES, &["labels:a.io/b=c", "!"]), (VIEW, "*", &["labels:x"])];
    assert_eq!(json(views("", &beside_void, None)), r#"{"labels":["a.io/b=c","x"]}"#);
    let claimed = [(VIEW, VOLUMES, &["claimed"][..])];
    assert_eq!(json(views("", &claimed, None)), r#"{"claimedIn":{"namespaces":{"a":"*","b":"*"}}}"#);
    assert_eq!(json(views("", &claimed, Some(&starting_with_a()))), r#"{"claimedIn":{"namespaces":{"a":"*"}}}"#);
}
