use http::Method;
use proptest::sample::select;

use crate::{
    api::{Attributes, Query, RequestInfo},
    fuzzing,
    properties::{for_all, words},
};

fn classify(request: &str) -> Option<RequestInfo> {
    let (method, target) = request.split_once(' ').unwrap();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    RequestInfo::classify(&method.parse::<Method>().unwrap(), path, &Query::parse(query))
}

#[test]
fn requests_are_classified_as_the_server_authorizes_them() {
    // The verb, the type and subresource, and the namespace and name.
    for (request, expected) in [
        ("GET /api/v1/pods", "list pods/ /"),
        ("GET /apis/apps/v1/namespaces/a/deployments/", "list deployments.apps/ a/"),
        ("GET /api/v1/pods?watch", "watch pods/ /"),
        ("GET /api/v1/pods?watch=no", "watch pods/ /"),
        ("GET /api/v1/pods?watch=FALSE", "list pods/ /"),
        ("GET /api/v1/pods?watch=0&watch=1", "list pods/ /"),
        ("GET /api/v1/pods?%77atch=1", "watch pods/ /"),
        ("GET /api/v1/pods?watch=1;x", "list pods/ /"),
        ("GET /api/v1/namespaces/a/pods/p?watch=1", "get pods/ a/p"),
        ("GET /api/v1/watch/namespaces/a/pods/p?watch=false", "watch pods/ a/p"),
        ("GET /api/v1/watch/pods?fieldSelector=metadata.name=p", "watch pods/ /"),
        ("GET /api/v1/pods?fieldSelector=a=b,metadata.name==p", "list pods/ /p"),
        ("GET /api/v1/pods?fieldSelector=metadata.name=p1,metadata.name=p", "list pods/ /p"),
        ("GET /api/v1/pods?fieldSelector=metadata.name!=p", "list pods/ /"),
        ("GET /api/v1/pods?fieldSelector=metadata.name=a/p", "list pods/ /"),
        ("GET /api/v1/pods?fieldSelector=metadata.namespace=a", "list pods/ /"),
        ("GET /api/v1/namespaces/a", "get namespaces/ a/a"),
        ("PUT /api/v1/namespaces/a/finalize", "update namespaces/finalize a/a"),
        ("GET /api/v1/namespaces?fieldSelector=metadata.name=a", "list namespaces/ /a"),
        ("DELETE /api/v1/namespaces/a/pods?fieldSelector=metadata.name=p", "deletecollection pods/ a/"),
        ("POST /api/v1/namespaces/a/pods/p/exec", "create pods/exec a/p"),
        ("GET /api/v1/namespaces/a/pods/p/proxy/x/y", "get pods/proxy a/p"),
        ("HEAD /api/v1/pods", "list pods/ /"),
        ("OPTIONS /api/v1/pods", " pods/ /"),
        ("GET /api/v1/namespaces//pods", "list pods/ /"),
        ("GET /api/v1/namespaces/a%2Fpods", "list pods/ a/"),
    ] {
        let Attributes { verb, kind, subresource, namespace, name } = classify(request).expect(request).attributes;
        assert_eq!(format!("{verb} {kind}/{subresource} {namespace}/{name}"), expected, "{request}");
    }
}

#[test]
fn discovery_and_unknown_roots_are_no_resource_requests() {
    for path in ["/", "/api", "/api/v1", "/apis", "/apis/apps/v1/", "/api/v1/watch", "/API/v1/pods", "/version"] {
        assert!(classify(&format!("GET {path}")).is_none(), "{path}");
    }
}

#[test]
fn a_path_with_a_second_reading_is_not_plain() {
    for (path, plain) in [
        ("/api/v1/namespaces/a/pods", true),
        ("/api/v1/namespaces/a/pods/", true),
        ("/api/v1/namespaces//pods", false),
        ("//api/v1/pods", false),
        ("/api/v1/namespaces/a%2Fpods", false),
        ("/api/v1/namespaces/../pods", false),
        ("/api/v1/namespaces/%2e/pods", false),
        ("/api/v1/namespaces/a%zz/pods", false),
        ("/api/v1/namespaces/a%ff/pods", false),
        ("/api/v1/namespaces/a%252Fb/pods", false),
        ("/api/v1/pods//", false),
        (&format!("/api/v1/namespaces/{}/pods", "a".repeat(513)), false),
        ("/api/v1/namespaces/a/namespaces/a", false),
        ("/apis/example.com/v1/namespaces/a/namespaces/a", true),
        ("/api/v1/watch/namespaces/a/pods/p/status", false),
    ] {
        assert_eq!(classify(&format!("GET {path}")).unwrap().plain_path, plain, "{path}");
    }
}

#[test]
fn queries_are_decoded_once_and_odd_pairs_are_flagged() {
    for (query, value, malformed) in [
        ("a=1&a=2", Some("1"), false),
        ("&&a", Some(""), false),
        ("a=x+y%2Bz%2541", Some("x y+z%41"), false),
        ("a=b=c", Some("b=c"), false),
        ("a=1;b&a=2", Some("2"), true),
        ("a=%4", None, true),
        ("a=%é", None, true),
        ("a=%ff", Some("\u{fffd}"), true),
    ] {
        let parsed = Query::parse(query);
        assert_eq!((parsed.get("a"), parsed.malformed), (value, malformed), "{query}");
    }
}

#[test]
fn any_target_has_one_meaning() {
    let roots = select(&[
        "/api/v1",
        "/apis/apps/v1",
        "/api/v1/watch",
        "/api/v1/namespaces/a",
        "/t/a/api/v1",
        "/as/a/b/api/v1",
        "",
    ]);
    let segments =
        &["namespaces", "pods", "pods", "a", "watch", "proxy", "status", "", "..", "a%2Fb", "%", "%70ods", "é"];
    let pairs = &[
        "watch",
        "watch=0",
        "fieldSelector=metadata.name=a",
        "fieldSelector=metadata.name%3Db,metadata.name==a",
        "fieldSelector=metadata.name=..",
        "labelSelector=a+in+(b)",
        "resourceVersion=5",
        "limit=1",
        "a=%zz",
        "=;",
        "%ff=%26",
    ];
    for_all((roots, words(segments, "/", 3), words(pairs, "&", 3)), |(root, path, query)| {
        fuzzing::request_target(format!("{root}/{path}?{query}").as_bytes());
    });
}
