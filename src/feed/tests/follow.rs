//! A feed of Events whose watches break in ways that a real server cannot be made to.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{future::BoxFuture, stream};
use http::{Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::sleep};

use crate::{
    api::{Body, Query, TypeKey, full_body, json_response},
    config::Config,
    feed::{Demand, Feed, Feeds, ResourceType},
    metrics::Metrics,
    tasks::Tasks,
    upstream::{Lane, SendError, Transport, Upstream},
};

const LISTED_AT: u64 = 10;
const NAMES: [&str; 2] = ["x", "y"];
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Health {
    Well,
    Down,
    SlowToList,
}

struct Server {
    health: Mutex<Health>,
    watches: mpsc::UnboundedSender<Watch>,
}

/// It breaks off when it is dropped.
struct Watch {
    after: u64,
    lines: mpsc::UnboundedSender<Bytes>,
}

impl Watch {
    fn send(&self, change: &str, object: &Value) {
        self.lines.send(format!("{}\n", json!({"type": change, "object": object})).into()).unwrap();
    }
}

fn event(name: &str, revision: u64) -> Value {
    let metadata = json!({"namespace": "a", "name": name, "resourceVersion": revision.to_string()});
    json!({"kind": "Event", "apiVersion": "v1", "metadata": metadata})
}

fn list(revision: u64, items: &[Value]) -> Body {
    let metadata = json!({"resourceVersion": revision.to_string()});
    full_body(json!({"kind": "EventList", "apiVersion": "v1", "metadata": metadata, "items": items}).to_string())
}

impl Server {
    fn open_watch(&self, after: u64) -> Body {
        let (lines, mut unsent) = mpsc::unbounded_channel();
        let _ = self.watches.send(Watch { after, lines });
        let frames = stream::poll_fn(move |context| unsent.poll_recv(context).map(|it| it.map(Frame::data).map(Ok)));
        StreamBody::new(frames).boxed_unsync()
    }
}

impl Transport for Server {
    fn send(&self, _: Lane, request: Request<Body>) -> BoxFuture<'_, Result<Response<Body>, SendError>> {
        let (uri, health) = (request.uri().clone(), *self.health.lock());
        Box::pin(async move {
            let query = Query::parse(uri.query().unwrap_or_default());
            let body = match health {
                Health::Down => return Err(SendError::unsent("connection refused")),
                _ if uri.path() != "/api/v1/events" => list(100, &[]),
                _ if query.flag("watch").is_some() => {
                    self.open_watch(query.get("resourceVersion").unwrap().parse().unwrap())
                }
                Health::SlowToList => std::future::pending().await,
                Health::Well => list(LISTED_AT, &NAMES.map(|name| event(name, LISTED_AT))),
            };
            Ok(json_response(StatusCode::OK, body))
        })
    }
}

async fn start() -> (Arc<Server>, Arc<Feed>, mpsc::UnboundedReceiver<Watch>) {
    let (watches, opened) = mpsc::unbounded_channel();
    let server = Arc::new(Server { health: Health::Well.into(), watches });
    let config = Arc::new(Arc::new(Config::parse(b"{}").unwrap()).into());
    let (feeds, _) = Feeds::start(Upstream::new(server.clone()), config, Arc::new(Metrics::new()), &Tasks::default());
    let kind = Arc::new(ResourceType::built_in(TypeKey::new("", "v1", "events"), "Event", true));
    (server, feeds.feed(&kind, Demand::Watch { from: None }).await.unwrap(), opened)
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_stalls_within_a_revision_and_breaks_loses_none_of_its_deletions() {
    let ((_, feed, mut watches), expiry) = (start().await, LISTED_AT + 5);
    let stalling = watches.recv().await.unwrap();
    stalling.send("DELETED", &event(NAMES[0], expiry));
    sleep(SECOND).await;
    assert_eq!(feed.stats().position, expiry);
    drop(stalling);

    let next = watches.recv().await.unwrap();
    for name in NAMES.iter().filter(|_| expiry > next.after) {
        next.send("DELETED", &event(name, expiry));
    }
    sleep(SECOND).await;
    assert_eq!((feed.stats().objects, feed.stats().position), (0, expiry));

    next.send("ADDED", &event("later", expiry + 1));
    drop(next);
    assert_eq!(watches.recv().await.unwrap().after, expiry + 1);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_opens_only_to_expire_does_not_end_an_outage() {
    let (server, feed, mut watches) = start().await;
    *server.health.lock() = Health::Down;
    drop(watches.recv().await);
    sleep(60 * SECOND).await;
    assert!(feed.check_fresh().is_err());

    *server.health.lock() = Health::SlowToList;
    let expiring = watches.recv().await.unwrap();
    expiring.send("ERROR", &json!({"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}));
    sleep(SECOND).await;
    assert!(feed.check_fresh().is_err());
}
