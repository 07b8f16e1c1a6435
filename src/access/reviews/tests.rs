//! The order and concurrency of reviews, which only a scripted server can count.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use futures_util::future::{BoxFuture, join, join_all};
use http::{Request, Response, StatusCode};

use super::*;
use crate::{
    access::Question,
    api::{Body, TypeKey, full_body, json_response, read_body},
    config::Config,
    feed::ResourceType,
    upstream::{Lane, SendError, Transport},
};

#[derive(Default)]
struct SlowServer {
    open: AtomicUsize,
    most_open: AtomicUsize,
    answered: AtomicUsize,
}

impl Transport for SlowServer {
    fn send(&self, _: Lane, _: Request<Body>) -> BoxFuture<'_, Result<Response<Body>, SendError>> {
        Box::pin(async {
            self.most_open.fetch_max(self.open.fetch_add(1, Relaxed) + 1, Relaxed);
            tokio::time::sleep(Duration::from_millis(50)).await;
            self.open.fetch_sub(1, Relaxed);
            self.answered.fetch_add(1, Relaxed);
            let allowed = full_body(r#"{"status": {"allowed": true}}"#);
            Ok(Response::builder().status(StatusCode::CREATED).body(allowed).unwrap())
        })
    }
}

#[tokio::test(start_paused = true)]
async fn the_rechecks_of_a_thousand_streams_trickle_out_and_let_a_neighbour_pass() {
    let (server, world) = (Arc::new(SlowServer::default()), World::new(Arc::new(Config::default())));
    let reviews = Reviews::new(Upstream::new(server.clone()), Arc::new(Metrics::new()));
    let confirm = async |user: String| {
        let identity = Arc::new(Identity::new(user, None, Vec::new(), [].into()).unwrap());
        let request = Attributes::new("watch", TypeKey::new("", "v1", "pods"));
        assert!(reviews.confirms_yes(&world, &identity, &request).await.unwrap());
        server.answered.load(Relaxed)
    };
    let greedy = join_all((0..1000).map(|number| confirm(format!("system:serviceaccount:greedy:robot-{number}"))));
    let neighbour = async {
        tokio::time::sleep(Duration::from_millis(10)).await;
        confirm("quiet".into()).await
    };
    let (_, place) = join(greedy, neighbour).await;
    assert!(place <= PACE.concurrency, "the neighbour's was answer number {place}");
    assert_eq!(server.most_open.load(Relaxed), PACE.concurrency / 2 + 1);
}

struct HungServer(AtomicUsize);

impl Transport for HungServer {
    fn send(&self, _: Lane, request: Request<Body>) -> BoxFuture<'_, Result<Response<Body>, SendError>> {
        self.0.fetch_add(usize::from(request.uri().path().ends_with("/subjectaccessreviews")), Relaxed);
        Box::pin(std::future::pending())
    }
}

#[tokio::test(start_paused = true)]
async fn once_a_webhook_hangs_for_two_tenants_only_one_caller_waits_for_it() {
    let (server, world) = (Arc::new(HungServer(AtomicUsize::new(0))), World::new(Arc::new(Config::default())));
    let reviews = Reviews::new(Upstream::new(server.clone()), Arc::new(Metrics::new()));
    let pods = Arc::new(ResourceType::built_in(TypeKey::new("", "v1", "pods"), "Pod", true));
    let ask = async |user: String| {
        let identity = Arc::new(Identity::new(user, None, Vec::new(), [].into()).unwrap());
        let (_, is_guess) = reviews.elsewhere(&world, &Question::new(identity, pods.clone(), "", None)).await.unwrap();
        assert!(is_guess);
    };
    for round in 0..2 {
        join_all((0..4).map(|number| ask(format!("system:serviceaccount:odd:robot-{round}-{number}")))).await;
    }
    ask("second".into()).await;
    assert_eq!(server.0.load(Relaxed), 9);
    join_all((0..100).map(|number| ask(format!("user-{number}")))).await;
    assert_eq!(server.0.load(Relaxed), 10);
}

/// Allows nothing by RBAC. Another authorizer allows nodes, and a webhook that can be added allows everybody.
#[derive(Default)]
struct ReloadedServer {
    has_webhook: AtomicBool,
}

impl Transport for ReloadedServer {
    fn send(&self, _: Lane, request: Request<Body>) -> BoxFuture<'_, Result<Response<Body>, SendError>> {
        Box::pin(async {
            let review: Value = serde_json::from_slice(&read_body(request.into_body(), 4096).await.unwrap()).unwrap();
            let has_webhook = self.has_webhook.load(Relaxed);
            let status = match review["spec"]["user"].as_str() {
                None => json!({"incomplete": has_webhook}),
                Some(user) => json!({"allowed": has_webhook || user.starts_with("system:node:")}),
            };
            Ok(json_response(StatusCode::CREATED, full_body(json!({"status": status}).to_string())))
        })
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_are_always_reviewed_and_a_new_webhook_is_heard_within_five_minutes() {
    let (server, world) = (Arc::new(ReloadedServer::default()), World::new(Arc::new(Config::default())));
    let reviews = Reviews::new(Upstream::new(server.clone()), Arc::new(Metrics::new()));
    let pods = Arc::new(ResourceType::built_in(TypeKey::new("", "v1", "pods"), "Pod", true));
    let is_allowed = async |user: &str, group: &str| {
        let identity = Arc::new(Identity::new(user.into(), None, vec![group.into()], [].into()).unwrap());
        reviews.elsewhere(&world, &Question::new(identity, pods.clone(), "", None)).await.unwrap().0.list
    };
    assert!(!is_allowed("alice", "team").await);
    assert!(is_allowed("system:node:one", "system:nodes").await);

    server.has_webhook.store(true, Relaxed);
    tokio::time::sleep(NO_OPINION_LIFE).await;
    assert!(is_allowed("alice", "team").await);
}
