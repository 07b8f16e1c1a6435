//! The admin port: probes, metrics and the status page, over plain HTTP.

mod status;
mod tokens;

use std::{
    convert::Infallible,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{HeaderValue, Request, Response, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::Semaphore};

use self::status::Report;
use crate::{
    api::{Body, full_body},
    gateway::Services,
    listener::accept,
    tasks::Tasks,
};

const MAX_CONNECTIONS: usize = 256;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain; charset=utf-8";

pub struct Admin {
    services: Services,
    pub warm: AtomicBool,
    pub draining: AtomicBool,
    /// Held while the gauges are refreshed and read.
    scrape: Mutex<()>,
}

impl Admin {
    pub fn new(services: Services) -> Self {
        Self { services, warm: AtomicBool::new(false), draining: AtomicBool::new(false), scrape: Mutex::new(()) }
    }

    pub async fn serve(self: Arc<Self>, socket: TcpListener) {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let (stream, address) = accept(&socket).await;
            let admin = self.clone();
            Tasks::expendable(async move {
                let service =
                    service_fn(|request| std::future::ready(Ok::<_, Infallible>(admin.respond(&request, address))));
                let mut http = http1::Builder::new();
                let connection =
                    http.timer(TokioTimer::new()).keep_alive(false).serve_connection(TokioIo::new(stream), service);
                let _ = tokio::time::timeout(REQUEST_TIMEOUT, connection).await;
                drop(slot);
            });
        }
    }

    /// What keeps the replica from being ready.
    fn unready(&self) -> Option<&'static str> {
        let reasons = [
            (self.draining.load(Relaxed), "draining"),
            (!self.services.access.is_synced(), "waiting for the cluster's RBAC"),
            (!self.warm.load(Relaxed), "loading the types that the config marks warm"),
        ];
        reasons.into_iter().find(|(holds, _)| *holds).map(|(_, reason)| reason)
    }

    fn respond(&self, request: &Request<Incoming>, client: IpAddr) -> Response<Body> {
        let report = || Report::of(&self.services, self.unready().is_none());
        match request.uri().path() {
            "/livez" => page(StatusCode::OK, TEXT, "ok\n".into()),
            "/readyz" => match self.unready() {
                None => page(StatusCode::OK, TEXT, "ok\n".into()),
                Some(reason) => page(StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{reason}\n")),
            },
            "/metrics" => {
                let _scrape = self.scrape.lock();
                report().export(&self.services.metrics);
                tokens::export(&self.services);
                let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
                page(StatusCode::OK, format, self.services.metrics.encode())
            }
            // The port has to be open to probes and scrapers, but these name tenants.
            "/" | "/status" | "/status.json" if !client.is_loopback() => page(
                StatusCode::FORBIDDEN,
                TEXT,
                "the status page is served on loopback only; use a port-forward\n".into(),
            ),
            "/" | "/status" => page(StatusCode::OK, "text/html; charset=utf-8", include_str!("status.html").into()),
            "/status.json" => page(StatusCode::OK, "application/json", report().into_json()),
            _ => page(StatusCode::NOT_FOUND, TEXT, "try /livez, /readyz, /metrics, /status or /status.json\n".into()),
        }
    }
}

fn page(code: StatusCode, content_type: &'static str, text: String) -> Response<Body> {
    let mut response = Response::new(full_body(text));
    *response.status_mut() = code;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
