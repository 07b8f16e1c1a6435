//! One tenant's concurrent calls of every kind, and the check that each write took effect exactly once.

use std::cell::{Cell, RefCell};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use http::Method;
use serde_json::json;
use testbed::{Client, ControlPlane, Proxy, Reply, Request, Rule, Watch};

use super::support::{persist, retry_delay};
use crate::scene::{CONFIG_MAPS, elements, names};
use crate::tenants::support::{Team, follow, text};

/// The proxy keeps a body of up to 1 MiB, in order to send it again.
pub const KEPT: usize = 200 << 10;
pub const TOO_LARGE_TO_KEEP: usize = 1100 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    /// With a body of at least this many bytes.
    Create(usize),
    Patch,
    Get,
    MergedList,
    Login,
}

const CALLERS: [Call; 8] = [
    Call::Create(0),
    Call::Create(KEPT),
    Call::Create(TOO_LARGE_TO_KEEP),
    Call::Patch,
    Call::Get,
    Call::Get,
    Call::MergedList,
    Call::Login,
];

/// Which calls may be told to come back later.
#[derive(Clone, Copy, PartialEq)]
pub enum MayWait {
    LargeBodies,
    /// A server that is stopping says so to its own clients too.
    All,
}

pub struct Traffic<'a> {
    cluster: &'a ControlPlane,
    pub team: Team,
    pub client: Client,
    watch: Watch,
    calls: Cell<usize>,
    /// The serial numbers of the writes that succeeded.
    created: RefCell<Vec<usize>>,
    patched: RefCell<Vec<usize>>,
    put_off: Cell<usize>,
}

impl<'a> Traffic<'a> {
    pub async fn onboard(cluster: &ControlPlane) -> Result<Team> {
        let team = Team::onboard(cluster).await?;
        cluster.grant(&team.account, Some(&team.namespace), &[Rule::new(&["patch"], &["secrets"])]).await?;
        cluster.create(&team.secrets(), &json!({"metadata": {"name": "tally", "finalizers": [mark(0)]}})).await?;
        Ok(team)
    }

    /// Opens a merged watch. `team` is from [`Self::onboard`].
    pub async fn new(cluster: &'a ControlPlane, team: Team, proxy: &Proxy) -> Result<Self> {
        let client = team.client(proxy);
        let watch = follow(&client, CONFIG_MAPS).await?;
        let (calls, created, patched, put_off) = (Cell::new(0), RefCell::default(), vec![0].into(), Cell::new(0));
        Ok(Self { cluster, team, client, watch, calls, created, patched, put_off })
    }

    /// Keeps calling until `work` is done. No call may fail.
    pub async fn during(&self, may_wait: MayWait, work: impl Future<Output = Result<()>>) -> Result<()> {
        let done = Cell::new(false);
        let callers = CALLERS.map(async |call| {
            while !done.get() {
                self.call(call, may_wait).await.map_err(|error| error.context(format!("{call:?}")))?;
            }
            Ok(())
        });
        let work = async { work.await.map(|()| done.set(true)) };
        tokio::try_join!(try_join_all(callers), work).map(drop)
    }

    async fn call(&self, call: Call, may_wait: MayWait) -> Result<()> {
        let Self { cluster, team, client, .. } = self;
        let serial = self.calls.get() + 1;
        self.calls.set(serial);
        let client = match call {
            Call::Login => client.with_token(&cluster.token(&team.namespace, &team.account.name).await?),
            _ => client.clone(),
        };
        let request = || self.request(&client, call, serial);
        let reply = if may_wait == MayWait::All { persist(request).await? } else { request().send().await? };
        if call == Call::Create(TOO_LARGE_TO_KEEP) && is_put_off(&reply) {
            // It is not repeated, so that the final count shows that it had no effect.
            self.put_off.set(self.put_off.get() + 1);
            return Ok(());
        }
        let reply = reply.ok()?;
        match call {
            Call::Create(_) => self.created.borrow_mut().push(serial),
            Call::Patch => self.patched.borrow_mut().push(serial),
            Call::MergedList => ensure!(names(&reply.json()?) == ["first"], "{reply}"),
            Call::Get | Call::Login => {}
        }
        Ok(())
    }

    /// A write that is applied twice leaves two objects, or two entries in the tally.
    fn request(&self, client: &Client, call: Call, serial: usize) -> Request {
        let own = self.team.config_maps();
        match call {
            Call::Create(padding) => {
                let object = json!({"metadata": {"generateName": format!("write-{serial}-")}});
                client.request(Method::POST, &own).body("application/json", " ".repeat(padding) + &object.to_string())
            }
            Call::Patch => {
                let patch = json!([{"op": "add", "path": "/metadata/finalizers/-", "value": mark(serial)}]);
                client.request(Method::PATCH, &self.tally()).body("application/json-patch+json", patch.to_string())
            }
            Call::Get | Call::Login => client.get(&format!("{own}/first")),
            Call::MergedList => client.get(&format!("{CONFIG_MAPS}?limit=1")),
        }
    }

    fn tally(&self) -> String {
        format!("{}/tally", self.team.secrets())
    }

    /// The server holds each write that succeeded once, and no other. The watch has seen them all, and still works.
    pub async fn check(mut self) -> Result<()> {
        let (admin, mut created) = (self.cluster.admin(), self.created.take());
        let mut stored = names(&admin.get(&self.team.config_maps()).json().await?);
        stored.retain(|name| name != "first");
        let mut serials: Vec<usize> = stored.iter().filter_map(|name| name.split('-').nth(1)?.parse().ok()).collect();
        serials.sort_unstable();
        created.sort_unstable();
        ensure!(!created.is_empty() && serials == created, "created {created:?}, but the server holds {serials:?}");

        let tally = admin.get(&self.tally()).json().await?;
        let marks: Vec<_> = elements(&tally["metadata"]["finalizers"]).iter().map(text).collect();
        let patched: Vec<_> = self.patched.take().into_iter().map(mark).collect();
        ensure!(patched.len() > 1 && marks == patched, "patched {patched:?}, but the server holds {marks:?}");

        let mut seen = Vec::new();
        for _ in &stored {
            let event = self.watch.change().await?;
            ensure!(event.kind == "ADDED", "the watch got {event:?}");
            seen.push(event.name().to_owned());
        }
        seen.sort();
        ensure!(seen == stored, "the watch saw {seen:?} of {stored:?}");
        eprintln!("{} calls, of which {} had a large body and were put off", self.calls.get(), self.put_off.get());
        self.team.expect_delivery(self.cluster, &mut self.watch).await
    }
}

pub fn is_put_off(reply: &Reply) -> bool {
    matches!(reply.status, 429 | 503) && retry_delay(reply).is_some()
}

fn mark(serial: usize) -> String {
    format!("example.com/patch-{serial}")
}
