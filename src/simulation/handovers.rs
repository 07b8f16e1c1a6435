//! Scripted requests around the moment at which a client's view changes, on one replica.

use std::{sync::Arc, time::Duration};

use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{
    client::Client,
    cluster::{Binding, Kind, Rule, Spec},
    network::Network,
    rights::{USERS, User},
    scenario,
    server::Server,
};
use crate::{
    api::{Body, read_body},
    app::Replica,
    config::Config,
    metrics::Metrics,
    upstream::Upstream,
};

const ALICE: User = USERS[0];
const BOB: User = USERS[2];
/// The one that decides without reviews.
const REPLICA: usize = 1;
const SECOND: Duration = Duration::from_secs(1);

/// The namespaces `a` and `b` hold a ConfigMap each. The cluster's revision moves only when the test says so.
struct Stage {
    network: Arc<Network>,
    replica: Replica,
}

impl Stage {
    async fn begin(config: &Value, alices_namespaces: &[&'static str]) -> Self {
        fastrand::seed(0);
        let network = Arc::new(Network::default());
        let rule = Rule { kinds: &Kind::DATA, only_name: None, views: &[] };
        network.write(Kind::ClusterRole, "", "reader", Some(Spec::Role(rule)));
        write(&network, "a");
        write(&network, "b");
        for namespace in alices_namespaces {
            bind(&network, ALICE, namespace);
        }
        let random = fastrand::Rng::with_seed(0).into();
        let server = Server { network: network.clone(), replica: REPLICA, has_tables: false, random };
        let replica = Replica::start(Upstream::new(Arc::new(server)), parse(config), Arc::new(Metrics::new()), None);
        sleep(5 * SECOND).await;
        Self { network, replica: replica.unwrap() }
    }

    fn keep_revision_moving(&self) {
        tokio::spawn(scenario::renew_lease(self.network.clone(), SECOND));
    }

    /// It has one connection, unless it is behind a balancer.
    fn client(&self, user: User, balances_requests: bool) -> Client {
        let replicas = std::array::from_fn(|_| self.replica.gateway.clone());
        Client { user, replicas, balances_requests, connection: None, random: fastrand::Rng::with_seed(0) }
    }

    /// Changes the config while the API server is slow to answer a list.
    async fn list_across(&self, client: &mut Client, config: &Value) -> Listed {
        self.network.state().links[REPLICA].silent_until = Some(Instant::now() + SECOND / 2);
        let reload = async {
            sleep(SECOND / 4).await;
            self.replica.reconfigure(parse(config)).unwrap();
        };
        tokio::join!(list(client, ""), reload).0
    }
}

fn parse(config: &Value) -> Config {
    Config::parse(config.to_string().as_bytes()).unwrap()
}

fn narrowing_to(namespaces: &[&str]) -> Value {
    json!({"tenants": [{"name": "alice", "match": {"users": [ALICE.name]}, "namespaces": namespaces}]})
}

fn forwarding() -> Value {
    json!({"resources": {"configmaps": {"cache": "forward"}}})
}

fn write(network: &Network, namespace: &'static str) {
    network.write(Kind::ConfigMap, namespace, "x", Some(Spec::Data { colour: "red" }));
}

fn bind(network: &Network, user: User, namespace: &'static str) {
    let kind = if namespace.is_empty() { Kind::ClusterRoleBinding } else { Kind::RoleBinding };
    let binding = Binding { role_kind: Kind::ClusterRole, role: "reader", subject: user.name };
    network.write(kind, namespace, user.name, Some(Spec::Binding(binding)));
}

struct Listed {
    namespaces: Vec<Value>,
    revision: u64,
}

async fn list(client: &mut Client, query: &str) -> Listed {
    let (_, response) = client.get(&format!("/api/v1/configmaps?{query}"), Some(REPLICA)).await;
    let list: Value = serde_json::from_slice(&read_body(response.into_body(), 1 << 20).await.unwrap()).unwrap();
    let items = list["items"].as_array().unwrap_or_else(|| panic!("not a list: {list}"));
    Listed {
        namespaces: items.iter().map(|item| item["metadata"]["namespace"].clone()).collect(),
        revision: list["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap(),
    }
}

async fn watch(client: &mut Client, revision: u64) -> Body {
    let query = format!("watch=true&allowWatchBookmarks=true&timeoutSeconds=600&resourceVersion={revision}");
    client.get(&format!("/api/v1/configmaps?{query}"), Some(REPLICA)).await.1.into_body()
}

/// The types of the events until the watch ends or stays silent for 30 s, with its code for an error.
async fn events(watch: &mut Body) -> Vec<String> {
    let mut text = Vec::new();
    while let Ok(Some(Ok(frame))) = timeout(30 * SECOND, watch.frame()).await {
        text.extend(frame.into_data().unwrap_or_default());
    }
    let events = serde_json::Deserializer::from_slice(&text).into_iter::<Value>().map(Result::unwrap);
    let describe = |event: Value| match event["type"].as_str().unwrap() {
        "ERROR" => event["object"]["code"].to_string(),
        change => change.to_owned(),
    };
    events.map(describe).collect()
}

#[tokio::test(start_paused = true)]
async fn a_list_is_read_again_if_its_narrowing_is_widened_meanwhile() {
    let stage = Stage::begin(&narrowing_to(&["a"]), &[""]).await;
    stage.keep_revision_moving();
    let mut alice = stage.client(ALICE, false);
    assert_eq!(list(&mut alice, "").await.namespaces, ["a"]);
    assert_eq!(stage.list_across(&mut alice, &narrowing_to(&["a", "b"])).await.namespaces, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn an_informer_with_the_old_view_cannot_use_the_voucher_of_another_on_its_connection() {
    let stage = Stage::begin(&narrowing_to(&["a", "b"]), &["a", "b"]).await;
    let mut alice = stage.client(ALICE, false);
    let old = list(&mut alice, "").await;
    let new = stage.list_across(&mut alice, &narrowing_to(&["a"])).await;
    assert_eq!((old.namespaces.len(), new.namespaces.len(), old.revision), (2, 1, new.revision));

    // Either may be the first to watch.
    for _ in [&old, &new] {
        assert_eq!(events(&mut watch(&mut alice, new.revision).await).await, ["410"]);
    }
    stage.keep_revision_moving();
    let again = list(&mut alice, "").await;
    write(&stage.network, "a");
    assert_eq!(events(&mut watch(&mut alice, again.revision).await).await[0], "MODIFIED");
}

#[tokio::test(start_paused = true)]
async fn an_empty_watch_adopts_no_share_from_a_feed_that_is_behind_its_bookmarks() {
    let stage = Stage::begin(&json!({"defaults": {"unreadable": "empty"}}), &["a"]).await;
    let stuck_at = list(&mut stage.client(ALICE, false), "").await.revision;
    let _feeds_user = watch(&mut stage.client(ALICE, false), stuck_at).await;
    let mut empty = watch(&mut stage.client(BOB, false), stuck_at).await;

    stage.network.stall(REPLICA, &[Kind::ConfigMap], Instant::now() + 600 * SECOND);
    write(&stage.network, "b");
    assert_eq!([events(&mut empty).await, events(&mut empty).await, events(&mut empty).await].concat(), ["BOOKMARK"]);
    bind(&stage.network, BOB, "b");
    assert_eq!(events(&mut empty).await, ["410"]);
}

#[tokio::test(start_paused = true)]
async fn a_doubted_resume_of_a_type_without_a_feed_is_served_until_its_410() {
    let stage = Stage::begin(&forwarding(), &["a"]).await;
    stage.keep_revision_moving();
    let mut alice = stage.client(ALICE, true);
    list(&mut alice, "").await;
    sleep(2 * SECOND).await;
    bind(&stage.network, ALICE, "");
    sleep(2 * SECOND).await;

    // A replica that has not applied the change yet could have handed out this revision.
    let doubtful = stage.network.state().cluster.revision;
    write(&stage.network, "b");
    assert_eq!(events(&mut watch(&mut alice, doubtful).await).await, ["MODIFIED", "410"]);
}

#[tokio::test(start_paused = true)]
async fn a_forwarded_list_of_a_quiet_type_has_a_revision_that_a_watch_may_resume_from() {
    let stage = Stage::begin(&forwarding(), &[""]).await;
    let mut alice = stage.client(ALICE, true);
    // The server's cache of the type stands at its last write, which is from before the replica started.
    let listed = list(&mut alice, "limit=500&resourceVersion=0").await;
    write(&stage.network, "b");
    assert_eq!(events(&mut watch(&mut alice, listed.revision).await).await, ["MODIFIED"]);
}
