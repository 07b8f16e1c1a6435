//! How soon a stall of one RBAC type is noticed on a healthy connection, on a paused clock.

use std::sync::atomic::AtomicBool;

use futures_util::{future::BoxFuture, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::*;
use crate::{
    api::{Body, Query, full_body},
    config::{Config, SharedConfig},
    feed::Feeds,
    metrics::Metrics,
    tasks::Tasks,
    upstream::{Lane, SendError, Transport, Upstream},
};

fn empty_list(revision: u64) -> Body {
    full_body(format!(
        r#"{{"apiVersion":"rbac.authorization.k8s.io/v1","metadata":{{"resourceVersion":"{revision}"}}}}"#
    ))
}

#[derive(Default)]
struct QuietServer {
    stalls: AtomicBool,
    cache_stalls: AtomicBool,
    first_stall: Mutex<Option<Instant>>,
    latency: Mutex<Duration>,
}

impl Transport for QuietServer {
    fn send(&self, _: Lane, request: Request<Body>) -> BoxFuture<'_, Result<Response<Body>, SendError>> {
        let query = Query::parse(request.uri().query().unwrap_or_default());
        let body = match query.get("timeoutSeconds") {
            None if self.cache_stalls.load(Relaxed)
                && request.uri().path().ends_with("/roles")
                && query.get("resourceVersion").is_none() =>
            {
                return Box::pin(async {
                    sleep(Duration::from_secs(3)).await;
                    Ok(Response::new(empty_list(2)))
                });
            }
            None => empty_list(1),
            Some(_) if self.stalls.load(Relaxed) && request.uri().path().ends_with("/rolebindings") => {
                self.first_stall.lock().get_or_insert_with(Instant::now);
                StreamBody::new(stream::pending()).boxed_unsync()
            }
            Some(seconds) => StreamBody::new(stream::unfold(seconds.parse().unwrap(), async |seconds| {
                sleep(Duration::from_secs(seconds)).await;
                None
            }))
            .boxed_unsync(),
        };
        let latency = *self.latency.lock();
        Box::pin(async move {
            sleep(latency).await;
            Ok(Response::new(body))
        })
    }
}

async fn until(holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "it never happened");
        sleep(Duration::from_millis(10)).await;
    }
}

const BOUND: Duration = Duration::from_millis(10_050);

async fn start() -> (Arc<QuietServer>, Arc<Access>) {
    let (server, metrics) = (Arc::new(QuietServer::default()), Arc::new(Metrics::new()));
    let (upstream, config) = (Upstream::new(server.clone()), Arc::new(Config::default()));
    let tasks = Tasks::default();
    let (feeds, issuer) =
        Feeds::start(upstream.clone(), SharedConfig::new(config.clone().into()), metrics.clone(), &tasks);
    let access = Access::start(feeds, issuer, upstream, config, metrics, &tasks);
    until(|| !access.is_holding()).await;
    (server, access)
}

#[tokio::test(start_paused = true)]
async fn stalled_watch_cache_stops_reads_within_the_bound_wherever_the_probes_are() {
    for offset in 0..20 {
        let (server, access) = start().await;
        sleep(Duration::from_millis(20_000 + 500 * offset)).await;
        assert!(access.check_fresh().is_ok());
        server.cache_stalls.store(true, Relaxed);
        sleep(BOUND).await;
        assert!(access.is_holding() && access.check_fresh().is_err());

        server.cache_stalls.store(false, Relaxed);
        until(|| !access.is_holding()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn stalled_watch_stops_events_and_reads_within_the_bound() {
    let (server, access) = start().await;
    server.stalls.store(true, Relaxed);
    until(|| access.check_fresh().is_err()).await;
    let unnoticed = server.first_stall.lock().unwrap().elapsed();
    assert!(access.is_holding() && unnoticed <= BOUND, "reads were served for {unnoticed:?}");

    server.stalls.store(false, Relaxed);
    until(|| !access.is_holding()).await;
    assert!(access.check_fresh().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_server_that_turns_slow_holds_nothing_up() {
    for offset in 0..20 {
        let (server, access) = start().await;
        sleep(Duration::from_millis(20_000 + 500 * offset)).await;
        // The first slow answers make room for slower ones.
        for millis in [1500, 1900] {
            *server.latency.lock() = Duration::from_millis(millis);
            for _ in 0..600 {
                sleep(Duration::from_millis(50)).await;
                assert!(!access.is_holding(), "with answers that take {millis} ms");
            }
        }
    }
}
