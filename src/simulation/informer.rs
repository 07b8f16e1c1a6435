//! A model of client-go's reflector, which also checks all that it is sent.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use http::StatusCode;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    client::Client,
    cluster::Traits,
    interest::{Interest, Objects},
    network::{Network, Steering, millis, one_in},
    setting::STALENESS_BOUND,
};
use crate::api::{Body, read_body};

#[derive(Clone, Copy, Debug)]
pub enum Start {
    /// A first list from any state, and later ones from the last revision.
    List,
    /// Consistent pages of two, and later ones at exactly the last revision.
    PagedList,
    StreamingList,
}

/// What the informer's user would see.
#[derive(Debug, Default)]
pub struct Store {
    pub objects: Objects,
    pub watching: bool,
    /// Whether the last answer was 403. A reflector then keeps its old objects.
    pub refused: bool,
    pub events: usize,
}

pub struct Informer {
    pub id: usize,
    pub interest: Interest,
    pub start: Start,
    pub client: Client,
    pub network: Arc<Network>,
    pub store: Arc<Mutex<Store>>,
    pub random: fastrand::Rng,
    /// Above the seconds that a watch lasts. Short watches make a client hop between replicas.
    pub patience: u64,
    /// Where a watch resumes.
    pub revision: Option<u64>,
}

/// An object, a list or a Status.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    spec: Value,
    status: Value,
    items: Vec<Object>,
    code: u16,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    resource_version: String,
    r#continue: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

impl Object {
    fn traits(&self) -> Traits<'_> {
        let bound_in = self.spec["claimRef"]["namespace"].as_str().filter(|_| self.status["phase"] == "Bound");
        Traits {
            pool: self.metadata.labels.get("pool").map_or("", String::as_str),
            bound_in: bound_in.unwrap_or_default(),
        }
    }
}

impl Metadata {
    fn key(&self) -> String {
        if self.namespace.is_empty() { self.name.clone() } else { format!("{}/{}", self.namespace, self.name) }
    }

    fn revision(&self) -> u64 {
        self.resource_version.parse().expect("every object and list has a revision")
    }
}

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: Object,
}

/// The reflector has to back off and list again.
struct Failed(StatusCode);

impl Informer {
    pub async fn run(mut self) {
        sleep(millis(&mut self.random, 0..3000)).await;
        loop {
            let Err(Failed(code)) = self.list_and_watch().await;
            note!("informer {} backs off after {code}", self.id);
            let longest = if code == StatusCode::FORBIDDEN { 6000 } else { 1600 };
            sleep(millis(&mut self.random, 800..longest)).await;
        }
    }

    async fn list_and_watch(&mut self) -> Result<std::convert::Infallible, Failed> {
        match self.start {
            Start::StreamingList => while !self.watch(true).await? {},
            Start::List | Start::PagedList => match self.list().await {
                Err(Failed(StatusCode::GONE)) => {
                    self.revision = None;
                    self.list().await?;
                }
                outcome => outcome?,
            },
        }
        loop {
            if self.is_unlucky(6) {
                sleep(millis(&mut self.random, 0..15_000)).await;
            }
            self.watch(false).await?;
        }
    }

    fn is_unlucky(&mut self, once_in: u32) -> bool {
        one_in(&mut self.random, once_in) && !self.network.state().calm
    }

    fn steering(&self) -> Option<Steering> {
        self.network.state().steering
    }

    async fn get(&mut self, query: &str) -> Result<Body, Failed> {
        while self.steering().is_some_and(|steering| steering.replica.is_none()) {
            sleep(Duration::from_millis(100)).await;
        }
        let steered_to = self.steering().and_then(|steering| steering.replica);
        let (replica, response) = self.client.get(&format!("{}{query}", self.interest.target()), steered_to).await;
        let (code, source) = (response.status(), response.headers().get("x-tenantmux-source"));
        note!("informer {} asks replica {replica} for {query}: {code} from {source:?}", self.id);
        self.store.lock().refused = code == StatusCode::FORBIDDEN;
        self.expect(matches!(code.as_u16(), 200 | 403 | 410 | 503), || format!("got {code} for {query}"));
        if code.is_success() { Ok(response.into_body()) } else { Err(Failed(code)) }
    }

    fn expect(&self, holds: bool, otherwise: impl FnOnce() -> String) {
        if !holds {
            self.network.violated(format!("informer {} {}", self.id, otherwise()));
        }
    }

    /// Checks an object that has arrived, and returns its key.
    fn receive(&self, object: &Object) -> String {
        let Metadata { namespace, name, labels, .. } = &object.metadata;
        let since = Instant::now() - STALENESS_BOUND;
        let covered = self.interest.covers(&self.network.state().cluster, since, namespace, name, object.traits());
        self.expect(covered, || format!("was sent the foreign object {namespace}/{name}"));
        let selected = self.interest.colour.is_none_or(|colour| labels["colour"] == colour);
        self.expect(selected, || format!("was sent {namespace}/{name}, which its selector rules out"));
        object.metadata.key()
    }

    /// The oldest revision that a new state may have.
    fn oldest_acceptable(&self) -> u64 {
        match (self.revision, self.start) {
            (Some(revision), _) => revision,
            // An empty answer carries the last revision that the proxy has seen.
            (None, _) if self.interest.user.wants_empty => 0,
            (None, Start::List) => 0,
            (None, _) => self.network.state().cluster.revision,
        }
    }

    fn replace(&mut self, objects: Objects, revision: u64, oldest: u64) {
        note!("informer {} has {objects:?} at {revision}", self.id);
        self.expect(revision >= oldest, || format!("got a state at {revision}, which is older than {oldest}"));
        self.store.lock().objects = objects;
        self.revision = Some(revision);
    }

    async fn list(&mut self) -> Result<(), Failed> {
        let (oldest, mut objects, mut first_page) = (self.oldest_acceptable(), Objects::new(), None);
        let mut query = match (self.start, self.revision) {
            (Start::PagedList, None) => "limit=2".to_owned(),
            (Start::PagedList, Some(revision)) => format!("limit=2&resourceVersion={revision}"),
            (_, None) => "limit=500&resourceVersion=0".to_owned(),
            (_, Some(revision)) => format!("resourceVersion={revision}"),
        };
        loop {
            let page =
                read_body(self.get(&query).await?, 1 << 20).await.map_err(|_| Failed(StatusCode::BAD_GATEWAY))?;
            let Object { metadata, items, .. } = serde_json::from_slice(&page).expect("a list is JSON");
            let revision = *first_page.get_or_insert(metadata.revision());
            self.expect(revision == metadata.revision(), || "got pages of different revisions".into());
            for item in &items {
                let key = self.receive(item);
                self.expect(objects.keys().all(|earlier| *earlier < key), || format!("got {key} out of order"));
                objects.insert(key, item.metadata.revision());
            }
            if metadata.r#continue.is_empty() {
                self.replace(objects, revision, oldest);
                return Ok(());
            }
            query = format!("limit=2&continue={}", metadata.r#continue);
        }
    }

    /// Returns whether the informer has a whole state to resume from.
    async fn watch(&mut self, with_state: bool) -> Result<bool, Failed> {
        let revision = self.revision.map(|revision| format!("&resourceVersion={revision}")).unwrap_or_default();
        let state = if with_state { "&sendInitialEvents=true&resourceVersionMatch=NotOlderThan" } else { "" };
        let seconds = self.steering().map_or_else(|| self.random.u64(2..self.patience), |it| it.watch_seconds);
        let mut initial = with_state.then(|| (Objects::new(), self.oldest_acceptable()));
        let body =
            self.get(&format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}{revision}{state}")).await?;
        let (opened, events) = (Instant::now(), self.store.lock().events);
        let outcome = self.follow(body, &mut initial).await;
        self.store.lock().watching = false;
        outcome?;
        if opened.elapsed() < Duration::from_secs(1) && self.store.lock().events == events {
            return Err(Failed(StatusCode::NO_CONTENT));
        }
        Ok(initial.is_none())
    }

    async fn follow(&mut self, mut body: Body, initial: &mut Option<(Objects, u64)>) -> Result<(), Failed> {
        let cut_at = Instant::now() + millis(&mut self.random, 0..8000);
        let once_in = if self.network.state().favours_transitions { 8 } else { 2 };
        let mut cut_at = if self.is_unlucky(once_in) { cut_at } else { cut_at + Duration::from_secs(3600) };
        let mut buffer = Vec::new();
        loop {
            self.store.lock().watching = initial.is_none();
            let frame = match timeout_at(cut_at, body.frame()).await {
                Ok(Some(Ok(frame))) if cut_at > Instant::now() => frame,
                Ok(None | Some(Err(_))) => return Ok(()),
                _ => {
                    note!("informer {} loses its connection", self.id);
                    self.client.connection = None;
                    return Ok(());
                }
            };
            let data = frame.into_data().unwrap_or_default();
            let mut arrived = data.len();
            // A transition is several lines in one chunk.
            if self.is_unlucky(if memchr::memchr_iter(b'\n', &data).count() > 1 { 4 } else { 12 }) {
                // The proxy takes all of this chunk for delivered.
                (arrived, cut_at) = (self.random.usize(..=arrived), Instant::now());
                // Only a lost connection loses data, even if the watch had nothing more to send.
                self.client.connection = None;
            }
            buffer.extend_from_slice(&data[..arrived]);
            while let Some(end) = memchr::memchr(b'\n', &buffer) {
                let event = serde_json::from_slice(&buffer[..end]).expect("an event is JSON");
                buffer.drain(..=end);
                self.apply(&event, initial)?;
            }
            if self.is_unlucky(8) {
                // Events queue up meanwhile.
                sleep(millis(&mut self.random, 0..4000)).await;
            }
        }
    }

    fn apply(&mut self, event: &Event, initial: &mut Option<(Objects, u64)>) -> Result<(), Failed> {
        let (change, Object { metadata, code, .. }) = (event.r#type.as_str(), &event.object);
        if change == "ERROR" {
            self.expect(*code == 410, || format!("got an ERROR event with the code {code}"));
            return Err(Failed(StatusCode::GONE));
        }
        let revision = metadata.revision();
        note!("informer {} gets {change} {}/{} at {revision}", self.id, metadata.namespace, metadata.name);
        self.store.lock().events += 1;
        if let Some((objects, oldest)) =
            initial.take_if(|_| metadata.annotations.contains_key("k8s.io/initial-events-end"))
        {
            self.replace(objects, revision, oldest);
        } else if let Some((objects, _)) = initial {
            self.expect(change == "ADDED", || format!("got {change} among its initial events"));
            objects.insert(self.receive(&event.object), revision);
        } else {
            // Like the real one, it takes the revision of a made-up event for its position.
            let last = self.revision.replace(revision).unwrap_or_default();
            let key = metadata.key();
            let held = self.store.lock().objects.get(&key).copied();
            let is_access_lost = metadata.annotations.contains_key("tenantmux/access-lost");
            let is_in_order = match change {
                "BOOKMARK" => revision >= last,
                "DELETED" if is_access_lost => held == Some(revision),
                "ADDED" if self.interest.namespace.is_none() && held.is_none() => true,
                _ => revision > last,
            };
            self.expect(is_in_order, || format!("got {change} {key} at {revision} after {last}, and holds {held:?}"));
            if change != "BOOKMARK" && !is_access_lost {
                self.receive(&event.object);
            }
            let objects = &mut self.store.lock().objects;
            match change {
                "BOOKMARK" => None,
                "DELETED" => objects.remove(&key),
                _ => objects.insert(key, revision),
            };
        }
        Ok(())
    }
}
