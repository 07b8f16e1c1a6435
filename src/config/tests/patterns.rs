//! Entries that make a tenant for each namespace.

use std::collections::BTreeMap;

use super::{assert_refused, parse};
use crate::{api::Identity, config::Config};

const ARGOCD: &str = "match: {users: ['system:serviceaccount:*:argocd']}";

fn account(namespace_and_name: &str) -> Identity {
    Identity::of_user(&format!("system:serviceaccount:{namespace_and_name}")).unwrap()
}

#[test]
fn each_namespace_is_a_tenant_unless_an_entry_names_the_caller() {
    let config = parse(
        "tenants:
          - {name: namespace, match: {users: ['system:serviceaccount:*:argocd', 'system:serviceaccount:*:flux']}}
          - {name: second, match: {users: ['system:serviceaccount:*:flux', 'system:serviceaccount:*:bot']}}
          - {name: by-user, match: {users: ['system:serviceaccount:big:argocd']}}
          - {name: by-group, match: {groups: ['system:serviceaccounts:ci']}}",
    );
    for (caller, tenant) in [
        ("a:argocd", "namespace/a"),
        ("b:argocd", "namespace/b"),
        ("a:flux", "namespace/a"),
        ("a:bot", "second/a"),
        ("a:argocd-2", "namespace:a"),
        ("big:argocd", "by-user"),
        ("big:flux", "namespace/big"),
        ("ci:argocd", "by-group"),
        ("*:argocd", "user:system:serviceaccount:*:argocd"),
        ("a:b:argocd", "user:system:serviceaccount:a:b:argocd"),
        ("a*:argocd", "user:system:serviceaccount:a*:argocd"),
        (":argocd", "user:system:serviceaccount::argocd"),
    ] {
        assert_eq!(&*config.tenant_name(&account(caller)), tenant, "{caller}");
    }
    let person = Identity::new("argocd".to_owned(), None, vec!["argocd".to_owned()], BTreeMap::new()).unwrap();
    assert_eq!(&*config.tenant_name(&person), "user:argocd");
}

#[test]
fn the_placeholder_gives_what_writing_the_names_out_would() {
    let narrowing = |config: &Config, caller| config.narrowing(&account(caller)).unwrap();
    let namespaces = "['{namespace}', '{namespace}-*', 'dev-{namespace}', shared]";
    let config = parse(&format!("tenants: [{{name: teams, {ARGOCD}, namespaces: {namespaces}}}]"));
    let written_out = parse(
        "tenants: [{name: a, match: {groups: ['system:serviceaccounts:a']}, namespaces: [shared, a, a-*, dev-a]}]",
    );
    assert_eq!(narrowing(&config, "a:argocd"), narrowing(&written_out, "a:argocd"));
    assert_eq!(narrowing(&config, "shared:argocd").to_string(), "dev-shared, shared, shared-*");
    assert_eq!(config.narrowing(&account("a:other")), None);
}

#[test]
fn a_placeholder_without_quotes_is_understood_or_pointed_out() {
    let entry = |namespaces: &str| format!("tenants:\n- name: teams\n  {ARGOCD}\n  namespaces: {namespaces}\n");
    let clean = parse(&entry("['{namespace}', 'dev-{namespace}']"));
    for typed in [
        "[{namespace}, \"dev-{namespace}\"]",
        "\n  - {namespace}\n  - dev-{namespace}",
        "\n  - namespace: null\n  - dev-{namespace}",
    ] {
        assert_eq!(parse(&entry(typed)), clean, "{typed}");
    }
    for (typed, place) in [
        ("[{namespace}, {namespace}-*]", "line 4, column 29"),
        ("[a, dev-{namespace}]", "line 4, column 23"),
        ("\n  - {namespace}-dev", "line 5, column 5"),
    ] {
        assert_refused(&entry(typed), &format!("{place}: put a name with {{namespace}} in quotes"));
    }
    assert_refused(&entry("['{namespace}-*'"), "bad YAML");
    for typed in ["['{ns}']", "['{{namespace}}']", "['${namespace}']", "['{Namespace}']", "[{namespace: a}]"] {
        assert_refused(&entry(typed), "either may hold {namespace}");
    }
}

#[test]
fn a_star_or_a_placeholder_anywhere_else_is_refused() {
    for (members, expected) in [
        ("users: ['system:serviceaccount:team-*:argocd']", "* stands for a whole namespace"),
        ("users: ['system:serviceaccount:a:*']", "* stands for a whole namespace"),
        ("users: ['system:serviceaccount:*:*']", "* stands for a whole namespace"),
        ("users: ['system:serviceaccount:*']", "* stands for a whole namespace"),
        ("users: ['system:serviceaccounts:*:argocd']", "* stands for a whole namespace"),
        ("groups: ['system:serviceaccounts:*']", "* stands for a whole namespace"),
        ("groups: ['system:serviceaccount:*:argocd']", "the only one is the user"),
        ("users: ['system:serviceaccount:{namespace}:argocd']", "name the user system:serviceaccount:*:NAME"),
        ("groups: ['system:serviceaccounts:{namespace}']", "{namespace} stands only in namespaces"),
        ("users: ['system:serviceaccount:*:']", "is not a ServiceAccount's name"),
        ("users: ['system:serviceaccount:*:ArgoCD']", "\"ArgoCD\" is not a ServiceAccount's name"),
        ("users: [alice, 'system:serviceaccount:*:argocd']", "an entry of their own"),
        ("users: ['system:serviceaccount:*:argocd'], groups: [a]", "an entry of their own"),
    ] {
        assert_refused(&format!("tenants: [{{name: a, match: {{{members}}}}}]"), expected);
    }
    for namespaces in ["['{namespace}-*']", "[{namespace}]"] {
        let entry = format!("name: a, match: {{users: ['system:serviceaccount:a:argocd']}}, namespaces: {namespaces}");
        assert_refused(&format!("tenants: [{{{entry}}}]"), "namespaces[0]: {namespace} has no value here");
    }
}
