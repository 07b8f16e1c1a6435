//! An hour's requests to the API server while 50 tenants hold 500 merged watches, and nothing happens.

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc, time::Duration};

use futures_util::{future::BoxFuture, stream};
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    api::{Body, Query, empty_body, full_body, json_response, read_body},
    app::Replica,
    config::Config,
    gateway::Gateway,
    listener::{Handler, Peer},
    metrics::Metrics,
    upstream::{Lane, SendError, Transport, Upstream},
};

const TENANTS: u64 = 50;
const TYPES: u64 = 10;
/// There are no connections here. Real ones are replaced 15 times an hour at most, for feeds and for calls. Each new one
/// takes a `/readyz`, and each feed moves to it.
const CHECKS_OF_NEW_CONNECTIONS: u64 = 2 * 15;
const MOVES_OF_FEEDS: u64 = TYPES * 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    Probe,
    RbacWatch,
    Authorizers,
    FeedWatch,
    TokenReview,
    Canary,
    ReviewOfType,
    Other,
}

/// RBAC is its only authorizer.
#[derive(Default)]
struct CountingServer(Mutex<BTreeMap<Purpose, u64>>);

impl Transport for CountingServer {
    fn send(&self, _: Lane, request: Request<Body>) -> BoxFuture<'_, Result<Response<Body>, SendError>> {
        Box::pin(async {
            sleep(Duration::from_millis(1)).await;
            let (purpose, response) = answer(request).await;
            *self.0.lock().entry(purpose).or_default() += 1;
            Ok(response)
        })
    }
}

async fn answer(request: Request<Body>) -> (Purpose, Response<Body>) {
    let (head, body) = request.into_parts();
    let (path, query) = (head.uri.path(), Query::parse(head.uri.query().unwrap_or_default()));
    let (resource, is_rbac) = (path.rsplit('/').next().unwrap(), path.starts_with("/apis/rbac."));
    if head.method == http::Method::POST {
        let review: Value = serde_json::from_slice(&read_body(body, 4096).await.unwrap()).unwrap();
        let (purpose, status) = judge(resource, &review["spec"]);
        return (purpose, json_response(StatusCode::CREATED, full_body(json!({"status": status}).to_string())));
    }
    if let Some(seconds) = query.get("timeoutSeconds") {
        let silence = stream::unfold(seconds.parse().unwrap(), async |seconds| {
            sleep(Duration::from_secs(seconds)).await;
            None
        });
        let purpose = if is_rbac { Purpose::RbacWatch } else { Purpose::FeedWatch };
        return (purpose, Response::new(StreamBody::new(silence).boxed_unsync()));
    }
    let is_probe = path.contains("tenantmux.probe") || query.get("fieldSelector").is_some();
    let reply = if path == "/api/v1" {
        let kind =
            |n| json!({"name": format!("type{n}"), "kind": "Thing", "namespaced": true, "verbs": ["list", "watch"]});
        json!({"resources": (0..TYPES).map(kind).collect::<Vec<_>>()})
    } else {
        let version = if is_rbac { "rbac.authorization.k8s.io/v1" } else { "v1" };
        let items = if is_probe { Vec::new() } else { objects(resource) };
        json!({"apiVersion": version, "metadata": {"resourceVersion": "1"}, "items": items})
    };
    (if is_probe { Purpose::Probe } else { Purpose::Other }, Response::new(full_body(reply.to_string())))
}

/// A token is its user's name, and that of its namespace.
fn judge(resource: &str, spec: &Value) -> (Purpose, Value) {
    let request = &spec["resourceAttributes"];
    match resource {
        "tokenreviews" => (Purpose::TokenReview, json!({"authenticated": true, "user": {"username": spec["token"]}})),
        "selfsubjectrulesreviews" => (Purpose::Authorizers, json!({"incomplete": false})),
        _ if request["namespace"] == spec["user"] => (Purpose::Canary, json!({"allowed": true, "reason": "RBAC: yes"})),
        _ if request["group"] == "" => (Purpose::ReviewOfType, json!({"allowed": false})),
        _ => (Purpose::Authorizers, json!({"allowed": false})),
    }
}

fn objects(resource: &str) -> Vec<Value> {
    let binding = |tenant| {
        let name = format!("tenant{tenant}");
        json!({
            "metadata": {"name": "reader", "namespace": name, "resourceVersion": "1"},
            "roleRef": {"kind": "ClusterRole", "name": "reader"},
            "subjects": [{"kind": "User", "name": name}],
        })
    };
    match resource {
        "rolebindings" => (0..TENANTS).map(binding).collect(),
        "clusterroles" => vec![json!({
            "metadata": {"name": "reader", "resourceVersion": "1"},
            "rules": [{"verbs": ["list", "watch"], "apiGroups": [""], "resources": ["*"]}],
        })],
        _ => Vec::new(),
    }
}

/// With the timeouts of client-go.
async fn keep_watching(gateway: Arc<Gateway>, tenant: u64, kind: u64) {
    let peer = Arc::new(Peer::new(tenant, Ipv4Addr::LOCALHOST.into()));
    loop {
        let seconds = fastrand::u64(300..600);
        let request = Request::get(format!("/api/v1/type{kind}?watch=true&resourceVersion=1&timeoutSeconds={seconds}"));
        let request = request.header(header::AUTHORIZATION, format!("Bearer tenant{tenant}")).body(empty_body());
        let response = gateway.clone().handle(request.unwrap(), peer.clone()).await;
        let status = response.status();
        let events = read_body(response.into_body(), 4096).await.unwrap();
        assert!(status == StatusCode::OK && events.is_empty(), "{status}: {events:?}");
    }
}

/// The fixed requests of an hour, and all of them.
async fn count_an_hour(config: &[u8]) -> (u64, u64) {
    fastrand::seed(0);
    let (server, config) = (Arc::new(CountingServer::default()), Config::parse(config).unwrap());
    let replica = Replica::start(Upstream::new(server.clone()), config, Arc::new(Metrics::new()), None).unwrap();
    sleep(Duration::from_secs(1)).await;
    let watch = |n| tokio::spawn(keep_watching(replica.gateway.clone(), n / TYPES, n % TYPES));
    let watches: Vec<_> = (0..TENANTS * TYPES).map(watch).collect();
    sleep(Duration::from_mins(1)).await;
    assert_eq!(std::mem::take(&mut *server.0.lock()).get(&Purpose::ReviewOfType), None);
    for _ in 0..36_000 {
        sleep(Duration::from_millis(100)).await;
        assert!(!replica.services.access.is_holding());
    }
    assert!(watches.iter().all(|watch| !watch.is_finished()));

    let counts = server.0.lock().clone();
    eprintln!("{counts:?}");
    assert!(counts[&Purpose::TokenReview] >= 11 * TENANTS && counts[&Purpose::Canary] > 0);
    let all = counts.values().sum::<u64>() + CHECKS_OF_NEW_CONNECTIONS;
    let varying = [Purpose::FeedWatch, Purpose::TokenReview, Purpose::Canary].map(|purpose| counts[&purpose]);
    (all - varying.iter().sum::<u64>(), all - counts[&Purpose::FeedWatch] + MOVES_OF_FEEDS)
}

#[tokio::test(start_paused = true)]
async fn the_defaults_make_at_most_3600_fixed_requests_an_hour() {
    let (fixed, _) = count_an_hour(include_bytes!("../../config/defaults.yaml")).await;
    assert!(fixed <= 3600, "{fixed}");
}

#[tokio::test(start_paused = true)]
async fn the_quiet_profile_makes_under_1500_requests_an_hour() {
    let (_, all) = count_an_hour(include_bytes!("../../config/quiet.yaml")).await;
    assert!(all < 1500, "{all}");
}
