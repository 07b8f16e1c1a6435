//! Answering a list.

use std::io::Write;

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures_util::stream;
use http::{HeaderValue, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};

use super::{
    Gateway,
    exchange::{Exchange, Route},
    read::{Read, Served},
};
use crate::{
    api::{Body, ContinueToken, ListFreshness, Status, accepts_gzip, full_body},
    feed::{ListEncoder, Listing, Page},
};

/// The server's threshold.
const GZIP_ABOVE_BYTES: usize = 128 * 1024;

impl Gateway {
    pub(super) async fn list(&self, read: Read<'_>, exchange: &mut Exchange) -> Result<Served, Status> {
        let Some((listing, route)) = self.listing(&read).await? else { return Ok(Served::Forward) };
        if !read.grant.is_current() {
            return Ok(Served::Again);
        }
        if !read.grant.exact {
            // The read may have taken long enough for the scope to be in doubt.
            self.access.check_fresh()?;
        }
        let revision = listing.revision;
        if read.kind.uncacheable.is_none() {
            read.grant.hand_out_list(revision..=revision, read.call.own_connection());
        }
        let token = listing.objects.last().filter(|_| listing.has_more).map(|last| {
            ContinueToken { revision, scope_digest: read.grant.scope.digest(), after: last.key().to_owned() }.encode()
        });
        let mut response = read.response(route, &listing.presentation, exchange);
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
        Ok(Served::Answer(response))
    }

    /// `None` if the server should answer.
    async fn listing(&self, read: &Read<'_>) -> Result<Option<(Listing, Route)>, Status> {
        let Read { grant, options, kind, .. } = read;
        let restart = || Status::expired("the continue token is from another view of this resource; list again");
        let only_server_can = read.form.is_table() || read.filter.is_err() || self.feeds.obstacle(kind).is_some();
        let page = match &options.freshness {
            ListFreshness::ServersNextPage if grant.exact => return Ok(None),
            ListFreshness::NextPage(token)
                if token.scope_digest == grant.scope.digest() && kind.uncacheable.is_none() =>
            {
                Page { revision: Some(token.revision), after: Some(&token.after), limit: options.limit }
            }
            ListFreshness::ServersNextPage | ListFreshness::NextPage(_) => return Err(restart()),
            _ if grant.scope.is_empty() => {
                read.filter.as_ref().map_err(Status::bad_request)?;
                return Ok(Some((self.empty_state(read).await?, Route::Empty)));
            }
            freshness if grant.exact && (only_server_can || *freshness == ListFreshness::Consistent) => {
                self.prepare_for_watch(read).await;
                return Ok(None);
            }
            // A paging informer would list this revision and be refused its watch, for ever.
            ListFreshness::Exactly { revision, implied: true } if grant.resumable_from(*revision) > *revision => {
                return Err(Status::expired("the resource version is from another view of this resource; list again"));
            }
            ListFreshness::Exactly { revision, implied: true }
                if self.feeds.existing(kind).is_some_and(|feed| feed.has_expired(*revision, &grant.scope)) =>
            {
                return Err(Status::expired("too old resource version; list again without one"));
            }
            ListFreshness::Exactly { revision, .. } => {
                Page { revision: Some(*revision), after: None, limit: options.limit }
            }
            ListFreshness::Consistent | ListFreshness::AtLeast(_) => return self.latest_state(read).await.map(Some),
        };
        match self.held_state(read, page) {
            Some(listing) => Ok(Some((listing, Route::Memory))),
            None if grant.exact && page.after.is_none() => Ok(None),
            None if grant.scope.is_empty() => Err(restart()),
            None => Ok(Some((self.read_directly(read, page).await?, Route::Upstream))),
        }
    }

    /// Before a list is forwarded, sees to it that the proxy can serve a watch from that list's revision.
    async fn prepare_for_watch(&self, read: &Read<'_>) {
        if self.feeds.obstacle(read.kind).is_some() {
            return;
        }
        self.feeds.expect_watch(read.kind).await;
        if read.request.namespace.is_empty()
            && let Ok(recent) = self.wait_until_resumable(read).await
        {
            let own_connection =
                read.call.own_connection().filter(|_| read.options.freshness == ListFreshness::Consistent);
            read.grant.hand_out_list(recent..=u64::MAX, own_connection);
        }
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
