//! HTTP/2 connections to the API server. A full connection leads to another, and pings find a silent one.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{Lane, SendError, Transport, settings::Settings};
use crate::api::Body;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Together under the default staleness bound of 10 s.
const PING_INTERVAL: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_STREAMS: u32 = 250;
/// What a stalled reader of a forwarded response can pin.
const STREAM_WINDOW: u32 = 256 * 1024;
/// Feeds are always read at once, and list large pages.
const FEED_STREAM_WINDOW: u32 = 2 * 1024 * 1024;

pub struct Pool {
    settings: ArcSwap<Settings>,
    feeds: Connections,
    calls: Connections,
    streams: Connections,
    last_id: AtomicU64,
}

#[derive(Default)]
struct Connections {
    open: Mutex<Vec<Connection>>,
    /// Held while dialling. It keeps the last failure, which those who waited for it share.
    dial: tokio::sync::Mutex<Option<(Instant, SendError)>>,
}

/// Each clone beyond the pool's own stands for one open stream.
#[derive(Clone)]
struct Connection {
    id: Arc<u64>,
    capacity: usize,
    sender: http2::SendRequest<Body>,
}

impl Connection {
    fn streams(&self) -> usize {
        Arc::strong_count(&self.id) - 1
    }
}

impl Connections {
    fn pick(&self, lane: &Lane) -> Option<Connection> {
        let mut open = self.open.lock();
        let mut idle = 0;
        open.retain(|connection| {
            idle += usize::from(connection.streams() == 0);
            !connection.sender.is_closed() && (connection.streams() > 0 || idle <= 2)
        });
        let has_room = |connection: &&Connection| connection.streams() < connection.capacity;
        let Lane::Feed(affinity) = lane else { return open.iter().find(has_room).cloned() };
        // Half of a feed connection stays free for the probes of the feeds that are on it.
        let own = open.iter().filter(has_room).find(|connection| *connection.id == affinity.0.load(Relaxed));
        let chosen = own.or_else(|| open.iter().find(|it| it.streams() < it.capacity.div_ceil(2)))?;
        affinity.0.store(*chosen.id, Relaxed);
        Some(chosen.clone())
    }

    fn discard(&self, id: u64) {
        self.open.lock().retain(|connection| *connection.id != id);
    }
}

impl Pool {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings: ArcSwap::from_pointee(settings),
            feeds: Connections::default(),
            calls: Connections::default(),
            streams: Connections::default(),
            last_id: AtomicU64::new(0),
        }
    }

    /// A new token is used at once, and new TLS files by the next connection.
    pub fn replace_settings(&self, settings: Settings) {
        self.settings.store(Arc::new(settings));
    }

    async fn checkout(&self, connections: &Connections, lane: &Lane) -> Result<Connection, SendError> {
        if let Some(connection) = connections.pick(lane) {
            return Ok(connection);
        }
        let asked = Instant::now();
        let mut last_failure = connections.dial.lock().await;
        loop {
            if let Some(connection) = connections.pick(lane) {
                return Ok(connection);
            }
            if let Some((_, cause)) = last_failure.as_ref().filter(|(failed, _)| *failed >= asked) {
                return Err(cause.clone());
            }
            let window = if matches!(lane, Lane::Feed(_)) { FEED_STREAM_WINDOW } else { STREAM_WINDOW };
            match connect_in_time(Box::pin(self.dial(window))).await {
                Ok(connection) => connections.open.lock().push(connection),
                Err(error) => *last_failure = Some((Instant::now(), error)),
            }
        }
    }

    async fn dial(&self, stream_window: u32) -> anyhow::Result<Connection> {
        let stream = self.settings.load_full().connect(true).await?;
        let (sender, mut connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(stream_window)
            // Room for every stream's window, so that stalled streams never stall their neighbours.
            .initial_connection_window_size(stream_window * (MAX_STREAMS + 1))
            .max_header_list_size(1024 * 1024)
            .initial_max_send_streams(0)
            .handshake(TokioIo::new(stream))
            .await?;
        // hyper has no event for the server's SETTINGS, which say how many streams fit.
        while connection.current_max_send_streams() == 0 {
            anyhow::ensure!(
                timeout(Duration::from_millis(1), &mut connection).await.is_err(),
                "it closed the connection"
            );
        }
        let capacity = connection.current_max_send_streams().min(MAX_STREAMS as usize);
        tokio::spawn(connection);
        Ok(Connection { id: Arc::new(self.last_id.fetch_add(1, Relaxed) + 1), capacity, sender })
    }

    async fn send_http2(&self, lane: Lane, request: Request<Body>) -> Result<Response<Body>, SendError> {
        let connections = match lane {
            Lane::Feed(_) => &self.feeds,
            Lane::Call => &self.calls,
            Lane::Stream | Lane::Upgrade => &self.streams,
        };
        let mut request = self.settings.load_full().prepare(request, true).await.map_err(SendError::unsent)?;
        for _ in 0..3 {
            let Connection { id, mut sender, .. } = self.checkout(connections, &lane).await?;
            match sender.try_send_request(request).await {
                Ok(response) => {
                    // A connection keeps the client certificate that it began with, which may since have expired.
                    if response.status() == StatusCode::UNAUTHORIZED && !matches!(lane, Lane::Stream) {
                        connections.discard(*id);
                    }
                    let holding_stream = move |error| {
                        let _ = &id;
                        anyhow::Error::new(error)
                    };
                    return Ok(response.map(|body| body.map_err(holding_stream).boxed_unsync()));
                }
                // Only a request that never left is tried on another connection.
                Err(mut error) => match error.take_message() {
                    Some(unsent) => {
                        connections.discard(*id);
                        request = unsent;
                    }
                    None => return Err(SendError::unanswered(anyhow::Error::new(error.into_error()))),
                },
            }
        }
        Err(SendError::unsent("its connections keep closing"))
    }

    async fn send_http1(&self, request: Request<Body>) -> Result<Response<Body>, SendError> {
        let settings = self.settings.load_full();
        let request = settings.prepare(request, false).await.map_err(SendError::unsent)?;
        let stream = connect_in_time(settings.connect(false)).await?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(SendError::unsent)?;
        tokio::spawn(connection.with_upgrades());
        let response = sender.send_request(request).await.map_err(SendError::unanswered)?;
        Ok(response.map(|body| body.map_err(Into::into).boxed_unsync()))
    }
}

async fn connect_in_time<T>(connecting: impl Future<Output = anyhow::Result<T>>) -> Result<T, SendError> {
    let connected =
        timeout(CONNECT_TIMEOUT, connecting).await.map_err(|_| SendError::unsent("connecting timed out"))?;
    connected.map_err(|error| SendError::of_dialling(&error))
}

impl Transport for Pool {
    fn send(&self, lane: Lane, request: Request<Body>) -> BoxFuture<'_, Result<Response<Body>, SendError>> {
        match lane {
            Lane::Upgrade => Box::pin(self.send_http1(request)),
            lane => Box::pin(self.send_http2(lane, request)),
        }
    }
}
