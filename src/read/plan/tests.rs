//! Every way in which a read can be planned, as one table.

use std::{collections::BTreeSet, sync::Arc};

use http::{HeaderMap, HeaderValue, Method, header};

use super::plan;
use crate::{
    access::Terms,
    api::{ContinueToken, Identity, Query, RequestInfo, Status, TypeKey},
    feed::{LookupError, NoFeed, ResourceType},
    rbac::{Criteria, Entry, Index, Share},
    read::{
        facts::{Facts, FeedState, Granted, Lookup, Permission, Standing},
        request::Request,
    },
};

/// Changes a request, or the facts, from those of a caller who may read Pods in two namespaces of a healthy proxy.
type Twist = fn(&mut Case);

struct Case {
    method: Method,
    accept: &'static str,
    facts: Facts,
}

impl Case {
    fn granted(&mut self) -> &mut Granted {
        let Some(Permission::Granted(granted)) = &mut self.facts.permission else { panic!("nothing is granted") };
        granted
    }

    fn kind(&mut self) -> &mut ResourceType {
        let Some(Lookup::Found(kind)) = &mut self.facts.kind else { panic!("there is no type") };
        Arc::make_mut(kind)
    }
}

fn share(namespaces: &[&str]) -> Share {
    Share::default().of_parts(&namespaces.iter().map(|namespace| (*namespace, "")).collect::<Vec<_>>())
}

/// Makes it a read of a cluster-scoped type by a caller who has these views.
fn grant_views(case: &mut Case, names: &[&str]) {
    let both = serde_json::json!({
        "rules": [{"verbs": ["tenantmux:view"], "apiGroups": [""], "resources": ["*"], "resourceNames": names}],
        "roleRef": {"kind": "ClusterRole", "name": "it"},
        "subjects": [{"kind": "User", "name": "alice"}],
    });
    let mut index = Index::default();
    for is_role in [true, false] {
        index.apply("", "it", Entry::parse(is_role, "", "it", both.to_string().as_bytes()).unwrap());
    }
    let (alice, volumes) = (Identity::of_user("alice").unwrap(), TypeKey::new("", "v1", "persistentvolumes"));
    case.granted().share = Arc::new(Share::default().with_criteria(Criteria::granted(&index, &alice, &volumes, None)));
    case.kind().namespaced = false;
}

fn planned(target: &str, twists: &[Twist]) -> String {
    let granted = Granted {
        share: Arc::new(share(&["a", "b"])),
        terms: Terms { exact: false, narrowed: false, listable: true },
        unwatchable: None,
        cacheable: true,
        standing: Standing::Resumable,
    };
    let token = ContinueToken { revision: 7, scope_digest: granted.share.digest(), after: "a/x".into() };
    let facts = Facts {
        rbac_loaded: true,
        rbac_allows: false,
        kind: Some(Lookup::Found(Arc::new(ResourceType::built_in(TypeKey::new("", "v1", "pods"), "Pod", true)))),
        permission: Some(Permission::Granted(granted)),
        feed: Some(FeedState::Running { has_tables: true, holds_share: true, reaches_back: true }),
    };
    let mut case = Case { method: Method::GET, accept: "application/json", facts };
    for twist in twists {
        twist(&mut case);
    }

    let target = target.replace("OURS", &token.encode()).replace("SERVERS", &ContinueToken::for_server(7, "x"));
    let target =
        format!("/api/v1/{}", target.replace("rv=", "resourceVersion=").replace("match=", "resourceVersionMatch="));
    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
    let query = Query::parse(query);
    let info = RequestInfo::classify(&case.method, path, &query).unwrap();
    let headers = HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static(case.accept))]);
    plan(&Request::new("alice", &case.method, &info, &query, &headers), &case.facts).to_string()
}

const EXACT: Twist = |case| (case.facts.rbac_allows, case.granted().terms.exact) = (true, true);
const NARROWED: Twist = |case| case.granted().terms.narrowed = true;
const EMPTY: Twist = |case| case.granted().share = Arc::default();
const OTHER_SHARE: Twist = |case| case.granted().share = Arc::new(share(&["a"]));
const LIST_ONLY_PART: Twist = |case| case.granted().unwatchable = Some(share(&["c"]));
const OTHER_VIEW: Twist = |case| case.granted().standing = Standing::OtherView;
const EXPIRED: Twist = |case| case.granted().standing = Standing::Expired;
const NOTHING: Twist = |case| case.facts.permission = Some(Permission::Nothing);
const UNDECIDABLE: Twist = |case| case.facts.permission = Some(Permission::Undecided(Status::unavailable("")));
const LOADING_RBAC: Twist = |case| case.facts.rbac_loaded = false;

const ONE_SELECTOR: Twist = |case| grant_views(case, &["labels:a"]);
const TWO_SELECTORS: Twist = |case| grant_views(case, &["labels:a", "labels:b"]);
const CLAIMED: Twist = |case| grant_views(case, &["claimed"]);

const HEAD: Twist = |case| case.method = Method::HEAD;
const TABLE: Twist = |case| case.accept = "application/json;as=Table;v=v1;g=meta.k8s.io";
const YAML: Twist = |case| case.accept = "application/yaml";

const CLUSTER_SCOPED: Twist = |case| case.kind().namespaced = false;
const UNWATCHABLE: Twist = |case| case.kind().watchable = false;
const AGGREGATED: Twist = |case| case.kind().uncacheable = Some("it is aggregated");
const NO_TYPE: Twist =
    |case| case.facts.kind = Some(Lookup::Failed { error: LookupError::NotServed, would_serve: true });
const NO_TYPE_OR_RIGHT: Twist =
    |case| case.facts.kind = Some(Lookup::Failed { error: LookupError::NotServed, would_serve: false });
const NO_DISCOVERY: Twist =
    |case| case.facts.kind = Some(Lookup::Failed { error: Status::unavailable("").into(), would_serve: true });

const UNCACHED: Twist = |case| {
    case.granted().cacheable = false;
    case.facts.feed = Some(FeedState::Missing(NoFeed::Uncached("the config says so")));
};
const FORBIDDEN: Twist = |case| case.facts.feed = Some(FeedState::Missing(NoFeed::Forbidden));
const LEFT_OUT: Twist = |case| {
    case.granted().cacheable = false;
    case.facts.feed = Some(FeedState::Running { has_tables: true, holds_share: false, reaches_back: true });
};
const SHORT_HISTORY: Twist =
    |case| case.facts.feed = Some(FeedState::Running { has_tables: true, holds_share: true, reaches_back: false });
const RESTARTING: Twist = |case| case.facts.feed = Some(FeedState::Missing(NoFeed::Redefined));
const STALE: Twist = |case| case.facts.feed = Some(FeedState::Stale(Status::unavailable("")));
const NO_TABLES: Twist =
    |case| case.facts.feed = Some(FeedState::Running { has_tables: false, holds_share: true, reaches_back: true });

const STREAMING: &str = "pods?watch=1&sendInitialEvents=true&match=NotOlderThan";

#[rustfmt::skip]
const CASES: &[(&str, &[Twist], &str)] = &[
    // Facts are learnt only as they are needed.
    ("pods", &[|case| case.facts.kind = None], "learn: Type"),
    ("pods", &[|case| case.facts.permission = None], "learn: Permission"),
    ("pods?watch=1", &[|case| case.facts.feed = None], "learn: Feed"),
    ("pods?rv=0", &[|case| case.facts.feed = None], "list: [Memory, Comparison, CheapUpstream, Barrier, Upstream]"),
    ("namespaces/c/pods", &[|case| case.facts.kind = None], "forward: not_allowed"),

    // Any state, or one that is at least so new.
    ("pods?rv=0&limit=500", &[], "list: [Memory, Comparison, CheapUpstream, Barrier, Upstream]"),
    ("pods?rv=7", &[], "list: [Memory, Comparison, CheapUpstream, Barrier, Upstream]"),
    ("namespaces/a/pods?rv=0", &[EXACT], "list: [Memory, Comparison, CheapUpstream, Barrier, Upstream]"),
    ("pods?watch=1&rv=0", &[], "watch: State([Memory, Comparison, CheapUpstream, Barrier, Upstream]), then Feed"),
    // The current state.
    ("pods", &[], "list: [Comparison, CheapUpstream, Barrier, Upstream]"),
    ("pods", &[EXACT], "forward: consistent"),
    (STREAMING, &[], "watch: State([Comparison, CheapUpstream, Barrier, Upstream]), then Feed"),
    (STREAMING, &[EXACT], "watch: State([Comparison, CheapUpstream, Barrier, Upstream]), then Feed"),
    // Tables.
    ("pods?rv=0", &[TABLE], "list: [Upstream]"),
    ("pods?rv=0", &[TABLE, EXACT], "forward: table"),
    ("pods?continue=OURS", &[TABLE], "list: [Upstream]"),
    ("pods?watch=1&rv=0", &[TABLE], "watch: State([Upstream]), then Feed"),
    ("pods?watch=1&rv=7", &[TABLE], "watch: After(7), then Feed"),
    ("pods?watch=1&rv=7", &[TABLE, NO_TABLES, EXACT], "forward: table"),
    ("pods?watch=1&rv=7", &[TABLE, NO_TABLES], "watch: After(7), then RelayAsProxy"),
    // An exact revision, and later pages.
    ("pods?rv=7&match=Exact", &[], "list: [History, Upstream]"),
    ("pods?rv=7&match=Exact", &[EXACT], "list: [History, Server]"),
    ("pods?rv=7&match=Exact", &[OTHER_VIEW], "list: [History, Upstream]"),
    ("pods?rv=7&limit=5", &[], "list: [History, Upstream]"),
    ("pods?rv=7&limit=5", &[OTHER_VIEW], "refuse: 410"),
    ("pods?rv=7&limit=5", &[EXPIRED], "refuse: 410"),
    ("pods?rv=7&limit=5", &[EXPIRED, EXACT, LEFT_OUT], "refuse: 410"),
    ("pods?continue=OURS", &[], "list: [History, Comparison, Upstream]"),
    ("pods?continue=OURS", &[EXACT], "list: [History, Comparison, Upstream]"),
    ("pods?continue=OURS", &[OTHER_SHARE], "refuse: 410"),
    ("pods?continue=OURS", &[AGGREGATED], "refuse: 410"),
    ("pods?continue=SERVERS", &[EXACT], "forward: servers_token"),
    ("pods?continue=SERVERS", &[], "refuse: 410"),

    // Watches.
    ("pods?watch=1&rv=7", &[], "watch: After(7), then Feed"),
    ("pods?watch=1&sendInitialEvents=false&match=NotOlderThan", &[], "watch: Now, then Feed"),
    ("pods?watch=1&rv=7", &[LIST_ONLY_PART], "refuse merge: list_only"),
    (STREAMING, &[LIST_ONLY_PART], "refuse merge: list_only"),
    ("namespaces/a/pods?watch=1&rv=7", &[SHORT_HISTORY, EXACT], "forward: old_revision"),
    ("pods?watch=1&rv=7", &[SHORT_HISTORY, EXACT], "watch: After(7), then Feed"),
    ("pods?watch=1&rv=0", &[LIST_ONLY_PART], "watch: State([Memory, Comparison, CheapUpstream, Barrier, Upstream]), then Feed"),
    ("pods?watch=1&rv=7", &[STALE, EXACT], "refuse: 503"),
    ("pods?watch=1&rv=7", &[RESTARTING, EXACT], "refuse: 503"),

    // A type without a feed.
    ("pods?rv=0", &[UNCACHED, EXACT], "forward: uncached"),
    ("pods?watch=1&rv=7", &[UNCACHED, EXACT], "forward: uncached"),
    ("pods?rv=0", &[UNCACHED], "list: [Upstream]"),
    ("pods?watch=1&rv=7", &[UNCACHED], "watch: After(7), then RelayAsProxy"),
    ("pods?watch=1&rv=0", &[UNCACHED], "watch: State([Upstream]), then RelayAsProxy"),
    ("pods?watch=1&rv=7", &[UNCACHED, OTHER_SHARE], "watch: After(7), then RelayAsCaller"),
    ("pods?watch=1&rv=7", &[FORBIDDEN], "refuse merge: proxy_rights"),
    ("pods?watch=1&rv=7", &[FORBIDDEN, OTHER_SHARE], "watch: After(7), then RelayAsCaller"),
    ("pods?watch=1&rv=7", &[UNCACHED, AGGREGATED], "refuse merge: aggregated"),
    ("pods?watch=1&rv=opaque", &[UNCACHED, AGGREGATED, OTHER_SHARE], "watch: After(0), then RelayAsCaller"),
    ("pods?watch=1", &[UNCACHED, AGGREGATED, OTHER_SHARE], "watch: State([]), then RelayAsCaller"),
    (STREAMING, &[UNCACHED, AGGREGATED, OTHER_SHARE], "refuse: 400"),
    ("pods?rv=opaque", &[UNCACHED, AGGREGATED], "list: [Upstream]"),

    // An exact resume that may be from another view.
    ("pods?watch=1&rv=7", &[OTHER_VIEW, EXACT], "watch: After(7), then Feed"),
    ("pods?watch=1&rv=7", &[OTHER_VIEW, EXACT, UNCACHED], "watch: After(7), then RelayAsCaller"),
    ("pods?watch=1&rv=7", &[OTHER_VIEW, EXACT, FORBIDDEN], "watch: After(7), then RelayAsCaller"),
    ("pods?watch=1&rv=7", &[OTHER_VIEW, EXACT, TABLE, NO_TABLES], "watch: After(7), then RelayAsCaller"),
    ("pods?watch=1&rv=7&labelSelector=x", &[OTHER_VIEW, EXACT, LEFT_OUT], "watch: After(7), then RelayAsCaller"),
    ("pods?watch=1&rv=7&newParameter=1", &[OTHER_VIEW, EXACT], "watch: After(7), then RelayAsCaller"),
    ("pods?watch=1&rv=opaque", &[OTHER_VIEW, EXACT, UNCACHED, AGGREGATED], "watch: After(0), then RelayAsCaller"),

    // A share with a namespace that the feed leaves out.
    ("pods?rv=0", &[LEFT_OUT], "list: [Upstream]"),
    ("pods?rv=0", &[LEFT_OUT, EXACT], "forward: uncached"),
    ("pods?watch=1&rv=7", &[LEFT_OUT, EXACT], "watch: After(7), then Feed"),
    ("pods?watch=1&rv=7&fieldSelector=metadata.name=x", &[LEFT_OUT], "watch: After(7), then Feed"),
    ("pods?watch=1&rv=7&labelSelector=x", &[LEFT_OUT], "watch: After(7), then RelayAsProxy"),
    ("pods?watch=1&rv=7&labelSelector=x", &[LEFT_OUT, EXACT], "forward: uncached"),
    ("pods?watch=1&rv=0", &[LEFT_OUT], "watch: State([Upstream]), then Feed"),
    ("pods?watch=1&rv=0", &[LEFT_OUT, EXACT], "forward: uncached"),

    // Views by criteria.
    ("pods", &[CLAIMED], "list: [Comparison, CheapUpstream, Barrier, Upstream]"),
    ("pods", &[ONE_SELECTOR, UNCACHED, AGGREGATED], "list: [Upstream]"),
    ("pods", &[ONE_SELECTOR, YAML], "refuse: 406"),
    ("pods?watch=1&rv=7", &[CLAIMED], "watch: After(7), then Feed"),
    ("pods?watch=1&rv=7", &[ONE_SELECTOR, UNCACHED], "watch: After(7), then RelayAsProxy"),
    ("pods?watch=1&rv=7", &[ONE_SELECTOR, LEFT_OUT], "watch: After(7), then RelayAsProxy"),
    ("pods?watch=1&rv=7", &[ONE_SELECTOR, FORBIDDEN], "refuse merge: uncached_view"),
    ("pods?watch=1", &[ONE_SELECTOR, UNCACHED, AGGREGATED], "refuse merge: uncached_view"),
    ("pods?watch=1&rv=7", &[TWO_SELECTORS, UNCACHED], "refuse merge: uncached_view"),
    ("pods?watch=1&rv=7", &[CLAIMED, LEFT_OUT], "refuse merge: uncached_view"),
    ("pods?watch=1&rv=7", &[CLAIMED, RESTARTING], "refuse: 503"),

    // Rights.
    ("pods", &[NOTHING], "forward: not_allowed"),
    ("pods", &[UNDECIDABLE], "refuse: 503"),
    ("pods", &[EMPTY], "list: [Empty]"),
    ("pods?watch=1", &[EMPTY], "watch: State([Empty]), then None"),
    ("pods?watch=1&rv=7", &[EMPTY, UNCACHED], "watch: After(7), then None"),
    ("pods", &[LOADING_RBAC], "refuse: 503"),
    ("namespaces/a/pods", &[LOADING_RBAC], "forward: not_allowed"),
    ("namespaces/a/pods?watch=1", &[LOADING_RBAC], "refuse: 503"),

    // Types and routes.
    ("pods", &[NO_TYPE], "refuse: 404"),
    ("pods", &[EXACT, NO_TYPE], "forward: unknown_type"),
    ("pods", &[NO_TYPE_OR_RIGHT], "forward: unknown_type"),
    ("pods", &[NO_DISCOVERY], "refuse: 503"),
    ("namespaces/a/pods", &[EXACT, NO_DISCOVERY], "forward: unknown_type"),
    ("namespaces/a/pods?watch=1", &[EXACT, NO_DISCOVERY], "refuse: 503"),
    ("namespaces/a/pods", &[EXACT, CLUSTER_SCOPED], "forward: no_route"),
    ("watch/pods/x", &[], "forward: no_route"),
    ("pods?watch=1", &[UNWATCHABLE], "forward: no_route"),

    // What only the server understands.
    ("pods", &[HEAD], "forward: odd_request"),
    ("namespaces//pods", &[], "forward: odd_request"),
    ("pods", &[YAML], "forward: encoding"),
    ("pods", &[YAML, NARROWED], "refuse: 406"),
    ("pods?limit=x", &[EXACT], "forward: invalid_options"),
    ("pods?limit=x", &[], "refuse options: 400"),
    ("pods?rv=0&fieldSelector=spec.new=1", &[EXACT], "forward: selector"),
    ("pods?rv=0&fieldSelector=spec.new=1", &[], "list: [Upstream]"),
    ("pods?rv=0&fieldSelector=spec.new=1", &[EMPTY], "refuse: 400"),
    ("pods?watch=1&newParameter=1", &[EXACT], "forward: selector"),
    ("pods?watch=1&newParameter=1", &[], "refuse options: 400"),
];

#[test]
fn each_read_gets_its_plan() {
    for (row, (target, twists, expected)) in CASES.iter().enumerate() {
        assert_eq!(planned(target, twists), *expected, "row {row}: {target}");
    }
}

#[test]
fn the_manual_lists_each_reason_to_forward() {
    let manual = include_str!("../../../docs/monitoring.md");
    let planned = CASES.iter().filter_map(|(.., expected)| expected.strip_prefix("forward: "));
    let reasons: BTreeSet<_> = planned.chain(["not_a_read", "anonymous"]).collect();
    let table = manual.split("| `reason` for forwarding |").nth(1).unwrap().split("\n\n").next().unwrap();
    let documented = table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    assert_eq!(reasons, documented);
}
