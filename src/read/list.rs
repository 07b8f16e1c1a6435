//! Answering a list.

use std::{io::Write, sync::Arc};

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
    api::{Body, ContinueToken, Status, accepts_gzip, full_body},
    call::Holdings,
    feed::{ListEncoder, Page},
    stream::{Budget, Charge},
};

/// The server's threshold.
const GZIP_ABOVE_BYTES: usize = 128 * 1024;
/// The compressor's window and tables.
const GZIP_STATE_BYTES: usize = 400 * 1024;
const PLAIN_CHUNKS_PER_TURN: usize = 8;

pub(super) async fn answer(
    mut read: Read<'_>,
    page: Page<'_>,
    sources: &[Source],
    holdings: &mut Holdings,
) -> Result<Response<Body>, Setback> {
    let (listing, route) = source::first_of(&mut read, sources, page).await?;
    let revision = listing.revision;
    if read.kind.uncacheable.is_none() {
        read.grant.hand_out_list(revision..=revision, read.client());
    }
    let token = listing.objects.last().filter(|_| listing.has_more).map(|last| {
        ContinueToken { revision, scope_digest: read.grant.scope.digest(), after: last.key().to_owned() }.encode()
    });
    let mut response = read.response(route, &listing.presentation, holdings);
    let budget = read.call.tenant.budget.clone();
    let mut encoder = ListEncoder::new(read.kind.clone(), read.form, listing, token, &budget);
    *response.body_mut() = if accepts_gzip(&read.call.parts.headers) && encoder.length() > GZIP_ABOVE_BYTES {
        response.headers_mut().insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        response.headers_mut().insert(header::VARY, HeaderValue::from_static("Accept-Encoding"));
        chunked(gzip(encoder, &budget), budget, 1)
    } else {
        let first = budget.hold(encoder.next_chunk().map_err(Status::unavailable)?.unwrap_or_default());
        if encoder.is_finished() {
            full_body(first)
        } else {
            chunked(plain(first, encoder, &budget), budget, PLAIN_CHUNKS_PER_TURN)
        }
    };
    Ok(response)
}

type Chunk = anyhow::Result<Bytes>;

/// Takes turns, since a long list to a fast reader would otherwise keep its thread from every other task.
fn chunked(chunks: impl Iterator<Item = Chunk> + Send + 'static, budget: Arc<Budget>, per_turn: usize) -> Body {
    let frames = stream::unfold((chunks, budget, 0), move |(mut chunks, budget, sent)| async move {
        if sent > 0 && sent % per_turn == 0 {
            budget.take_turn().await;
        }
        Some((chunks.next()?.map(Frame::data), (chunks, budget, sent + 1)))
    });
    StreamBody::new(frames).boxed_unsync()
}

fn plain(first: Bytes, mut encoder: ListEncoder, budget: &Arc<Budget>) -> impl Iterator<Item = Chunk> + use<> {
    let budget = budget.clone();
    let rest = std::iter::from_fn(move || encoder.next_chunk().transpose());
    std::iter::once(Ok(first)).chain(rest.map(move |chunk| Ok(budget.hold(chunk?))))
}

fn gzip(mut chunks: ListEncoder, budget: &Arc<Budget>) -> impl Iterator<Item = Chunk> + use<> {
    let mut encoder = Some(GzEncoder::new(Vec::new(), Compression::fast()));
    let charge = Charge::of(budget.clone(), GZIP_STATE_BYTES);
    let mut next = move || -> anyhow::Result<Option<Vec<u8>>> {
        let (Some(chunk), Some(open)) = (chunks.next_chunk()?, encoder.as_mut()) else {
            return Ok(encoder.take().map(GzEncoder::finish).transpose()?);
        };
        open.write_all(&chunk)?;
        Ok(Some(std::mem::take(open.get_mut())))
    };
    std::iter::from_fn(move || next().transpose()).map(move |chunk| Ok(charge.budget().hold(chunk?)))
}
