//! The truth that watches are checked against: every write, by the resourceVersion that the API server gave it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use testbed::{Client, Request};

use crate::lab::Lab;
use crate::objects::{CONFIG_MAPS, Kind, change, object_name, resource_version};
use crate::pacing::{millis_between, open_loop};

/// The objects of one type in one namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Topic {
    pub namespace: String,
    pub kind: Kind,
}

impl Topic {
    pub fn new(namespace: &str, kind: Kind) -> Self {
        Self { namespace: namespace.to_owned(), kind }
    }
}

/// An event as a watch received it.
#[derive(Clone, Copy)]
pub struct Delivery {
    pub version: u64,
    pub at: Instant,
}

/// When each write was due, by its resourceVersion.
type Writes = BTreeMap<u64, Instant>;

pub struct Ledger {
    /// The revision before the first write.
    pub start: u64,
    writer: Client,
    topics: RefCell<HashMap<Topic, Writes>>,
}

impl Ledger {
    pub async fn open(lab: &Lab<'_>) -> Result<Self> {
        Ok(Self { start: lab.revision().await?, writer: lab.admin.clone(), topics: RefCell::default() })
    }

    /// Makes `count` changes at `rate` a second, in turn to the first `objects` ConfigMaps of `namespace`.
    pub async fn change_config_maps(&self, namespace: &str, objects: usize, rate: u32, count: usize) -> Result<()> {
        let topic = Topic::new(namespace, CONFIG_MAPS);
        let write = async |index, due| {
            let path = format!("{}/{}", CONFIG_MAPS.path(namespace), object_name(index % objects));
            self.write(&topic, self.writer.patch(&path, &change()), due).await
        };
        open_loop(rate, count, write).await.map(drop)
    }

    /// Creates one small object in each topic, `rate` a second.
    pub async fn probe(&self, topics: &[Topic], rate: u32) -> Result<()> {
        let write = async |index: usize, due| {
            let topic = &topics[index];
            self.write(topic, self.writer.post(&topic.kind.path(&topic.namespace), &topic.kind.minimal()?), due).await
        };
        open_loop(rate, topics.len(), write).await.map(drop)
    }

    async fn write(&self, topic: &Topic, request: Request, due: Instant) -> Result<()> {
        let version = resource_version(&request.send().await?.ok()?.body)?;
        self.topics.borrow_mut().entry(topic.clone()).or_default().insert(version, due);
        Ok(())
    }

    pub fn last_version(&self, topic: &Topic) -> Option<u64> {
        self.topics.borrow().get(topic)?.keys().next_back().copied()
    }

    /// Fails unless `changes` are exactly the topic's writes, in order. Returns the milliseconds that each took.
    pub fn audit(&self, topic: &Topic, changes: &[Delivery]) -> Result<Vec<f64>> {
        audit(self.topics.borrow().get(topic).unwrap_or(&Writes::new()), changes)
    }
}

fn audit(writes: &Writes, changes: &[Delivery]) -> Result<Vec<f64>> {
    let mut seen = HashSet::new();
    let mut previous = 0;
    let mut latencies = Vec::with_capacity(changes.len());
    for &Delivery { version, at } in changes {
        let Some(&due) = writes.get(&version) else { bail!("event {version} is foreign") };
        ensure!(seen.insert(version), "event {version} was repeated");
        ensure!(version > previous, "event {version} came out of order, after {previous}");
        previous = version;
        latencies.push(millis_between(due, at));
    }
    if let Some(version) = writes.keys().find(|version| !seen.contains(version)) {
        bail!("event {version} was lost ({} of {} came)", seen.len(), writes.len());
    }
    Ok(latencies)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_audit_names_each_kind_of_fault() {
        let at = Instant::now();
        let writes = Writes::from([(3, at), (5, at), (8, at)]);
        let verdict = |versions: &[u64]| {
            let changes: Vec<_> = versions.iter().map(|&version| Delivery { version, at }).collect();
            audit(&writes, &changes).map_or_else(|error| error.to_string(), |times| format!("{} fine", times.len()))
        };
        assert_eq!(verdict(&[3, 5, 8]), "3 fine");
        assert_eq!(verdict(&[3, 8]), "event 5 was lost (2 of 3 came)");
        assert_eq!(verdict(&[3, 5]), "event 8 was lost (2 of 3 came)");
        assert_eq!(verdict(&[3, 5, 5, 8]), "event 5 was repeated");
        assert_eq!(verdict(&[3, 8, 5]), "event 5 came out of order, after 8");
        assert_eq!(verdict(&[3, 4, 5, 8]), "event 4 is foreign");
    }
}
