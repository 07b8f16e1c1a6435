//! Listing all of a feed's objects.

use std::time::Duration;

use tokio::time::Instant;

use super::Failure;
use crate::{
    api::escape,
    feed::{
        Feed, NoFeed,
        store::Objects,
        wire::{self, PAGE_SIZE, TABLE_OR_JSON},
    },
    upstream::within,
};

/// The server's own limit for a request.
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

/// Builds the new objects aside, so that readers only ever see a whole set.
pub(super) async fn replace_objects(feed: &Feed, at: Option<u64>) -> Result<(), Failure> {
    let Feed { kind, context, observer, .. } = feed;
    let began = Instant::now();
    let present = if at.is_some() { feed.probe().await? } else { 0 };
    let (old, own_bytes) = (feed.objects(), feed.stats().bytes);
    let (mut objects, mut bytes) = (Objects::new(), 0);
    let exact = |revision: u64| format!("&resourceVersionMatch=Exact&resourceVersion={}", revision.min(present));
    let mut start = at.map(exact).unwrap_or_default();
    loop {
        let target = format!("{}?includeObject=Object&limit={PAGE_SIZE}{start}", kind.key.path(""));
        let fetch = wire::fetch_page(&context.upstream, feed.lane(), kind, &target, TABLE_OR_JSON);
        let page = within(PAGE_TIMEOUT, fetch).await?;
        let revision = page.known_revision()?;
        for object in page.objects {
            bytes += object.size();
            let object = old.get(object.key()).filter(|old| ***old == object).cloned().unwrap_or_else(|| object.into());
            objects.insert(object.key.clone(), object);
        }
        if observer.is_none() && !context.has_room_for(bytes.saturating_sub(own_bytes)) {
            return Err(Failure::Stop(NoFeed::TooLarge));
        }
        if page.next.is_empty() {
            feed.replace(&objects, revision, present, page.presentation);
            if at.is_none() {
                feed.mark_complete(began);
            }
            return Ok(());
        }
        start = format!("&continue={}", escape(&page.next));
    }
}
