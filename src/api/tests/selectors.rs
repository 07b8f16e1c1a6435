use crate::{
    api::{FieldSelector, LabelSelector},
    fuzzing,
    properties::{for_all, words},
};

#[test]
fn label_selectors_match_as_on_the_server() {
    let values = [None, Some(""), Some("5"), Some("in")];
    for (selector, expected) in [
        ("", [true, true, true, true]),
        ("l", [false, true, true, true]),
        ("! l", [true, false, false, false]),
        ("l=5", [false, false, true, false]),
        (" l == 5 ", [false, false, true, false]),
        ("l!=5", [true, true, false, true]),
        ("l=", [false, true, false, false]),
        ("l in ()", [false, true, false, false]),
        ("l in (5,)", [false, true, true, false]),
        ("l in(in)", [false, false, false, true]),
        ("l notin (5)", [true, true, false, true]),
        ("l>4", [false, false, true, false]),
        ("l<5", [false, false, false, false]),
        ("l,l!=5,!in", [false, true, false, true]),
        ("example.com/l", [false, false, false, false]),
    ] {
        let parsed = LabelSelector::parse(selector).expect(selector);
        assert_eq!(values.map(|value| parsed.matches(|key| value.filter(|_| key == "l"))), expected, "{selector}");
    }
}

#[test]
fn invalid_label_selectors_are_refused() {
    let long = format!("l={}", "a".repeat(64));
    for selector in [
        "l>=4", "l>-1", "l<x", "l>", "l,", ",l", "!l=5", "l 5", "l in 5", "l in (5", "l=é", "-l", "A/l", "a/b/c", &long,
    ] {
        assert!(LabelSelector::parse(selector).is_err(), "{selector}");
    }
}

#[test]
fn field_selectors_keep_spaces_and_take_escapes() {
    for (selector, expected) in [
        (",,", Some(vec![])),
        ("b!=2,a==1", Some(vec![("a", "1", true), ("b", "2", false)])),
        ("a = 1", Some(vec![("a ", " 1", true)])),
        ("a=", Some(vec![("a", "", true)])),
        (r"a=x\,y\=z\\,b=2", Some(vec![("a", r"x,y=z\", true), ("b", "2", true)])),
        ("a", None),
        ("a=x=y", None),
        ("a!==x", None),
        (r"a=\x", None),
        (r"a=x\", None),
        ("a in (x)", None),
    ] {
        let parsed = FieldSelector::parse(selector).ok();
        let terms = parsed.as_ref().map(|it| it.terms.iter().map(|it| (&*it.field, &*it.value, it.equal)).collect());
        assert_eq!(terms, expected, "{selector}");
    }
}

#[test]
fn any_selector_keeps_its_meaning_when_respelled() {
    let tokens =
        &["a", "a", "5", "=", "==", "!=", "!", ",", " ", " in (", " notin (", ")", "<", ">", "\\", "/", "é", "a=5"];
    for_all(words(tokens, "", 6), |selector| fuzzing::selector(selector.as_bytes()));
}
