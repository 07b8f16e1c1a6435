mod patterns;

use std::{fmt::Write, fs, time::Duration};

use proptest::prelude::*;

use super::*;

const TENANTS: &str = r#"tenants:
  - name: team-a
    match: {users: [alice], groups: [team-a]}
    namespaces: [team-a, "team-a-*"]
    unreadable: empty
    limits: {watches: 2000, requestsPerSecond: 200}
  - name: team-b
    match: {users: [bob], groups: [team-b, team-a, 007, no]}
"#;

fn parse(text: &str) -> Config {
    Config::parse(text.as_bytes()).unwrap_or_else(|error| panic!("{error} in {text:?}"))
}

#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let error = Config::parse(text.as_bytes()).expect_err(text).to_string();
    assert!(error.contains(expected), "{text:?} gave: {error}");
}

#[test]
fn the_examples_parse_and_the_listed_defaults_are_true() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("config");
    for example in fs::read_dir(&folder).unwrap() {
        Config::load(&example.unwrap().path()).unwrap();
    }
    let listed = Config::load(&folder.join("defaults.yaml")).unwrap();
    assert_eq!((listed.limits(None), listed.unreadable(None)), (Limits::default(), Unreadable::Forbidden));
    assert_eq!(Config { defaults: Policy::default(), ..listed }, Config::default());
    assert_eq!(parse("{}"), Config::default());
}

#[test]
fn the_first_matching_entry_wins() {
    let config = parse(TENANTS);
    let tenant = |user: &str, groups: &[&str]| {
        let groups: Vec<String> = groups.iter().map(|group| (*group).to_owned()).collect();
        config.tenant_of(user, &groups).map(|tenant| tenant.name.as_str())
    };
    assert_eq!(tenant("bob", &[]), Some("team-b"));
    assert_eq!(tenant("bob", &["team-b", "team-a"]), Some("team-a"));
    assert_eq!(tenant("alice", &["team-b"]), Some("team-a"));
    assert_eq!(tenant("carol", &["007"]), Some("team-b"));
    assert_eq!(tenant("carol", &["no"]), Some("team-b"));
    assert_eq!(tenant("team-a", &["alice", "7"]), None);
}

#[test]
fn settings_are_inherited_one_by_one_and_a_rate_brings_its_own_burst() {
    let config = parse(&format!("{TENANTS}defaults: {{limits: {{watches: 5, burst: 7, bufferedBytes: 1.5Ki}}}}"));
    let summary = |tenant| {
        let limits = config.limits(tenant);
        (limits.watches, limits.requests_per_second.get(), limits.burst.get(), limits.buffered_bytes)
    };
    assert_eq!(summary(config.tenants.first()), (2000, 200, 1000, 1536));
    assert_eq!(summary(config.tenants.last()), (5, 1000, 7, 1536));
    assert_eq!(summary(None), (5, 1000, 7, 1536));
    assert_eq!(config.unreadable(config.tenants.first()), Unreadable::Empty);
    assert_eq!(config.unreadable(config.tenants.last()), Unreadable::Forbidden);
    assert_eq!(parse("defaults: {unreadable: empty}").unreadable(None), Unreadable::Empty);
}

#[test]
fn namespaces_match_by_name_or_prefix() {
    let patterns = parse(TENANTS).tenants[0].narrowing("alice").unwrap();
    for (namespace, expected) in [("team-a", true), ("team-a-dev", true), ("team-ab", false), ("x-team-a", false)] {
        assert_eq!(patterns.matches(namespace), expected, "{namespace}");
    }
    assert_eq!(serde_json::to_string(&patterns).unwrap(), r#"["team-a","team-a-*"]"#);
    assert_eq!(parse(&TENANTS.replace(r#"team-a, "team-a-*""#, "team-a-*, team-a, team-a")), parse(TENANTS));
}

#[test]
fn a_type_has_its_own_mode_or_the_wildcards() {
    let config = parse(
        "resources: {'*': {cache: forward}, pods: {cache: lazy}, jobs.batch: {cache: warm}, a.v1.b.io: {cache: lazy}}",
    );
    assert_eq!(config.cache_mode("", "pods"), CacheMode::Lazy);
    assert_eq!(config.cache_mode("v1.b.io", "a"), CacheMode::Lazy);
    assert_eq!(config.cache_mode("metrics.k8s.io", "pods"), CacheMode::Forward);
    assert_eq!(config.warm_types(), [("batch".to_owned(), "jobs".to_owned())]);
    assert_eq!(Config::default().cache_mode("", "secrets"), CacheMode::Lazy);
}

#[test]
fn scalars_are_read_as_kubernetes_users_write_them() {
    let config = parse("cache: {maxTypes: '9', maxBytes: 2G, idleTimeout: 1h30m}\nauthorization: {confirm: Yes}");
    assert_eq!((config.cache.max_types, config.cache.max_bytes), (9, 2_000_000_000));
    assert_eq!(config.cache.idle_timeout, Duration::from_mins(90));
    assert!(config.authorization.confirm);
}

#[test]
fn files_as_people_save_them_read_the_same() {
    let json = r#"{"tenants":[{"name":"team-a","match":{"users":["alice"],"groups":["team-a"]},
	"namespaces":["team-a","team-a-*"],"unreadable":"empty","limits":{"watches":2000,"requestsPerSecond":200}},
	{"name":"team-b","match":{"users":["bob"],"groups":["team-b","team-a","007","no"]}}]}"#;
    let utf16 = format!("\u{feff}{TENANTS}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_eq!(Config::parse(&utf16), Ok(parse(TENANTS)));
    for variant in [
        json.to_owned(),
        format!("\u{feff}{}", TENANTS.replace('\n', "\r\n")),
        TENANTS.replace('\n', "  # a note\n\n"),
        format!("%YAML 1.2\n---\n{TENANTS}...\n"),
        format!("---\n# a header\n---\n{TENANTS}---\n"),
        TENANTS.trim_end().to_owned(),
    ] {
        assert_eq!(parse(&variant), parse(TENANTS), "{variant:?}");
    }
}

#[test]
fn anchors_and_merges_share_settings() {
    let config = parse(
        "defaults: {limits: &small {watches: 5, concurrentLists: 6}}\n\
         tenants: [{name: a, match: {users: [a]}, limits: {watches: 9, <<: *small}}]",
    );
    let limits = config.limits(config.tenants.first());
    assert_eq!((limits.watches, limits.concurrent_lists), (9, 6));
}

#[test]
fn an_unknown_key_is_shown_with_its_place_and_the_nearest_valid_one() {
    let expected = r#"line 4, column 5: tenants[0]: unknown key "namespace"; did you mean "namespaces"?"#;
    let mistyped = TENANTS.replace("namespaces", "namespace");
    assert_refused(&mistyped, expected);
    assert_refused(&format!("\u{feff}{}", mistyped.replace('\n', "\r\n")), expected);
    assert_refused("defaults: {limits: {requests_per_second: 1}}", r#"did you mean "requestsPerSecond"?"#);
    assert_refused("zzz: 1", "valid here: tenants, defaults");
}

#[test]
fn bad_documents_and_values_are_refused() {
    for (text, expected) in [
        ("", "empty"),
        ("# nothing\n---\n", "empty"),
        ("[]", "expected a mapping"),
        ("cache:\n  maxTypes:\u{a0}5 # few\n", "line 2, column 12: this is a no-break space"),
        ("tenants: [", "bad YAML"),
        ("cache: {}\n\0\0", "line 2, column 1: a NUL byte"),
        ("cache: {}\n---\ntenants: []", "line 3, column 1: a second YAML document"),
        ("cache: {}\ncache: {}", "line 2, column 1: duplicate key \"cache\""),
        ("tenants:\n\ncache: {}", "line 1, column 1: tenants: has no value"),
        ("tenants: !include more.yaml", "tag"),
        ("tenants: &loop [*loop]", "line 1"),
        ("cache: {maxTypes: 0}", "from 1 to"),
        ("cache: {maxTypes: 010}", "from 1 to"),
        ("cache: {maxBytes: 256m}", "a size above zero"),
        ("cache: {maxBytes: 0Gi}", "a size above zero"),
        ("cache: {maxBytes: 1.5}", "a size above zero"),
        ("cache: {idleTimeout: 600}", "with a unit"),
        ("defaults: {limits: {burst: -1}}", "from 1 to"),
        ("defaults: {unreadable: Empty}", "did you mean \"empty\"?"),
        ("authorization: {confirm: maybe}", "true or false"),
        ("authorization: {stalenessBound: 1h}", "from 2s to 5m"),
        ("authentication: {reviewInterval: 301s}", "from 1s to 5m"),
        ("resources: {'*': {cache: warm}}", "cannot be warm"),
        ("resources: {secrets: {}}", "\"cache\" is missing"),
        ("resources: {deployments: {cache: warm}}", "did you mean \"deployments.apps\"?"),
        ("resources: {deployments.v1.apps: {cache: warm}}", "without a version"),
    ] {
        assert_refused(text, expected);
    }
    assert!(
        Config::parse(b"{}\n# caf\xe9").unwrap_err().to_string().starts_with("line 2, column 6: this is not UTF-8")
    );
}

#[test]
fn a_slip_that_would_cache_secrets_is_refused() {
    for key in ["secret", "Secrets", "v1/secrets", "secrets.v1", "secrets.core", "secrets."] {
        assert_refused(&format!("resources: {{{key}: {{cache: forward}}}}"), "did you mean \"secrets\"?");
    }
}

#[test]
fn a_tenant_that_would_not_do_what_it_says_is_refused() {
    for (entry, expected) in [
        ("name: a", "\"match\" is missing"),
        ("name: a, match: {users: []}", "matches nobody"),
        ("name: a, match: {users: ['dev-*']}", "not a pattern"),
        ("name: a, match: {users: ['bob ']}", "outer spaces"),
        ("name: a, match: {users: bob}", "expected a list"),
        ("name: a, match: {users: [a]}, namespaces: []", "is empty"),
        ("name: a, match: {users: [a]}, namespaces: null", "has no value"),
        ("name: a, match: {users: [a]}, namespaces: ['*-dev']", "a prefix that ends in *"),
        ("name: other, match: {users: [a]}", "reserved"),
        ("name: 'a:b', match: {users: [a]}", "lower-case"),
        ("name: a, match: {users: [a]}}, {name: a, match: {users: [b]}", "already a tenant"),
    ] {
        assert_refused(&format!("tenants: [{{{entry}}}]"), expected);
    }
}

#[test]
fn what_an_issuer_cannot_do_is_refused_by_name() {
    let entry =
        "{issuer: {url: 'https://a.example', audiences: [x]}, claimMappings: {username: {claim: sub, prefix: p}}}";
    let config = |entries: &str| format!("authentication: {{jwt: [{entries}]}}");
    assert_eq!(parse(&config(entry)).authentication.jwt[0].username.prefix, "p");
    assert_refused(&config(&format!("{entry}, {entry}")), "listed twice");
    for (from, to, expected) in [
        ("claim: sub", "expression: claims.sub", "\"expression\" is not supported"),
        ("username:", "extra: [{key: a}], username:", "\"extra\" is not supported"),
        ("issuer:", "userValidationRules: [{expression: x}], issuer:", "\"userValidationRules\" is not supported"),
        ("issuer:", "claimValidationRules: [{expression: x}], issuer:", "\"expression\" is not supported"),
        ("url:", "egressSelectorType: cluster, url:", "\"egressSelectorType\" is not supported"),
        ("url:", "certificateAuthority: /ca.pem, url:", "not a path"),
        ("url:", "jwksFile: k, discoveryURL: 'https://b.example', url:", "takes the place of discovery"),
        ("https:", "http:", "an https URL"),
        ("[x]", "[]", "at least one audience"),
        (", prefix: p", "", "\"prefix\" is missing"),
        ("claim: sub", "claim: ''", "\"claim\" is missing or empty"),
        ("url:", "discoveryUrl: '', url:", "unknown key"),
        ("prefix: p", "prefix: null", "has no value"),
        ("prefix: p", "prefix: 'system:x'", "does not start with system:"),
    ] {
        assert_refused(&config(&entry.replace(from, to)), expected);
    }
}

#[test]
fn an_issuers_empty_field_is_an_absent_one() {
    let issuers = |list: &str| parse(&format!("authentication: {{jwt: {list}}}")).authentication.jwt;
    let plain = "[{issuer: {url: 'https://a.example', audiences: [x]}, claimValidationRules: [{claim: hd}], \
        claimMappings: {username: {claim: sub, prefix: ''}}}]";
    for empty in ["null", "''", "[]", "{}"] {
        assert!(issuers(empty).is_empty());
        for (before, fields) in [
            ("issuer:", "userValidationRules: E"),
            ("url:", "discoveryURL: E, certificateAuthority: E, jwksFile: E"),
            ("url:", "audienceMatchPolicy: E, egressSelectorType: E"),
            ("claim: hd", "requiredValue: E, expression: E, message: E"),
            ("claim: sub", "expression: E"),
            ("username:", "groups: E, uid: E, extra: E"),
            ("username:", "groups: {claim: E, prefix: p, expression: E}, uid: {claim: E, expression: E}"),
        ] {
            let padded = plain.replace(before, &format!("{}, {before}", fields.replace(" E", &format!(" {empty}"))));
            assert_eq!(issuers(&padded), issuers(plain), "{padded}");
        }
    }
}

#[test]
fn nesting_and_aliases_are_bounded() {
    assert_refused(&format!("{}{}", "[".repeat(100), "]".repeat(100)), "too deeply");
    let mut doubling = format!("k0: &a0 {}\n", "x".repeat(1 << 16));
    for level in 1..20 {
        writeln!(doubling, "k{level}: &a{level} [*a{0}, *a{0}]", level - 1).unwrap();
    }
    assert_refused(&doubling, "too much data");
}

proptest! {
    #[test]
    fn a_damaged_file_gives_a_config_or_a_one_line_error(at in 0..TENANTS.len(), junk in "[ -~\n\té]{1,4}") {
        if let Err(error) = Config::parse(format!("{}{junk}{}", &TENANTS[..at], &TENANTS[at + 1..]).as_bytes()) {
            prop_assert!(!error.to_string().contains('\n'));
        }
    }
}
