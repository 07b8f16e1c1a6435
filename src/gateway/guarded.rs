//! A response body that obeys its `Control`.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use crate::{
    api::{Body, Encoding},
    call::Gate,
    stream::{Activity, Budget, Ending},
};

/// Who writes a response, which decides how it can be ended early.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Author {
    Proxy(Encoding),
    /// It may be in mid-event, so it just ends. Resuming it gets any refusal.
    ServersWatch,
    /// A log or the like.
    Server,
}

/// What has to last as long as a response.
pub(super) trait Owner {
    /// Who pays for the response.
    fn budget(&self) -> Option<&Arc<Budget>>;
}

pub(super) struct Guarded<T> {
    inner: Option<Body>,
    gate: Gate,
    author: Author,
    owner: Box<T>,
}

type NextFrame = Option<Result<Frame<Bytes>, anyhow::Error>>;

impl<T: Owner> Guarded<T> {
    pub fn new(inner: Body, gate: Gate, author: Author, owner: T) -> Self {
        Self { inner: Some(inner), gate, author, owner: Box::new(owner) }
    }

    fn close(&mut self) -> NextFrame {
        self.inner = None;
        let ending = self.gate.control.ending()?;
        if !self.gate.is_open_stream() || (self.author == Author::Server && ending != Ending::UpstreamEnded) {
            // A clean end would pass a part of a list, or of a log, off as the whole.
            return Some(Err(anyhow::Error::msg(ending.as_str())));
        }
        let Author::Proxy(encoding) = self.author else { return None };
        Some(Ok(Frame::data(self.owner.budget()?.hold(ending.status()?.to_watch_event(encoding)))))
    }
}

impl<T: Owner> http_body::Body for Guarded<T> {
    type Data = Bytes;
    type Error = anyhow::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<NextFrame> {
        let this = self.get_mut();
        let (Some(inner), gate) = (&mut this.inner, &this.gate) else { return Poll::Ready(None) };
        let control = &gate.control;
        control.register(context.waker());
        let hold = gate.must_hold();
        if control.is_stopped() || (control.ending().is_some() && (hold || !matches!(this.author, Author::Proxy(_)))) {
            return Poll::Ready(this.close());
        }
        if hold {
            control.note(Activity::Held);
            return Poll::Pending;
        }
        let Poll::Ready(frame) = Pin::new(&mut *inner).poll_frame(context) else {
            control.note(Activity::Waiting);
            return Poll::Pending;
        };
        control.note(Activity::Sent);
        if gate.is_open_stream() && !matches!(frame, Some(Ok(_))) {
            control.end(Ending::UpstreamEnded);
        }
        Poll::Ready(frame.or_else(|| this.close()))
    }

    fn is_end_stream(&self) -> bool {
        !self.gate.is_open_stream() && self.inner.as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().filter(|_| !self.gate.is_open_stream()).map(Body::size_hint).unwrap_or_default()
    }
}
