//! Accepting TLS connections and serving HTTP/2 or HTTP/1.1 on them, within fixed limits.

mod batching;
mod descriptors;
mod seats;
#[cfg(test)]
mod tests;
mod tls;

use std::{
    any::Any,
    convert::Infallible,
    future::poll_fn,
    net::IpAddr,
    pin::{Pin, pin},
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
pub use descriptors::make_room_for;
use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::{Service, service_fn},
};
use hyper_util::rt::{TokioIo, TokioTimer};
pub use seats::OpenRequest;
pub use tls::{ClientCertificate, Tls, TlsFiles};
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_rustls::server::TlsStream;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    batching::Batched,
    seats::{Seat, Seats},
};
use crate::{
    api::{Body, empty_body},
    metrics::Metrics,
    stream::{Budget, Task},
};

/// An informer-heavy client keeps all of its watches on one connection.
const MAX_STREAMS: u32 = 2000;
/// What a stalled stream can pin, beside one chunk.
const SEND_BUFFER: usize = 128 * 1024;
/// For the unread answers of one connection that no tenant pays for: about 180 plain refusals.
const ALLOWANCE_BYTES: usize = 128 * 1024;
/// A burst's answers are all made before the connection sends any. In this many turns it can send `MAX_STREAMS` of them.
const ALLOWANCE_TURNS: usize = 16;
/// Finds clients that vanished without closing, as client-go does for servers.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(30);
/// hyper's header timeout also runs between HTTP/1.1 requests, so it has to outlast a client's idle connections.
const HTTP1_IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// Longer than a login can take, and all that a client without a valid credential gets of a connection.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(30);

/// The other end of one connection.
pub struct Peer {
    pub id: u64,
    pub address: IpAddr,
    pub certificate: Option<ClientCertificate>,
    /// Until this is set, the connection's time is limited.
    authenticated: OnceLock<()>,
    /// What the handler remembers about this connection.
    state: OnceLock<Box<dyn Any + Send + Sync>>,
    /// What is used of `ALLOWANCE_BYTES`. Most connections never need it.
    allowance: OnceLock<Arc<Budget>>,
    /// Held here so that a tunnel, which outlives its HTTP connection, still counts as one.
    seat: Option<Seat>,
}

impl Peer {
    pub fn new(id: u64, address: IpAddr) -> Self {
        let (authenticated, state, allowance) = Default::default();
        Self { id, address, certificate: None, authenticated, state, allowance, seat: None }
    }

    /// Charges an answer to the connection until it is sent. `None` if the client has left too many unread.
    pub async fn hold(&self, answer: impl AsRef<[u8]> + Send + 'static) -> Option<Bytes> {
        let allowance = self.allowance.get_or_init(Arc::default);
        for _ in 0..ALLOWANCE_TURNS {
            if allowance.used() + answer.as_ref().len() <= ALLOWANCE_BYTES {
                return Some(allowance.hold(answer));
            }
            tokio::task::yield_now().await;
        }
        None
    }

    /// For each request whose credential is valid. The result is to be kept until its response has ended.
    pub fn begin_request(&self, tenant: &Arc<str>) -> Option<OpenRequest> {
        let _ = self.authenticated.set(());
        self.seat.as_ref().map(|seat| seat.begin_request(tenant))
    }

    /// There is room for one type, whichever is asked for first.
    pub fn state<T: Any + Default + Send + Sync>(&self) -> &T {
        let state = self.state.get_or_init(|| Box::new(T::default()));
        state.downcast_ref().expect("a connection has one type of state")
    }
}

pub trait Handler: Send + Sync + 'static {
    fn handle(self: Arc<Self>, request: Request<Body>, peer: Arc<Peer>) -> BoxFuture<'static, Response<Body>>;
}

pub struct Listener {
    pub tls: Arc<Tls>,
    pub handler: Arc<dyn Handler>,
    pub metrics: Arc<Metrics>,
    pub max_connections: usize,
    pub max_header_bytes: u32,
    /// For the TLS handshake, and again for the first request's headers.
    pub handshake_timeout: Duration,
    /// Stops accepting, and asks clients to go elsewhere once their requests have finished.
    pub closing: CancellationToken,
    pub tasks: TaskTracker,
}

impl Listener {
    pub async fn serve(self, socket: TcpListener) {
        let seats = Seats::new(self.max_connections, self.metrics.clone());
        let listener = Arc::new(self);
        for id in 1.. {
            let Some((stream, address)) = listener.closing.run_until_cancelled(accept(&socket)).await else { return };
            let Some(seat) = seats.take(id, address) else { continue };
            let peer = Peer { seat: Some(seat), ..Peer::new(id, address) };
            Task::spawn(listener.tasks.track_future(listener.clone().serve_connection(stream, peer)));
            // Lets displaced connections close, so that a flood of new ones cannot run ahead of the descriptors.
            if id % 16 == 0 {
                tokio::task::yield_now().await;
            }
        }
    }

    // The futures are boxed one by one, so that a connection holds only the state of its own phase and protocol.
    async fn serve_connection(self: Arc<Self>, socket: TcpStream, mut peer: Peer) {
        if !peer.seat.as_ref().is_none_or(Seat::occupy) {
            return;
        }
        let _ = socket.set_nodelay(true);
        let stream = match timeout(self.handshake_timeout, Box::pin(self.tls.accept(socket))).await {
            Ok(Ok((stream, certificate))) => {
                peer.certificate = certificate;
                stream
            }
            Ok(Err(error)) => {
                if self.tls.report(peer.address, &error) {
                    self.metrics.refusals.count("handshake");
                }
                return;
            }
            Err(_) => return self.metrics.refusals.count("handshake_timeout"),
        };
        let (handler, peer, spoke) = (self.handler.clone(), Arc::new(peer), Arc::new(OnceLock::new()));
        let service = service_fn({
            let (spoke, peer) = (spoke.clone(), peer.clone());
            move |request: Request<Incoming>| {
                let _ = spoke.set(());
                let request = request.map(|body| {
                    if http_body::Body::is_end_stream(&body) {
                        empty_body()
                    } else {
                        body.map_err(Into::into).boxed_unsync()
                    }
                });
                handler.clone().handle(request, peer.clone()).map(Ok::<_, Infallible>)
            }
        });
        let silent = async {
            Box::pin(tokio::time::sleep(self.handshake_timeout)).await;
            if spoke.get().is_some() && peer.authenticated.get().is_none() {
                Box::pin(tokio::time::sleep(STRANGER_TIMEOUT)).await;
            }
            if peer.authenticated.get().is_some() {
                std::future::pending::<()>().await;
            }
            self.metrics.refusals.count("handshake_timeout");
        };
        let serving = if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
            self.serve_http2(stream, service).boxed()
        } else {
            self.serve_http1(stream, service).boxed()
        };
        tokio::select! {
            biased;
            () = serving => {}
            () = silent => {}
        }
    }

    fn serve_http2<S>(&self, stream: Box<TlsStream<TcpStream>>, service: S) -> impl Future<Output = ()> + Send
    where
        S: Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: Send + 'static> + Send,
    {
        let io = Batched::new(stream);
        let connection = http2::Builder::new(BesideConnection)
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .max_send_buf_size(SEND_BUFFER)
            .max_header_list_size(self.max_header_bytes)
            .serve_connection(TokioIo::new(io.clone()), service);
        let mut serving = Box::pin(self.until_closed(Box::pin(connection), http2::Connection::graceful_shutdown));
        poll_fn(move |context| {
            let outcome = serving.as_mut().poll(context);
            io.flush_batch(context);
            outcome
        })
    }

    fn serve_http1<S>(&self, stream: Box<TlsStream<TcpStream>>, service: S) -> impl Future<Output = ()> + Send
    where
        S: Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: Send + 'static> + Send,
    {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HTTP1_IDLE_TIMEOUT)
            // Impersonating a user takes a header for each of its groups.
            .max_headers(1000)
            .max_header_size(self.max_header_bytes as usize)
            .max_buf_size(self.max_header_bytes as usize)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades();
        self.until_closed(Box::pin(connection), http1::UpgradeableConnection::graceful_shutdown)
    }

    async fn until_closed<C: Future>(&self, mut connection: Pin<Box<C>>, shut_down: fn(Pin<&mut C>)) {
        // A token of its own, since polling the shared one would take a lock that every connection wants.
        let closing = self.closing.child_token();
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = pin!(closing.cancelled()) => shut_down(connection.as_mut()),
        }
        connection.await;
    }
}

pub async fn accept(socket: &TcpListener) -> (TcpStream, IpAddr) {
    loop {
        match socket.accept().await {
            Ok((stream, address)) => return (stream, address.ip().to_canonical()),
            Err(error) => {
                // Most likely out of descriptors, which trying at once would not cure.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

#[derive(Clone)]
struct BesideConnection;

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for BesideConnection {
    fn execute(&self, stream: F) {
        Task::spawn_beside(stream);
    }
}
