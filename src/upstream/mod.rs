//! Requests to the API server, as the proxy or as a caller.

mod berths;
mod checkup;
mod connection;
mod error;
mod link;
mod mandate;
mod pool;
mod release;
mod settings;
mod upload;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
pub use error::{Refusal, SendError, UpstreamError};
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, header};
pub use link::Link;
pub use mandate::{CallersToken, Mandate};
use parking_lot::Mutex;
pub use pool::Pool;
pub use release::Release;
use serde::de::DeserializeOwned;
pub use settings::SettingsSource;
use tokio::time::{Instant, sleep_until};
pub use upload::Payer;

use crate::api::{Body, RequestInfo, Status, empty_body, full_body, impersonation, read_body};

pub const JSON: &str = "application/json";
/// The server adds this header once it has accepted a request's credential and its impersonation.
pub const ACCEPTED: HeaderName = HeaderName::from_static("x-kubernetes-pf-flowschema-uid");
const USER_AGENT: &str = concat!("tenantmux/", env!("CARGO_PKG_VERSION"));
/// For reviews and discovery, which a healthy server answers in milliseconds.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A review that the server has put off waits this long at most. Beyond that, its caller is told when to come back.
const THROTTLE_PATIENCE: Duration = Duration::from_secs(5);
/// A page is 500 objects of at most a few megabytes, though far smaller in practice.
const MAX_REPLY_BYTES: usize = 1 << 30;
/// For discovery and definitions. The server stores no object above 3 MiB.
const MAX_DOCUMENT_BYTES: usize = 8 << 20;

/// Lanes share no connection, so that tenants' streams cannot hold up feeds or writes.
#[derive(Clone)]
pub enum Lane {
    Feed(Affinity),
    Call,
    Stream,
    /// A new HTTP/1.1 connection.
    Upgrade,
    /// The same without the proxy's credential. The server would end an HTTP/2 connection after each such request.
    Anonymous,
}

/// Keeps a feed's requests on one connection, and so on one API server, for as long as that is in service.
#[derive(Clone, Default)]
pub struct Affinity(Arc<Mutex<Link>>);

impl Affinity {
    /// The connection of the last request.
    pub fn link(&self) -> Link {
        self.0.lock().clone()
    }
}

/// Carries a request, whose URI is a path and query, with the proxy's credential. The server processes it at most once.
pub trait Transport: Send + Sync {
    fn send(&self, lane: Lane, request: Request<Body>) -> BoxFuture<'_, Result<Response<Body>, SendError>>;

    /// The same with a caller's token, on a connection that has no credential of the proxy's.
    fn send_with<'a>(
        &'a self,
        _token: &'a CallersToken,
        _lane: Lane,
        _request: Request<Body>,
    ) -> BoxFuture<'a, Result<Response<Body>, SendError>> {
        Box::pin(async { Err(SendError::unsent("this transport has only the proxy's credential")) })
    }

    /// How often a server that carries watches is to show that it has etcd, if the transport checks that.
    fn check_servers_every(&self, _interval: Duration) {}
}

#[derive(Clone)]
pub struct Upstream {
    transport: Arc<dyn Transport>,
    /// The server has asked for no review before this.
    reviews_resume: Arc<Mutex<Instant>>,
}

impl Upstream {
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self { transport, reviews_resume: Arc::new(Mutex::new(Instant::now())) }
    }

    pub fn check_servers_every(&self, interval: Duration) {
        self.transport.check_servers_every(interval);
    }

    pub async fn send_anonymous(&self, request: Request<Body>) -> Result<Response<Body>, SendError> {
        self.transport.send(Lane::Anonymous, request).await
    }

    /// The only way to send a request for a caller.
    pub async fn send_as(
        &self,
        mandate: &Mandate,
        lane: Lane,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, SendError> {
        let headers = request.headers_mut();
        match mandate {
            Mandate::Impersonation(identity) => {
                impersonation::apply(identity, headers).map_err(SendError::unsent)?;
                self.transport.send(lane, request).await
            }
            Mandate::Token(token) => {
                impersonation::repeat(token.impersonation.as_ref(), headers).map_err(SendError::unsent)?;
                let response = self.transport.send_with(token, lane, request).await?;
                if is_unauthenticated(&response) {
                    token.doubt();
                }
                Ok(response)
            }
        }
    }

    /// Opens a GET as a caller, or without a `mandate` as the proxy. Any answer but a success is an error.
    pub async fn open(
        &self,
        mandate: Option<&Mandate>,
        lane: Lane,
        target: &str,
        accept: &'static str,
    ) -> Result<Response<Body>, UpstreamError> {
        let request = own_request(Method::GET, target, accept, empty_body())?;
        let response = match mandate {
            Some(mandate) => self.send_as(mandate, lane, request).await?,
            None => self.transport.send(lane, request).await?,
        };
        match response.status() {
            code if code.is_success() => Ok(response),
            // A tenant must not give up on its own credential over this.
            StatusCode::UNAUTHORIZED => Err(mandate.map_or_else(UpstreamError::credential_refused, Mandate::refused)),
            code => {
                let (headers, reply) = read_reply(response).await?;
                Err(UpstreamError::refused(code, &headers, &reply))
            }
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, lane: Lane, target: &str) -> Result<T, UpstreamError> {
        let reading = async {
            let body = self.open(None, lane, target, JSON).await?.into_body();
            parse(&read_body(body, MAX_DOCUMENT_BYTES).await.map_err(SendError::unanswered)?)
        };
        within(CALL_TIMEOUT, reading).await
    }

    /// Creates a review as the proxy. Any answer but 201 is an outage, never a verdict.
    pub async fn review<T: DeserializeOwned>(
        &self,
        path: &str,
        review: &serde_json::Value,
    ) -> Result<T, UpstreamError> {
        let patience = Instant::now() + THROTTLE_PATIENCE;
        loop {
            let resume = *self.reviews_resume.lock();
            if resume > patience {
                let status = Status::too_many_requests("upstream", "the API server is throttling the proxy's reviews");
                return Err(UpstreamError::Refused(Refusal::Throttled, status.retry_after(resume - Instant::now())));
            } else if resume > Instant::now() {
                sleep_until(resume).await;
                continue;
            }
            let mut request = own_request(Method::POST, path, JSON, full_body(review.to_string()))?;
            request.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
            let (code, (headers, reply)) = within(CALL_TIMEOUT, async {
                let response = self.transport.send(Lane::Call, request).await?;
                Ok::<_, UpstreamError>((response.status(), read_reply(response).await?))
            })
            .await?;
            if code == StatusCode::CREATED {
                return parse(&reply);
            }
            let Some(delay) = UpstreamError::refused(code, &headers, &reply).delay() else {
                return Err(UpstreamError::unavailable(format!(
                    "the API server answered {code} to the proxy's POST {path}"
                )));
            };
            let mut resume = self.reviews_resume.lock();
            *resume = (*resume).max(Instant::now() + delay);
        }
    }

    /// A starting server refuses everybody for a moment, so a refusal counts only if this is true.
    pub async fn is_ready(&self, lane: Lane) -> bool {
        within(CALL_TIMEOUT, self.open(None, lane, "/readyz", "*/*")).await.is_ok()
    }
}

/// Every request that the proxy words is made here, so that no text of a caller's can lead one to another path.
pub fn own_request(
    method: Method,
    target: &str,
    accept: &'static str,
    body: Body,
) -> Result<Request<Body>, UpstreamError> {
    if !RequestInfo::is_plain_path(target.split_once('?').map_or(target, |(path, _)| path)) {
        return Err(UpstreamError::Refused(Refusal::NotFound, Status::not_found()));
    }
    let request = Request::builder().method(method).uri(target);
    let request = request.header(header::ACCEPT, accept).header(header::USER_AGENT, USER_AGENT);
    request.body(body).map_err(|error| UpstreamError::Refused(Refusal::BadRequest, Status::bad_request(error)))
}

/// Whether the server has refused the request's credential. On a stream, such a 401 may also be a workload's.
fn is_unauthenticated(response: &Response<Body>) -> bool {
    response.status() == StatusCode::UNAUTHORIZED && !response.headers().contains_key(ACCEPTED)
}

pub async fn read_reply(response: Response<Body>) -> Result<(HeaderMap, Bytes), UpstreamError> {
    let (parts, body) = response.into_parts();
    Ok((parts.headers, read_body(body, MAX_REPLY_BYTES).await.map_err(SendError::unanswered)?))
}

pub fn parse<'a, T: serde::Deserialize<'a>>(reply: &'a [u8]) -> Result<T, UpstreamError> {
    // serde's message can quote the input, which may belong to another tenant.
    serde_json::from_slice(reply).map_err(|error| {
        UpstreamError::unreadable(format!("the API server's reply is unreadable at column {}", error.column()))
    })
}

pub async fn within<T, E: From<UpstreamError>>(
    limit: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let late =
        |_| UpstreamError::unavailable(format!("the API server did not answer within {} s", limit.as_secs_f32()));
    tokio::time::timeout(limit, call).await.map_err(late)?
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::TypeKey;

    #[test]
    fn no_text_leads_a_request_to_another_path() {
        let is_sent = |path: String| own_request(Method::GET, &format!("{path}?a=%2F"), JSON, empty_body()).is_ok();
        for text in ["a", "a:b?c#é", "a/secrets", "a%2Fsecrets", ".", "..", &"a".repeat(513)] {
            for [group, version, resource, namespace] in
                [[text, "v", "r", "n"], ["g", text, "r", "n"], ["g", "v", text, "n"], ["g", "v", "r", text]]
            {
                let path = TypeKey::new(group, version, resource).path(namespace);
                assert_eq!(is_sent(path), ["a", "a:b?c#é"].contains(&text), "{text}");
            }
        }
    }
}
