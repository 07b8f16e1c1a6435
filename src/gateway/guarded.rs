//! A response body that obeys its `Control`.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use super::exchange::{Exchange, Route};
use crate::{
    api::Body,
    stream::{Activity, Ending},
};

pub(super) struct Guarded {
    inner: Option<Body>,
    exchange: Exchange,
}

type NextFrame = Option<Result<Frame<Bytes>, anyhow::Error>>;

impl Guarded {
    pub fn new(inner: Body, exchange: Exchange) -> Self {
        Self { inner: Some(inner), exchange }
    }

    fn close(&mut self) -> NextFrame {
        let Exchange { control, route, .. } = &self.exchange;
        self.inner = None;
        let ending = control.ending()?;
        if !self.exchange.is_open_stream() {
            // A clean end would pass a part of a list off as the whole.
            return Some(Err(anyhow::Error::msg(ending.as_str())));
        }
        // A forwarded stream may be in mid-event or in protobuf, so it just ends. Resuming it gets the refusal.
        let farewell = ending.status().filter(|_| *route != Route::Forwarded)?;
        Some(Ok(Frame::data(farewell.to_watch_event().into())))
    }
}

impl http_body::Body for Guarded {
    type Data = Bytes;
    type Error = anyhow::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<NextFrame> {
        let this = self.get_mut();
        let (Some(inner), exchange) = (&mut this.inner, &this.exchange) else { return Poll::Ready(None) };
        let control = &exchange.control;
        control.register(context.waker());
        let hold = exchange.must_hold();
        if control.is_stopped() || (control.ending().is_some() && (hold || exchange.route == Route::Forwarded)) {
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
        if exchange.is_open_stream() && !matches!(frame, Some(Ok(_))) {
            control.end(Ending::UpstreamEnded);
        }
        Poll::Ready(frame.or_else(|| this.close()))
    }

    fn is_end_stream(&self) -> bool {
        !self.exchange.is_open_stream() && self.inner.as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().filter(|_| !self.exchange.is_open_stream()).map(Body::size_hint).unwrap_or_default()
    }
}
