//! Revisions that an answer may carry.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    api::{ListFreshness, Status},
    feed::Listing,
    read::granted::{Read, Setback},
};

/// Even an idle cluster's revision moves every 10 s.
const REVISION_WAIT: Duration = Duration::from_secs(15);
const REVISION_POLL: Duration = Duration::from_millis(200);

async fn current_revision(read: &Read<'_>) -> Result<u64, Status> {
    let Read { kind, feeds, access, .. } = read;
    if kind.has_own_revisions() { Ok(feeds.probe(kind).await?) } else { access.current_revision().await }
}

/// A recent revision that a watch could resume from, as can any later one.
///
/// Just after a change of scope even the current revision can be refused. A list that carried it would send
/// its client round in circles, so this waits for the cluster to move on. Another etcd may stand still for minutes, so
/// there the list's voucher has to do.
pub(in crate::read) async fn resumable_revision(read: &Read<'_>) -> Result<u64, Status> {
    if read.kind.has_own_revisions() {
        return current_revision(read).await;
    }
    let (mut known, began, mut pause) = (read.access.revision(), Instant::now(), Duration::ZERO);
    while read.kind.uncacheable.is_none() && read.grant.resumable_from(known) > known && began.elapsed() < REVISION_WAIT
    {
        tokio::time::sleep(pause).await;
        (known, pause) = (current_revision(read).await?, REVISION_POLL);
    }
    Ok(known)
}

/// The answer for a tenant that may read nothing of a type and asked for emptiness. It takes no feed.
pub(super) async fn empty_state(read: &Read<'_>) -> Result<Listing, Setback> {
    let mut revision = resumable_revision(read).await?;
    if let ListFreshness::AtLeast(wanted) | ListFreshness::Exactly { revision: wanted, .. } = read.options.freshness
        && wanted > revision
    {
        revision = current_revision(read).await?;
        if wanted > revision {
            return Err(Setback::FutureRevision(Status::future_revision(wanted, revision)));
        }
    }
    if let ListFreshness::Exactly { revision: wanted, implied: false } = read.options.freshness {
        revision = wanted;
    }
    Ok(Listing { revision, ..Listing::default() })
}
