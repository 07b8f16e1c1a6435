//! Answering a list.

use std::io::Write;

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures_util::stream;
use http::{HeaderValue, Response, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};

use super::{
    granted::{Read, Setback},
    plan::Source,
    source,
};
use crate::{
    api::{Body, ContinueToken, ListFreshness, accepts_gzip, full_body},
    call::Holdings,
    feed::{ListEncoder, Page},
};

/// The server's threshold.
const GZIP_ABOVE_BYTES: usize = 128 * 1024;

pub(super) async fn answer(
    read: Read<'_>,
    page: Page<'_>,
    sources: &[Source],
    holdings: &mut Holdings,
) -> Result<Response<Body>, Setback> {
    let (listing, route) = source::first_of(&read, sources, page).await?;
    if !read.grant.is_current() {
        return Err(Setback::ScopeChanged);
    }
    if !read.grant.terms.exact {
        // The read may have taken long enough for the scope to be in doubt.
        read.access.check_fresh()?;
    }
    let revision = listing.revision;
    if read.kind.uncacheable.is_none() {
        read.grant.hand_out_list(revision..=revision, read.call.own_connection());
    }
    let token = listing.objects.last().filter(|_| listing.has_more).map(|last| {
        ContinueToken { revision, scope_digest: read.grant.scope.digest(), after: last.key().to_owned() }.encode()
    });
    let mut response = read.response(route, &listing.presentation, holdings);
    let mut encoder = ListEncoder::new(read.kind.clone(), read.form, listing, token);
    *response.body_mut() = if accepts_gzip(&read.call.parts.headers) && encoder.is_larger_than(GZIP_ABOVE_BYTES) {
        response.headers_mut().insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        response.headers_mut().insert(header::VARY, HeaderValue::from_static("Accept-Encoding"));
        chunked(gzip(encoder))
    } else {
        match encoder.next() {
            Some(whole) if encoder.is_finished() => full_body(whole),
            first => chunked(first.into_iter().chain(encoder).map(Ok)),
        }
    };
    Ok(response)
}

/// Before a list is forwarded, sees to it that the proxy can serve a watch from that list's revision.
pub(super) async fn prepare_for_watch(read: &Read<'_>) {
    if read.feeds.obstacle(&read.kind).is_some() {
        return;
    }
    read.feeds.expect_watch(&read.kind).await;
    if read.request.namespace.is_empty()
        && let Ok(recent) = source::resumable_revision(read).await
    {
        let own_connection = read.call.own_connection().filter(|_| read.options.freshness == ListFreshness::Consistent);
        read.grant.hand_out_list(recent..=u64::MAX, own_connection);
    }
}

fn chunked(chunks: impl Iterator<Item = std::io::Result<Bytes>> + Send + 'static) -> Body {
    let frames = stream::unfold(chunks, |mut chunks| async move {
        // A long list to a fast reader would otherwise keep its thread from every other task.
        tokio::task::coop::consume_budget().await;
        Some((chunks.next()?.map(Frame::data).map_err(Into::into), chunks))
    });
    StreamBody::new(frames).boxed_unsync()
}

fn gzip(mut chunks: ListEncoder) -> impl Iterator<Item = std::io::Result<Bytes>> {
    let mut encoder = Some(GzEncoder::new(Vec::new(), Compression::fast()));
    std::iter::from_fn(move || {
        let Some(chunk) = chunks.next() else { return Some(encoder.take()?.finish().map(Bytes::from)) };
        let encoder = encoder.as_mut()?;
        Some(encoder.write_all(&chunk).map(|()| std::mem::take(encoder.get_mut()).into()))
    })
}
