//! Choosing a connection for each request, and another if the server did not take it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use futures_util::{TryFutureExt, future::BoxFuture};
use http::{Request, Response, header};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, sleep, timeout};

use super::{
    ACCEPTED, CallersToken, Lane, SendError, Transport,
    berths::Berths,
    checkup::{self, Cargo},
    connection::{Connection, Failure},
    is_unauthenticated,
    link::{Link, Sightings},
    mandate::Party,
    settings::{Dial, Settings},
    upload::Upload,
};
use crate::{
    api::{Body, impersonation},
    metrics::Metrics,
    tasks::Tasks,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A balancer goes on choosing a server for a while after it has stopped.
const DIALS: usize = 3;
/// Under `--goaway-chance`, the rush of requests to a new connection can end that one too.
const ATTEMPTS: usize = 10;
const GOAWAY_WAIT: Duration = Duration::from_millis(20);
/// What a stalled reader of a forwarded response can pin.
const STREAM_WINDOW: u32 = 256 * 1024;
/// Feeds are always read at once, and list large pages.
const FEED_STREAM_WINDOW: u32 = 2 * 1024 * 1024;

pub struct Pool {
    settings: Arc<ArcSwap<Settings>>,
    max_age: Duration,
    metrics: Arc<Metrics>,
    sightings: Arc<Sightings>,
    /// Whether all of the last dials failed, so that more than one at a time would only be noise.
    is_unreachable: AtomicBool,
    berths: Berths,
}

impl Pool {
    pub fn new(settings: Settings, max_age: Duration, metrics: Arc<Metrics>) -> Self {
        let (sightings, is_unreachable, berths) = Default::default();
        let settings = Arc::new(ArcSwap::from_pointee(settings));
        Self { settings, max_age, metrics, sightings, is_unreachable, berths }
    }

    /// A new token is used at once, and new TLS files by the next connection.
    pub fn replace_settings(&self, settings: Settings) {
        self.settings.store(Arc::new(settings));
    }

    fn carry<'a>(
        &'a self,
        party: Party<'a>,
        lane: Lane,
        request: Request<Body>,
    ) -> BoxFuture<'a, Result<Response<Body>, SendError>> {
        match lane {
            Lane::Upgrade => Box::pin(self.send_http1(party, request)),
            Lane::Anonymous => Box::pin(self.send_http1(Party::Nobody, request)),
            lane => Box::pin(self.send_http2(party, lane, request)),
        }
    }

    async fn checkout(&self, party: Party<'_>, lane: &Lane) -> Result<Arc<Connection>, SendError> {
        let (berth, cargo) = self.berths.of(party, lane);
        if let Some(connection) = berth.pick(lane) {
            return Ok(connection);
        }
        let asked = Instant::now();
        let mut last_failure = berth.dial.lock().await;
        for _ in 0..ATTEMPTS {
            if let Some(connection) = berth.pick(lane) {
                return Ok(connection);
            }
            if let Some((_, cause)) = last_failure.as_ref().filter(|(failed, _)| *failed >= asked) {
                return Err(cause.clone());
            }
            match Box::pin(self.connect_in_time(|| self.dial(party, cargo))).await {
                Ok(connection) => berth.open.lock().push(connection),
                Err(error) => *last_failure = Some((Instant::now(), error)),
            }
        }
        Err(SendError::unsent("its connections keep closing"))
    }

    async fn connect_in_time<T, F>(&self, connect: impl Fn() -> F) -> Result<T, SendError>
    where
        F: Future<Output = anyhow::Result<T>>,
    {
        let connecting = async {
            let mut retries = 1..if self.is_unreachable.load(Relaxed) { 1 } else { DIALS };
            loop {
                match connect().await.map_err(|error| SendError::of_dialling(&error)) {
                    Err(SendError::Unsent(_)) if retries.next().is_some() => {}
                    outcome => return outcome,
                }
            }
        };
        let late = |_| Err(SendError::unsent("connecting timed out"));
        let outcome = timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(late);
        self.is_unreachable.store(outcome.is_err(), Relaxed);
        outcome
    }

    async fn dial(&self, party: Party<'_>, cargo: Cargo) -> anyhow::Result<Arc<Connection>> {
        let dialled = self.settings.load_full().connect(party, Dial::Http2).await?;
        let window = if cargo == Cargo::Feeds { FEED_STREAM_WINDOW } else { STREAM_WINDOW };
        // Replicas that started together must not all dial together.
        let lifetime = self.max_age.mul_f64(1.0 - fastrand::f64() / 5.0);
        let link = Link::new(self.sightings.clone());
        let (connection, working) = Connection::open(dialled, link.clone(), window, lifetime).await?;
        let is_own = matches!(party, Party::Proxy);
        let checkups = checkup::look_after(Arc::downgrade(&connection), cargo, is_own, self.settings.clone());
        let crashed = link.clone();
        let running = async move {
            tokio::select! { () = working => {}, () = checkups => {} }
            link.retire();
        };
        Tasks::recoverable(running, move || crashed.retire());
        Ok(connection)
    }

    async fn send_http2(
        &self,
        party: Party<'_>,
        lane: Lane,
        request: Request<Body>,
    ) -> Result<Response<Body>, SendError> {
        let (settings, prepared) = (self.settings.load_full(), Instant::now());
        let request = settings.prepare(request, party, Dial::Http2).await.map_err(SendError::unsent)?;
        let (mut head, body) = request.into_parts();
        if let Some(length @ 1..) = body.size_hint().exact() {
            head.headers.insert(header::CONTENT_LENGTH, length.into());
        }
        let mut upload = Upload::new(body, head.extensions.remove());
        let mut attempts = 1..ATTEMPTS;
        let is_as_proxy = matches!(party, Party::Proxy) && !head.headers.keys().any(impersonation::is_header);
        let is_repeatable = match lane {
            Lane::Feed(_) => true,
            Lane::Call => head.method.is_safe() || is_as_proxy,
            _ => false,
        };
        let response = loop {
            let connection = self.checkout(party, &lane).await?;
            if let Party::Caller(token) = party {
                token.check_not_revoked()?;
            }
            match connection.send(head.clone(), &mut upload).await {
                Ok(response) => {
                    let is_suspect =
                        matches!(response.status().as_u16(), 429 | 503) && !response.headers().contains_key(ACCEPTED);
                    // A stopping server can ask for a long delay, though the next one is ready.
                    let is_stopping = is_repeatable && is_suspect && is_about_to_close(&connection).await;
                    if !is_stopping || attempts.next().and_then(|_| upload.rewind()).is_none() {
                        break response;
                    }
                }
                Err(Failure::Unprocessed(cause)) => {
                    connection.link.retire();
                    let refused = || SendError::unsent(format_args!("it did not take the request: {cause}"));
                    attempts.next().and_then(|_| upload.rewind()).ok_or_else(refused)?;
                    self.metrics.upstream_resends.inc();
                }
                Err(Failure::Unsendable(cause)) => return Err(SendError::unsent(cause)),
                Err(Failure::Unanswered(cause)) => return Err(SendError::unanswered(cause)),
            }
        };
        match party {
            _ if !is_unauthenticated(&response) => {}
            Party::Proxy if matches!(lane, Lane::Feed(_) | Lane::Call) => {
                self.metrics.upstream_credential_refusals.inc();
                settings.note_refused(prepared);
                // A connection keeps the client certificate that it began with.
                Link::of(&response).retire();
            }
            Party::Caller(token) => self.berths.quarantine_tenant_of(token),
            Party::Proxy | Party::Nobody => {}
        }
        Ok(response)
    }

    async fn send_http1(&self, party: Party<'_>, request: Request<Body>) -> Result<Response<Body>, SendError> {
        let settings = self.settings.load_full();
        let request = settings.prepare(request, party, Dial::Http1).await.map_err(SendError::unsent)?;
        let stream = self.connect_in_time(|| settings.connect(party, Dial::Http1)).await?.stream;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(SendError::unsent)?;
        Tasks::expendable(connection.with_upgrades());
        let response = sender.send_request(request).await.map_err(SendError::unanswered)?;
        Ok(response.map(|body| body.map_err(Into::into).boxed_unsync()))
    }
}

async fn is_about_to_close(connection: &Connection) -> bool {
    sleep(GOAWAY_WAIT).await;
    !connection.is_in_service()
}

impl Transport for Pool {
    fn send(&self, lane: Lane, request: Request<Body>) -> BoxFuture<'_, Result<Response<Body>, SendError>> {
        self.carry(Party::Proxy, lane, request)
    }

    fn send_with<'a>(
        &'a self,
        token: &'a CallersToken,
        lane: Lane,
        request: Request<Body>,
    ) -> BoxFuture<'a, Result<Response<Body>, SendError>> {
        Box::pin(self.carry(Party::Caller(token), lane, request).inspect_err(|error| {
            // Other requests with the same token may have ended each connection that this one tried.
            if matches!(error, SendError::Unsent(_)) && self.berths.is_quarantined(token) {
                token.doubt();
            }
        }))
    }

    fn check_servers_every(&self, interval: Duration) {
        *self.sightings.life.lock() = interval;
    }
}
