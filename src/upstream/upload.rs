//! A request's body on its way to the API server, with a copy in case the server asks for it again.

use std::{future::poll_fn, sync::Arc};

use bytes::Bytes;
use h2::SendStream;
use http_body::Body as _;
use http_body_util::BodyExt;

use crate::{
    api::Body,
    stream::{Budget, Charge},
};

/// Few objects are larger, and the server takes none above 3 MiB.
const MAX_KEPT_BYTES: usize = 1 << 20;

/// As an extension of a request, the budget that pays for the copy of its body.
#[derive(Clone)]
pub struct Payer(pub Arc<Budget>);

pub(super) struct Upload {
    unread: Body,
    is_read: bool,
    /// Read from the body, but not yet written.
    next: Option<Bytes>,
    /// All that has been read, unless it was too much.
    copy: Option<(Vec<u8>, Option<Charge>)>,
}

impl Upload {
    pub fn new(body: Body, payer: Option<Payer>) -> Self {
        let copy = Some((Vec::new(), payer.map(|Payer(budget)| Charge::new(budget))));
        Self { is_read: body.is_end_stream(), unread: body, next: None, copy }
    }

    pub fn is_done(&self) -> bool {
        self.is_read && self.next.is_none()
    }

    /// Starts over, if that is still possible.
    pub fn rewind(&mut self) -> Option<()> {
        let (copy, _) = self.copy.as_ref()?;
        self.next = (!copy.is_empty()).then(|| Bytes::copy_from_slice(copy));
        Some(())
    }

    pub fn drop_copy(&mut self) {
        self.copy = None;
    }

    /// Fails only if the body does. What the server makes of the stream shows in its response.
    ///
    /// It may be cancelled and called again.
    pub async fn write_to(&mut self, stream: &mut SendStream<Bytes>) -> anyhow::Result<()> {
        while !self.is_done() {
            if self.next.is_none() {
                let frame = self.unread.frame().await.transpose();
                let frame = frame.inspect_err(|_| stream.send_reset(h2::Reason::CANCEL))?;
                self.is_read = frame.is_none() || self.unread.is_end_stream();
                let data = frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
                self.keep(&data);
                self.next = Some(data);
            }
            if self.next.as_ref().is_some_and(|data| !data.is_empty()) && !has_room(stream).await {
                break;
            }
            if stream.send_data(self.next.take().unwrap_or_default(), self.is_read).is_err() {
                break;
            }
        }
        Ok(())
    }

    fn keep(&mut self, data: &[u8]) {
        let Some((copy, charge)) = &mut self.copy else { return };
        // A copy is a luxury, which must not cost the tenant its other responses.
        let is_affordable = |charge: &mut Charge| charge.budget().can_spare(data.len()) && charge.add(data.len());
        if copy.len() + data.len() <= MAX_KEPT_BYTES && charge.as_mut().is_none_or(is_affordable) {
            copy.extend_from_slice(data);
        } else {
            self.copy = None;
        }
    }
}

/// False if the stream has ended.
async fn has_room(stream: &mut SendStream<Bytes>) -> bool {
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        if !matches!(poll_fn(|context| stream.poll_capacity(context)).await, Some(Ok(_))) {
            return false;
        }
    }
    true
}
