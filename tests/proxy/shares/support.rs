//! Reading what a change of share does to a watch.

use anyhow::{Result, ensure};
use serde_json::Value;
use testbed::{Client, Event, Grant, Next, Proxy, Watch};
use tokio::sync::watch::Sender;

use crate::scene::{CONFIG_MAPS, Flow, Interceptor, Scene, Widgets, list_and_watch, resume, revision};

pub const ACCESS_LOST: &str = "tenantmux/access-lost";
pub const RELIST: &str = "defaults: {shareChanges: relist}\n";
pub const SHORT_WINDOW: &str = "authorization: {stalenessBound: 6s}\n";
/// No machine is slow enough for this window to close during a test.
pub const LONG_WINDOW: &str = "authorization: {stalenessBound: 2m}\n";

/// Such as `ADDED web`. A deletion that the proxy made up reads `LOST web`.
pub fn describe(kind: &str, object: &Value) -> String {
    let metadata = &object["metadata"];
    match (kind, metadata["name"].as_str(), metadata["annotations"][ACCESS_LOST] == "true") {
        ("DELETED", Some(name), true) => format!("LOST {name}"),
        (_, Some(name), false) => format!("{kind} {name}"),
        _ => format!("{kind} {object}"),
    }
}

/// The watch's next changes must be these, as [`describe`] words them.
pub async fn expect_changes(watch: &mut Watch, expected: &[&str]) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    for wanted in expected {
        let event = watch.change().await?;
        let got = describe(&event.kind, &event.object);
        ensure!(got == *wanted, "got {got} as change {} of {expected:?}", events.len() + 1);
        events.push(event);
    }
    Ok(events)
}

/// The same in any order, with the events in the order of `expected`.
pub async fn expect_unordered(watch: &mut Watch, expected: &[&str]) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    for _ in expected {
        events.push(watch.change().await?);
    }
    let words = |event: &Event| describe(&event.kind, &event.object);
    events.sort_by_key(|event| expected.iter().position(|wanted| *wanted == words(event)));
    let got: Vec<_> = events.iter().map(words).collect();
    ensure!(got == expected, "got {got:?} in place of {expected:?}");
    Ok(events)
}

/// The very next event must be a bookmark. Returns its revision.
pub async fn expect_bookmark(watch: &mut Watch) -> Result<u64> {
    let event = watch.event().await?;
    ensure!(event.kind == "BOOKMARK", "expected a bookmark, got {event:?}");
    revision(&event.object)
}

/// Whatever comes first, the watch must end with a 410.
pub async fn expect_expiry_in_the_end(watch: Watch) -> Result<()> {
    let (events, ending) = watch.finish().await?;
    ensure!(events.last().and_then(Event::error_code) == Some(410) && ending == Next::Eof, "{events:?} {ending:?}");
    Ok(())
}

/// A proxy whose feed of Widgets a test can hold back, so that a change of share has to wait for it.
pub struct Lagging {
    pub scene: Scene,
    pub widgets: Widgets,
    pub proxy: Proxy,
    pub alice: Client,
    /// Of ConfigMaps, which do not lag. It shows when the proxy has learned of a change.
    witness: Watch,
    flow: Sender<Flow>,
    _upstream: Interceptor,
}

impl Lagging {
    pub async fn start(config: &str) -> Result<Self> {
        let scene = Scene::new().await?;
        let widgets = scene.widgets().await?;
        let (upstream, flow) = Interceptor::gating(scene.cluster, &widgets.all()).await?;
        let proxy = upstream.proxy().config(config).start(scene.cluster).await?;
        let alice = proxy.client(&scene.alice.token);
        let (_, witness) = list_and_watch(&alice, CONFIG_MAPS).await?;
        Ok(Self { scene, widgets, proxy, alice, witness, flow, _upstream: upstream })
    }

    /// Loads the feed with what exists now, and lets it see nothing more.
    pub async fn hold(&self) -> Result<()> {
        let admin = self.proxy.client(self.scene.cluster.admin_token());
        admin.get(&format!("{}?resourceVersion=0", self.widgets.all())).json().await?;
        self.flow.send_replace(Flow::Held);
        Ok(())
    }

    pub fn release(&self) {
        self.flow.send_replace(Flow::Open);
    }

    /// Alice's watch from a consistent list, and that list's revision, which is ahead of the held feed.
    pub async fn watch_ahead(&self) -> Result<(Watch, u64)> {
        self.scene.tick().await?;
        let start = revision(&self.alice.get(&self.widgets.all()).json().await?)?;
        Ok((resume(&self.alice, &self.widgets.all(), start).await?, start))
    }

    /// Lets Alice read `b`, and returns once the proxy knows.
    pub async fn grant(&mut self) -> Result<Grant> {
        let widgets = format!("widgets.{}", self.widgets.group);
        let grant = self.scene.let_alice_read(&self.scene.b, &["configmaps", &widgets]).await?;
        expect_changes(&mut self.witness, &["ADDED of-b"]).await?;
        Ok(grant)
    }

    pub async fn revoke(&mut self, grant: &Grant) -> Result<()> {
        self.scene.cluster.revoke(grant).await?;
        expect_changes(&mut self.witness, &["LOST of-b"]).await.map(drop)
    }
}
