use http::{HeaderMap, header};
use proptest::sample::select;

use crate::{
    api::{Account, strip_prefixes},
    fuzzing,
    properties::{for_all, words},
};

#[test]
fn each_prefix_is_stripped_once_in_either_order() {
    for (target, account, rest) in [
        ("/t/a/api/v1/pods?x=/y", None, "/api/v1/pods?x=/y"),
        ("/t/a/t/b/api", None, "/t/b/api"),
        ("/t/a", None, "/"),
        ("/t//api", None, "/t//api"),
        ("/team/api", None, "/team/api"),
        ("/as/a/b.c/api?x=/as/d/e", Some("a:b.c"), "/api?x=/as/d/e"),
        ("/t/x/as/a/b/api", Some("a:b"), "/api"),
        ("/as/a/b/t/x/api", Some("a:b"), "/api"),
        ("/t/x/as/a/b/t/y/api", Some("a:b"), "/t/y/api"),
        ("/as/a/b", Some("a:b"), "/"),
        ("/as/a/b?x=/y", Some("a:b"), "/"),
        ("/as/t/as/api", Some("t:as"), "/api"),
        ("/as/a/b//api", Some("a:b"), "//api"),
        ("/as/a/b/../c/api", Some("a:b"), "/../c/api"),
        ("/as/a/b/api/v1/namespaces/as/pods/p/proxy/as/c/d", Some("a:b"), "/api/v1/namespaces/as/pods/p/proxy/as/c/d"),
        ("/t/as/a/b/api", None, "/a/b/api"),
        ("//as/a/b/api", None, "//as/a/b/api"),
        ("/%61s/a/b/api", None, "/%61s/a/b/api"),
        ("/AS/a/b/api", None, "/AS/a/b/api"),
        ("/ask/a/b", None, "/ask/a/b"),
        ("*", None, "*"),
    ] {
        let (prefix, stripped) = strip_prefixes(target);
        let user = account.map(|account| format!("system:serviceaccount:{account}"));
        assert_eq!((prefix.unwrap().map(Account::user), stripped), (user, rest), "{target}");
    }
}

#[test]
fn anything_but_two_dns_names_is_refused() {
    let (long_namespace, long_name) = (format!("/as/{}/b", "a".repeat(64)), format!("/as/a/{}", "b".repeat(254)));
    let incomplete = ["/as", "/as?a/b", "/as/", "/as/a", "/as/a/", "/as/a?x=/b", "/as//a/b", "/as/a//b", "/t/x/as/a"];
    let misspelt =
        ["/as/A/b", "/as/a.b/c", "/as/a/b:c", "/as/a:b/c", "/as/a/%62", "/as/a%2Fb/c", "/as/a/-b", "/as/é/b"];
    let others = ["/as/../b", "/as/a/..", "/as/a/.", "/as/*/b", "/as/a/b;c", &long_namespace, &long_name];
    for target in incomplete.into_iter().chain(misspelt).chain(others) {
        let (prefix, rest) = strip_prefixes(target);
        assert!(prefix.unwrap_err().message.contains("two DNS names") && rest == target, "{target}");
    }
    for target in ["/as/a/b/as/c/d/api", "/as/a/b/t/x/as/c/d/api", "/t/x/as/a/b/as"] {
        assert!(strip_prefixes(target).0.unwrap_err().message.contains("only one"), "{target}");
    }
}

#[test]
fn only_a_redirect_to_a_path_of_this_server_gets_the_prefix() {
    let account = strip_prefixes("/as/a/b").0.unwrap().unwrap();
    for (location, expected) in [
        ("/api/?x=1", "/as/a/b/api/?x=1"),
        ("next/", "next/"),
        ("//example.com/", "//example.com/"),
        ("https://example.com/", "https://example.com/"),
    ] {
        let mut headers = HeaderMap::from_iter([(header::LOCATION, location.parse().unwrap())]);
        account.keep_in_redirect(&mut headers);
        assert_eq!(headers[header::LOCATION], expected);
    }
}

#[test]
fn any_prefix_names_the_account_that_it_spells() {
    let roots = select(&["/as", "/as/a", "/as/a/b", "/t/a/as", "/t", "/", ""]);
    let segments =
        &["as", "as", "t", "a", "b", "b.c", "a:b", "", ".", "..", "%61", "a%2Fb", "a?", "A", "é", "api/v1/pods"];
    for_all((roots, words(segments, "/", 5)), |(root, path)| {
        fuzzing::request_target(format!("{root}/{path}").as_bytes());
    });
}
