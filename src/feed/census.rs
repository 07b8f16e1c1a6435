//! Counting a type's objects on the API server, from their metadata.
//!
//! If a namespace has no object that is newer than a feed's position, and as many as the feed, it has the same ones.

use std::{collections::HashMap, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tokio::sync::Semaphore;

use super::kind::ResourceType;
use crate::{
    api::read_body,
    rate::RateLimit,
    upstream::{Lane, SendError, Upstream, UpstreamError, within},
};

pub const METADATA: &str = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
const MAGIC: &[u8] = b"k8s\0";
const CONCURRENT_LISTS: usize = 16;
/// By then, the barrier would have been quicker.
const TIMEOUT: Duration = Duration::from_secs(2);

/// What all feeds together may spend on censuses.
pub(super) struct Allowance {
    /// In microseconds of the API server's CPU.
    pub cpu: RateLimit,
    /// In KiB of the answers that are being read.
    pub memory: Semaphore,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { cpu: RateLimit::per_second(600_000), memory: Semaphore::new(128 * 1024) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tally {
    pub objects: usize,
    pub newest: u64,
}

/// The namespaces that were asked for, at one revision. Empty ones are left out.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Census {
    pub revision: u64,
    pub namespaces: HashMap<Box<str>, Tally>,
}

pub(super) struct Counter<'a> {
    pub upstream: &'a Upstream,
    pub kind: &'a ResourceType,
    /// For each answer.
    pub max_bytes: usize,
}

impl Counter<'_> {
    /// Counts at a revision that is read after this call began. The empty namespace stands for all.
    pub async fn count(&self, namespaces: Vec<Box<str>>) -> Result<Census, UpstreamError> {
        let lists = stream::iter(namespaces).map(|namespace| self.count_one(self.kind.key.path(&namespace)));
        let parts: Vec<_> = within(TIMEOUT, lists.buffer_unordered(CONCURRENT_LISTS).try_collect()).await?;
        // A watch from the lowest misses nothing. A later part can hide only an object that went during this very call.
        let revision = parts.iter().map(|part| part.revision).min().unwrap_or_default();
        Ok(Census { revision, namespaces: parts.into_iter().flat_map(|part| part.namespaces).collect() })
    }

    async fn count_one(&self, target: String) -> Result<Census, UpstreamError> {
        let response = self.upstream.open(None, Lane::Call, &target, METADATA).await?;
        let reply = read_body(response.into_body(), self.max_bytes).await.map_err(SendError::unanswered)?;
        Census::parse(&reply)
            .ok_or_else(|| UpstreamError::unreadable("the API server's list of metadata is unreadable"))
    }
}

impl Census {
    fn parse(reply: &[u8]) -> Option<Self> {
        let envelope = Envelope::decode(reply.strip_prefix(MAGIC)?).ok()?;
        let List { metadata, items } = envelope.list.filter(|_| envelope.kind.is_some_and(|it| it.is_metadata()))?;
        let metadata = metadata.filter(|metadata| metadata.next.is_empty())?;
        let mut census = Self { revision: metadata.revision.parse().ok()?, ..Self::default() };
        for item in items {
            let ObjectMeta { namespace, revision } = item.metadata?;
            let tally = census.namespaces.entry(namespace.into()).or_default();
            *tally = Tally { objects: tally.objects + 1, newest: tally.newest.max(revision.parse().ok()?) };
        }
        Some(census)
    }
}

#[derive(Message)]
struct Envelope {
    #[prost(message, tag = "1")]
    kind: Option<TypeMeta>,
    #[prost(message, tag = "2")]
    list: Option<List>,
}

#[derive(Message)]
struct TypeMeta {
    #[prost(string, tag = "2")]
    kind: String,
}

impl TypeMeta {
    fn is_metadata(&self) -> bool {
        self.kind == "PartialObjectMetadataList"
    }
}

#[derive(Message)]
struct List {
    #[prost(message, tag = "1")]
    metadata: Option<ListMeta>,
    #[prost(message, repeated, tag = "2")]
    items: Vec<Item>,
}

#[derive(Message)]
struct ListMeta {
    #[prost(string, tag = "2")]
    revision: String,
    #[prost(string, tag = "3")]
    next: String,
}

#[derive(Message)]
struct Item {
    #[prost(message, tag = "1")]
    metadata: Option<ObjectMeta>,
}

#[derive(Message)]
struct ObjectMeta {
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(string, tag = "6")]
    revision: String,
}

/// What a server would answer, given each object's namespace and revision.
#[cfg(test)]
pub fn metadata_list(revision: u64, objects: impl IntoIterator<Item = (String, u64)>) -> Vec<u8> {
    let item = |(namespace, revision): (String, u64)| Item {
        metadata: Some(ObjectMeta { namespace, revision: revision.to_string() }),
    };
    let metadata = Some(ListMeta { revision: revision.to_string(), next: String::new() });
    let list = Some(List { metadata, items: objects.into_iter().map(item).collect() });
    let kind = Some(TypeMeta { kind: "PartialObjectMetadataList".to_owned() });
    [MAGIC, &Envelope { kind, list }.encode_to_vec()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_list_passes_for_the_whole() {
        let reply = metadata_list(9, [("a", 7), ("b", 3), ("a", 5)].map(|(namespace, at)| (namespace.to_owned(), at)));
        let namespaces = [("a".into(), Tally { objects: 2, newest: 7 }), ("b".into(), Tally { objects: 1, newest: 3 })];
        assert_eq!(Census::parse(&reply), Some(Census { revision: 9, namespaces: namespaces.into() }));
        for length in 0..reply.len() {
            assert_eq!(Census::parse(&reply[..length]), None, "{length} bytes");
        }
    }
}
