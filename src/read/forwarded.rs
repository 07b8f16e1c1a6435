//! What a read that the API server is to answer needs of the proxy, so that its client's next resume is judged rightly.

use super::{
    granted::{Read, Setback, resumes_from},
    source,
};
use crate::{api::ListFreshness, call::Holdings};

/// Sees to it that a watch can follow from the list's revision.
pub(super) async fn prepare_list(read: &Read<'_>, holdings: &mut Holdings) {
    let Read { feeds, kind, grant, options, .. } = read;
    feeds.expect_watch(kind).await;
    let Some(recent) = hand_out_state(read).await else { return };
    // The server's cache of a quiet type can stand at a revision that is refused, and would give it to every relist.
    holdings.needs_current_state = matches!(
        options.freshness,
        ListFreshness::AtLeast(wanted) if wanted <= recent && grant.resumable_from(wanted) > wanted
    );
    if holdings.needs_current_state || options.freshness == ListFreshness::Consistent {
        // In another etcd the list may have any revision.
        let lowest = if feeds.could_not_locate(kind) { 0 } else { recent };
        grant.hand_out_list(lowest..=u64::MAX, read.client());
    }
}

/// Ties a cluster-wide watch to its view, which keeps what the ledger knows of that for as long as it is open.
pub(super) async fn prepare_watch(read: Read<'_>, holdings: &mut Holdings) -> Result<(), Setback> {
    if !read.request.namespace.is_empty() {
        return Ok(());
    }
    let (revision, client) = (resumes_from(&read.kind, read.options), read.client());
    if revision.is_none() {
        hand_out_state(&read).await;
    }
    if !read.grant.is_current() || revision.is_some_and(|revision| !read.grant.accepts_any_resume_from(revision)) {
        return Err(Setback::Replan { proven: None });
    }
    holdings.leases.push(read.grant.into_lease(revision, client, &holdings.control));
    Ok(())
}

/// Notes a cluster-wide state that is about to be read, and returns the lowest revision that a current one can have.
async fn hand_out_state(read: &Read<'_>) -> Option<u64> {
    if !read.request.namespace.is_empty() || read.kind.uncacheable.is_some() {
        return None;
    }
    let recent = source::resumable_revision(read).await.ok()?;
    read.grant.hand_out_list(recent..=recent, None);
    Some(recent)
}
