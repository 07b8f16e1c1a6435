use std::time::Duration;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::Method;

use crate::{
    api::{ContinueToken, ListFreshness, Query, ReadOptions, RequestInfo, Status, WatchStart},
    fuzzing,
    properties::{for_all, words},
};

fn parse(query: &str) -> Result<ReadOptions, Status> {
    let query = Query::parse(query);
    ReadOptions::parse(&RequestInfo::classify(&Method::GET, "/api/v1/pods", &query).unwrap(), &query)
}

#[test]
fn a_list_is_as_fresh_as_its_revision_rule_and_limit_say() {
    use ListFreshness::{AtLeast, Consistent, Exactly, NextPage, ServersNextPage};
    let token = ContinueToken { revision: 5, scope_digest: u64::MAX, after: "a/b:c".into() };
    for (query, freshness, limit) in [
        ("", Consistent, None),
        ("limit=2&resourceVersion=", Consistent, Some(2)),
        ("limit=-1", Consistent, None),
        ("limit=2&resourceVersion=0", AtLeast(0), None),
        ("resourceVersion=5", AtLeast(5), None),
        ("limit=2&resourceVersion=5", Exactly { revision: 5, implied: true }, Some(2)),
        ("limit=2&resourceVersion=5&resourceVersionMatch=NotOlderThan", AtLeast(5), Some(2)),
        ("resourceVersion=5&resourceVersionMatch=Exact", Exactly { revision: 5, implied: false }, None),
        (&format!("limit=2&resourceVersion=0&continue={}", token.encode()), NextPage(token.clone()), Some(2)),
        (&format!("continue={}", ContinueToken::for_server(5, "b")), ServersNextPage, None),
    ] {
        let options = parse(query).expect(query);
        assert_eq!((options.freshness, options.limit), (freshness, limit), "{query}");
    }
}

#[test]
fn a_watch_starts_where_its_options_say() {
    for (query, start) in [
        ("", WatchStart::WithState),
        ("resourceVersion=0", WatchStart::WithState),
        ("resourceVersion=5", WatchStart::After(5)),
        ("resourceVersion=5&sendInitialEvents=true&resourceVersionMatch=NotOlderThan", WatchStart::WithState),
        ("resourceVersion=5&sendInitialEvents=false&resourceVersionMatch=NotOlderThan", WatchStart::After(5)),
        ("sendInitialEvents=false&resourceVersionMatch=NotOlderThan", WatchStart::FromNow),
    ] {
        assert_eq!(parse(&format!("watch&{query}")).expect(query).start, start, "{query}");
    }
    for (seconds, timeout) in [(0, None), (-1, Some(0)), (3, Some(3)), (i64::MAX, Some(u32::MAX.into()))] {
        assert_eq!(
            parse(&format!("watch&timeoutSeconds={seconds}")).unwrap().timeout,
            timeout.map(Duration::from_secs)
        );
    }
}

#[test]
fn bad_options_are_refused_by_name() {
    for (query, code, cause) in [
        ("limit=x", 400, "limit"),
        ("resourceVersion=-1", 400, "resource version"),
        ("resourceVersion=00", 400, "resource version"),
        ("resourceVersion=9223372036854775808", 400, "resource version"),
        ("includeObject=object", 400, "includeObject"),
        ("continue=junk", 400, "continue"),
        ("continue=junk&resourceVersion=5", 400, "continue"),
        ("labelSelector=a,", 400, "label selector"),
        ("fieldSelector=a", 400, "field selector"),
        ("labelSelector=a;b", 400, "';'"),
        (&format!("labelSelector={}a", "a,".repeat(4096)), 400, "limit of 8192 bytes"),
        ("resourceVersionMatch=Exact", 422, "resourceVersionMatch"),
        ("resourceVersionMatch=Exact&resourceVersion=0", 422, "resourceVersionMatch"),
        ("resourceVersionMatch=Newest&resourceVersion=5", 422, "Newest"),
        ("sendInitialEvents=true", 422, "sendInitialEvents"),
        ("watch&sendInitialEvents=true", 422, "need each other"),
        ("watch&resourceVersionMatch=NotOlderThan", 422, "need each other"),
        ("watch&continue=x", 422, "continue"),
    ] {
        let status = parse(query).expect_err(query);
        assert!(status.code == code && status.message.contains(cause), "{query}: {status}");
    }
}

#[test]
fn unknown_parameters_are_kept_for_the_server() {
    assert_eq!(parse("shardSelector=x&pretty=1").unwrap().unknown, [("shardSelector".into(), "x".into())]);
}

fn token_holding(text: &str) -> String {
    format!("tm1.{}", URL_SAFE_NO_PAD.encode(text))
}

#[test]
fn damaged_continue_tokens_are_not_read() {
    assert!(ContinueToken::decode(&token_holding("5:ff:a/b")).is_some());
    for text in ["", "5", "5:ff", "0:ff:a", "-5:ff:a", "5:fg:a", "18446744073709551616:ff:a"] {
        assert_eq!(ContinueToken::decode(&token_holding(text)), None, "{text}");
    }
    assert_eq!(ContinueToken::decode("tm1.!"), None);
}

#[test]
fn any_continue_token_survives_a_round_trip() {
    for_all(words(&["5", "0", "ff", "+7", "a/b", "", "\"\\", "\0", "é"], ":", 4), |text| {
        fuzzing::continue_token(text.as_bytes());
        fuzzing::continue_token(token_holding(&text).as_bytes());
    });
}
