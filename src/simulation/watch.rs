//! The model API server's watches. Like the real ones, they are authorized only when they open.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use http::StatusCode;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    cluster::{Cluster, Kind, Write},
    network::{Break, Network, millis, one_in, pending},
    read::{Read, status},
};
use crate::api::Body;

struct Watch {
    network: Arc<Network>,
    replica: usize,
    read: Read,
    random: fastrand::Rng,
    position: u64,
    deadline: Instant,
    /// The server sends one bookmark, about 2 s before the deadline.
    bookmark_at: Option<Instant>,
    earlier_breaks: usize,
    outbox: VecDeque<anyhow::Result<Bytes>>,
    ended: bool,
}

pub fn open(network: Arc<Network>, replica: usize, read: Read, mut random: fastrand::Rng) -> Body {
    let length = Duration::from_secs(read.parameter("timeoutSeconds").parse().unwrap());
    let deadline = Instant::now() + length;
    let bookmark_at = (length.as_secs() > 2).then(|| deadline - millis(&mut random, 1000..2000));
    let (shared, kind) = (network.clone(), read.kind);
    let mut state = shared.state();
    let link = &mut state.links[replica];
    link.own_watches[kind as usize] += usize::from(read.user.is_none());
    let (own_watches, earlier_breaks) = (link.own_watches[kind as usize], link.breaks[kind as usize].len());
    let (position, outbox) = (read.parameter("resourceVersion").parse().unwrap_or(0), VecDeque::new());
    let mut watch =
        Watch { network, replica, read, random, position, deadline, bookmark_at, earlier_breaks, outbox, ended: false };
    if position == 0 || watch.read.parameter("sendInitialEvents") == "true" {
        watch.send_state(&mut state.cluster);
    } else if position < state.cluster.compacted {
        watch.break_off(Break::Expire);
    }
    let is_one_too_many = own_watches > 1 && !(state.may_relay && Kind::DATA.contains(&kind));
    drop(state);
    if is_one_too_many {
        shared.violated(format!("replica {replica} has {own_watches} upstream watches of {kind:?}"));
    }
    let frames = stream::unfold(watch, |mut watch| async { Some((watch.next().await?.map(Frame::data), watch)) });
    StreamBody::new(frames).boxed_unsync()
}

impl Watch {
    async fn next(&mut self) -> Option<anyhow::Result<Bytes>> {
        let (network, kind) = (self.network.clone(), self.read.kind as usize);
        loop {
            if let Some(chunk) = self.outbox.pop_front() {
                sleep(millis(&mut self.random, 1..20)).await;
                return Some(chunk);
            }
            if self.ended {
                return None;
            }
            let news = network.news[kind].notified();
            if let Some(until) = self.fill_outbox(&network) {
                let _ = timeout_at(until, news).await;
            }
        }
    }

    /// Returns how long to wait if there is nothing to do.
    fn fill_outbox(&mut self, network: &Network) -> Option<Instant> {
        let (state, kind, now) = (network.state(), self.read.kind, Instant::now());
        let link = &state.links[self.replica];
        if let Some(how) = link.breaks[kind as usize].get(self.earlier_breaks) {
            self.break_off(*how);
            return None;
        }
        if let Some(until) = pending(link.stalled_until[kind as usize]) {
            return Some(until);
        }
        let unsent = state.cluster.writes_after(kind, self.position).first();
        if let Some(write) = unsent.filter(|write| write.at < self.deadline) {
            self.send_write(write);
        } else if self.bookmark_at.take_if(|at| *at <= now).is_some() {
            let reached = unsent.map_or(state.cluster.cached(kind), |write| write.revision - 1);
            if reached > self.position {
                self.position = reached;
                self.send("BOOKMARK", format!(r#""metadata":{{"resourceVersion":"{reached}"}}"#));
            }
        } else if now < self.deadline {
            return Some(self.bookmark_at.unwrap_or(self.deadline));
        } else {
            self.ended = true;
        }
        None
    }

    fn send_state(&mut self, cluster: &mut Cluster) {
        let revision = cluster.read_consistently(self.read.kind);
        for version in cluster.at(self.read.kind, revision, |version| self.read.selects(version)).values() {
            self.send("ADDED", version.members(version.revision));
        }
        let end = r#""annotations":{"k8s.io/initial-events-end":"true"}"#;
        self.send("BOOKMARK", format!(r#""metadata":{{"resourceVersion":"{revision}",{end}}}"#));
        self.position = revision;
    }

    fn send_write(&mut self, write: &Write) {
        self.position = write.revision;
        let [before, after] = [&write.before, &write.after].map(|it| it.as_ref().filter(|it| self.read.selects(it)));
        match (before, after) {
            (None, None) => {}
            (None, Some(new)) => self.send("ADDED", new.members(write.revision)),
            (Some(_), Some(new)) => self.send("MODIFIED", new.members(write.revision)),
            (Some(old), None) => self.send("DELETED", old.members(write.revision)),
        }
    }

    fn send(&mut self, change: &str, members: String) {
        let object =
            if self.read.as_table { self.read.table("", [members].into_iter()) } else { self.read.typed(&members) };
        let mut line = Bytes::from(format!("{{\"type\":\"{change}\",\"object\":{object}}}\n"));
        if one_in(&mut self.random, 4) {
            self.outbox.push_back(Ok(line.split_to(self.random.usize(1..line.len()))));
        }
        self.outbox.push_back(Ok(line));
    }

    fn break_off(&mut self, how: Break) {
        self.ended = true;
        self.outbox.push_back(Ok(match how {
            Break::Expire => {
                format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", status(StatusCode::GONE, "Expired")).into()
            }
            Break::Reset | Break::Truncate => r#"{"type":"DELETED","object":{"metadata":{"name":"x""#.into(),
        }));
        if matches!(how, Break::Reset) {
            self.outbox.push_back(Err(anyhow::anyhow!("connection reset")));
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let own = usize::from(self.read.user.is_none());
        self.network.state().links[self.replica].own_watches[self.read.kind as usize] -= own;
    }
}
