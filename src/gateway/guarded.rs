//! A response body that obeys its `Control`.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use super::exchange::{Exchange, Route};
use crate::{
    access::{Access, Lease},
    api::Body,
    stream::{Activity, Control, Ending},
};

/// What decides whether a response may send. Each delivery reads it, so it is small and points at little.
pub(super) struct Gate {
    pub control: Arc<Control>,
    /// Only an open stream has it.
    pub access: Option<Arc<Access>>,
    pub doubted: Box<[Arc<Lease>]>,
}

impl Gate {
    fn is_open_stream(&self) -> bool {
        self.access.is_some()
    }

    /// Whether data has to wait, because the stream's right to it cannot be confirmed.
    pub fn must_hold(&self) -> bool {
        self.access.as_ref().is_some_and(|access| self.control.is_held() || access.is_holding())
            || self.doubted.iter().any(|lease| lease.must_hold())
    }
}

pub(super) struct Guarded {
    inner: Option<Body>,
    gate: Gate,
    forwarded: bool,
    _exchange: Box<Exchange>,
}

type NextFrame = Option<Result<Frame<Bytes>, anyhow::Error>>;

impl Guarded {
    pub fn new(inner: Body, exchange: Exchange) -> Self {
        Self {
            inner: Some(inner),
            gate: exchange.gate(),
            forwarded: exchange.route == Route::Forwarded,
            _exchange: Box::new(exchange),
        }
    }

    fn close(&mut self) -> NextFrame {
        self.inner = None;
        let ending = self.gate.control.ending()?;
        if !self.gate.is_open_stream() {
            // A clean end would pass a part of a list off as the whole.
            return Some(Err(anyhow::Error::msg(ending.as_str())));
        }
        // A forwarded stream may be in mid-event or in protobuf, so it just ends. Resuming it gets the refusal.
        let farewell = ending.status().filter(|_| !self.forwarded)?;
        Some(Ok(Frame::data(farewell.to_watch_event().into())))
    }
}

impl http_body::Body for Guarded {
    type Data = Bytes;
    type Error = anyhow::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<NextFrame> {
        let this = self.get_mut();
        let (Some(inner), gate) = (&mut this.inner, &this.gate) else { return Poll::Ready(None) };
        let control = &gate.control;
        control.register(context.waker());
        let hold = gate.must_hold();
        if control.is_stopped() || (control.ending().is_some() && (hold || this.forwarded)) {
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
