//! One HTTP/2 connection to an API server, and one attempt of a request on it.
//!
//! It uses h2 without hyper, whose errors do not say for certain whether the server may have processed a request.

use std::{
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use anyhow::bail;
use bytes::Bytes;
use h2::{Ping, PingPong, Reason, RecvStream, client::SendRequest};
use http::{Request, Response, request::Parts};
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{link::Link, settings::Dialled, upload::Upload};
use crate::{api::Body, tasks::Tasks};

/// Together under the default staleness bound of 10 s.
const PING_INTERVAL: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_STREAMS: u32 = 250;
/// An answer that takes this long has its server checked.
const SLOW: Duration = Duration::from_millis(1500);

/// Each reference beyond the pool's own stands for one open stream. It closes when the last is dropped.
pub(super) struct Connection {
    pub link: Link,
    pub capacity: usize,
    sender: SendRequest<Bytes>,
    expires: Instant,
    /// Shared with each response that is being read.
    downloads: Arc<()>,
}

pub(super) enum Failure {
    /// The server has promised that it did nothing with the request, or was never sent it.
    Unprocessed(h2::Error),
    /// No connection can carry this request.
    Unsendable(h2::Error),
    Unanswered(anyhow::Error),
}

impl Connection {
    /// Also returns the future that works the connection until it closes or falls silent.
    pub async fn open(
        dialled: Dialled,
        link: Link,
        stream_window: u32,
        lifetime: Duration,
    ) -> anyhow::Result<(Arc<Self>, impl Future<Output = ()> + use<>)> {
        let (sender, mut wire) = h2::client::Builder::new()
            .initial_window_size(stream_window)
            // Room for every stream's window, so that stalled streams never stall their neighbours.
            .initial_connection_window_size(stream_window * (MAX_STREAMS + 1))
            .max_header_list_size(1024 * 1024)
            .enable_push(false)
            .handshake(dialled.stream)
            .await?;
        let Some(mut pings) = wire.ping_pong() else { bail!("it cannot be pinged") };
        // The server's SETTINGS, which say how many streams fit, come before its answer to a ping.
        tokio::select! {
            closed = &mut wire => return closed.map_err(Into::into).and_then(|()| bail!("it closed the connection")),
            pong = pings.ping(Ping::opaque()) => pong.map(|_| ())?,
        }
        // One stream is left for checking on the server.
        let capacity = wire.max_concurrent_send_streams().saturating_sub(1).clamp(1, MAX_STREAMS as usize);
        let old = Instant::now() + lifetime;
        let expires = dialled.expires.map_or(old, |expires| expires.min(old));
        let working = async move {
            tokio::select! {
                biased;
                _ = wire => {}
                () = until_silent(pings) => tracing::warn!("a connection to the API server has fallen silent"),
            }
        };
        Ok((Arc::new(Self { link, capacity, sender, expires, downloads: Arc::default() }), working))
    }

    pub fn streams(self: &Arc<Self>) -> usize {
        Arc::strong_count(self) - 1
    }

    pub fn has_downloads(&self) -> bool {
        Arc::strong_count(&self.downloads) > 1
    }

    /// Retires it if it is old or closed, or if the server has sent GOAWAY.
    pub fn is_in_service(&self) -> bool {
        let readiness = self.sender.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        if Instant::now() >= self.expires || matches!(readiness, Poll::Ready(Err(_))) {
            self.link.retire();
        }
        !self.link.is_retired()
    }

    /// The upload is left for another attempt only if there is no response.
    pub async fn send(self: &Arc<Self>, head: Parts, upload: &mut Upload) -> Result<Response<Body>, Failure> {
        let opened = self.sender.clone().send_request(Request::from_parts(head, ()), upload.is_done());
        let (response, mut stream) = opened.map_err(|error| {
            if error.is_go_away() || error.is_io() { Failure::Unprocessed(error) } else { Failure::Unsendable(error) }
        })?;
        let (mut response, mut slow) = (pin!(response), pin!(sleep(SLOW)));
        let (mut is_written, mut is_slow) = (upload.is_done(), false);
        let response = loop {
            tokio::select! {
                biased;
                response = &mut response => break response.map_err(Failure::of_response)?,
                written = upload.write_to(&mut stream), if !is_written => {
                    written.map_err(Failure::Unanswered)?;
                    is_written = true;
                }
                () = &mut slow, if !is_slow => {
                    is_slow = true;
                    self.link.doubt();
                }
            }
        };
        if response.status().is_server_error() {
            self.link.doubt();
        }
        // A workload may answer while it is still reading.
        let uploading = (!is_written).then(|| {
            let mut rest = std::mem::replace(upload, Upload::new(Body::default(), None));
            rest.drop_copy();
            upload.drop_copy();
            AbortOnDropHandle::new(Tasks::expendable(async move { drop(rest.write_to(&mut stream).await) }))
        });
        let download = |stream| {
            Download { stream, _counted: (self.clone(), self.downloads.clone()), _uploading: uploading }.boxed_unsync()
        };
        let mut response = response.map(download);
        response.extensions_mut().insert(self.link.clone());
        Ok(response)
    }
}

impl Failure {
    /// RFC 9113, section 8.7. h2 hands a server's GOAWAY only to the streams above its last ID.
    fn of_response(error: h2::Error) -> Self {
        if error.is_remote() && (error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM)) {
            Self::Unprocessed(error)
        } else {
            Self::Unanswered(error.into())
        }
    }
}

async fn until_silent(mut pings: PingPong) {
    loop {
        sleep(PING_INTERVAL).await;
        if !matches!(timeout(PING_TIMEOUT, pings.ping(Ping::opaque())).await, Ok(Ok(_))) {
            return;
        }
    }
}

struct Download {
    stream: RecvStream,
    _counted: (Arc<Connection>, Arc<()>),
    _uploading: Option<AbortOnDropHandle<()>>,
}

impl http_body::Body for Download {
    type Data = Bytes;
    type Error = anyhow::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<anyhow::Result<Frame<Bytes>>>> {
        let frame = match ready!(self.stream.poll_data(context)) {
            Some(Ok(data)) => self.stream.flow_control().release_capacity(data.len()).map(|()| Some(Frame::data(data))),
            Some(Err(error)) => Err(error),
            None => ready!(self.stream.poll_trailers(context)).map(|trailers| trailers.map(Frame::trailers)),
        };
        Poll::Ready(frame.map_err(Into::into).transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }
}
