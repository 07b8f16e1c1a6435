//! An HTTP client that changes nothing: the path, query and headers go out as given, and nothing is retried.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{HeaderMap, Method, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::{Certificate, PATIENCE, PROTOBUF, Watch, protobuf};

/// A TLS server and the authority to trust for it.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// `HOST:PORT`.
    pub address: String,
    /// PEM.
    pub ca: String,
}

impl Endpoint {
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// The same server behind another address, such as a [`Relay`](crate::Relay)'s.
    #[must_use]
    pub fn via(&self, address: SocketAddr) -> Self {
        Self { address: address.to_string(), ca: self.ca.clone() }
    }

    /// An HTTP/2 client with a bearer token and a connection of its own.
    pub fn client(&self, token: &str) -> Client {
        self.anonymous().with_token(token)
    }

    pub fn anonymous(&self) -> Client {
        Client {
            endpoint: Arc::new(self.clone()),
            token: None,
            certificate: None,
            http1: false,
            window: None,
            shared: Arc::default(),
        }
    }
}

/// Over HTTP/2, a client and its clones share one connection, opened on first use and again after it closes.
/// Over HTTP/1.1, each request has its own.
#[derive(Clone)]
pub struct Client {
    endpoint: Arc<Endpoint>,
    token: Option<Arc<str>>,
    certificate: Option<Arc<Certificate>>,
    http1: bool,
    window: Option<u32>,
    shared: Arc<Mutex<Option<http2::SendRequest<Full<Bytes>>>>>,
}

impl Client {
    /// Another caller on the same connection.
    #[must_use]
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.into()), ..self.clone() }
    }

    #[must_use]
    pub fn with_certificate(&self, certificate: &Certificate) -> Self {
        Self { certificate: Some(Arc::new(certificate.clone())), ..self.on_new_connection() }
    }

    #[must_use]
    pub fn on_new_connection(&self) -> Self {
        Self { shared: Arc::default(), ..self.clone() }
    }

    /// On a new connection, where a response that nobody reads stalls after this many bytes.
    #[must_use]
    pub fn with_window(&self, bytes: u32) -> Self {
        Self { window: Some(bytes), ..self.on_new_connection() }
    }

    #[must_use]
    pub fn http1(&self) -> Self {
        Self { http1: true, ..self.clone() }
    }

    /// Starts a request. `target` is a path with its query.
    pub fn request(&self, method: Method, target: &str) -> Request {
        let head = http::Request::builder().method(method);
        let address = &self.endpoint.address;
        let head = if self.http1 {
            head.uri(target).header("host", address)
        } else {
            head.uri(format!("https://{address}{target}"))
        };
        Request { client: self.clone(), head, body: Bytes::new() }
    }

    pub fn get(&self, target: &str) -> Request {
        self.request(Method::GET, target)
    }

    pub fn post(&self, target: &str, body: &Value) -> Request {
        self.request(Method::POST, target).body("application/json", body.to_string())
    }

    pub fn put(&self, target: &str, body: &Value) -> Request {
        self.request(Method::PUT, target).body("application/json", body.to_string())
    }

    /// A JSON merge patch.
    pub fn patch(&self, target: &str, body: &Value) -> Request {
        self.request(Method::PATCH, target).body("application/merge-patch+json", body.to_string())
    }

    pub fn delete(&self, target: &str) -> Request {
        self.request(Method::DELETE, target)
    }

    /// Opens a watch. `target` includes `watch=1`.
    pub async fn watch(&self, target: &str) -> Result<Watch> {
        self.get(target).watch().await
    }

    /// A new TLS connection, for tests that write their own bytes.
    pub async fn connect(&self) -> Result<TlsStream<TcpStream>> {
        let Endpoint { address, ca } = &*self.endpoint;
        let mut roots = rustls::RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(ca.as_bytes()) {
            roots.add(certificate?)?;
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let mut config = match self.certificate.as_deref() {
            Some(certificate) => config.with_client_cert_resolver(certificate.resolver()?),
            None => config.with_no_client_auth(),
        };
        config.alpn_protocols = vec![if self.http1 { "http/1.1" } else { "h2" }.into()];

        let host = address.rsplit_once(':').context("the address has no port")?.0.trim_matches(['[', ']']);
        let socket = TcpStream::connect(address).await.with_context(|| format!("cannot connect to {address}"))?;
        socket.set_nodelay(true)?;
        let handshake = TlsConnector::from(Arc::new(config)).connect(ServerName::try_from(host.to_owned())?, socket);
        handshake.await.with_context(|| format!("TLS handshake with {address}"))
    }

    async fn dispatch(&self, request: http::Request<Full<Bytes>>) -> Result<Response<Incoming>> {
        if self.http1 {
            let (mut sender, connection) = http1::handshake(TokioIo::new(self.connect().await?)).await?;
            tokio::spawn(connection.with_upgrades());
            return Ok(sender.send_request(request).await?);
        }
        Ok(self.http2_sender().await?.send_request(request).await?)
    }

    async fn http2_sender(&self) -> Result<http2::SendRequest<Full<Bytes>>> {
        let mut shared = self.shared.lock().await;
        if let Some(sender) = shared.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(sender.clone());
        }
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            // As in Go's client: a stream that nobody reads must not block the others.
            .initial_connection_window_size(1 << 30)
            .initial_stream_window_size(self.window)
            .handshake(TokioIo::new(Box::pin(self.connect()).await?))
            .await?;
        tokio::spawn(connection);
        Ok(shared.insert(sender).clone())
    }
}

/// A request being built. Finish it with [`send`](Self::send), [`json`](Self::json), [`watch`](Self::watch) or
/// [`stream`](Self::stream).
#[must_use]
pub struct Request {
    client: Client,
    head: http::request::Builder,
    body: Bytes,
}

impl Request {
    /// Adds a header, after any others of that name. An `authorization` header replaces the client's token.
    pub fn header(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        Self { head: self.head.header(name, value.as_ref()), ..self }
    }

    pub fn accept(self, media_types: &str) -> Self {
        self.header("accept", media_types)
    }

    pub fn body(self, content_type: &str, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self.header("content-type", content_type) }
    }

    /// Returns at the response's headers, whatever its status.
    pub async fn stream(self) -> Result<Response<Incoming>> {
        let mut request = self.head.body(Full::new(self.body))?;
        if let Some(token) = &self.client.token {
            request.headers_mut().entry("authorization").or_insert(format!("Bearer {token}").try_into()?);
        }
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let response = tokio::time::timeout(PATIENCE, Box::pin(self.client.dispatch(request))).await;
        response.context("no response").flatten().with_context(|| format!("{method} {uri}"))
    }

    /// Reads the whole response, whatever its status.
    pub async fn send(self) -> Result<Reply> {
        Reply::read(self.stream().await?).await
    }

    /// The response's JSON. Fails unless the status is 2xx.
    pub async fn json(self) -> Result<Value> {
        self.send().await?.ok()?.json()
    }

    /// Reads the response as watch events. Fails unless the status is 200.
    pub async fn watch(self) -> Result<Watch> {
        let response = self.stream().await?;
        ensure!(response.status() == 200, "the watch was refused: {}", Reply::read(response).await?);
        Ok(Watch::new(response))
    }
}

/// A complete response.
#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub async fn read(response: Response<Incoming>) -> Result<Self> {
        let (head, body) = response.into_parts();
        let body =
            tokio::time::timeout(PATIENCE, body.collect()).await.context("the response's body never ended")??;
        Ok(Self { status: head.status.as_u16(), headers: head.headers, body: body.to_bytes() })
    }

    /// A GET without TLS, as the admin port wants.
    pub async fn from_plain_http(address: SocketAddr, target: &str) -> Result<Self> {
        Self::from_plain_request(address, http::Request::get(target), Bytes::new()).await
    }

    pub(crate) async fn from_plain_request(
        address: SocketAddr,
        head: http::request::Builder,
        body: Bytes,
    ) -> Result<Self> {
        let socket = TcpStream::connect(address).await.with_context(|| format!("cannot connect to {address}"))?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let request = head.header("host", address.to_string()).body(Full::new(body))?;
        Self::read(tokio::time::timeout(PATIENCE, sender.send_request(request)).await??).await
    }

    /// Fails unless the status is 2xx.
    pub fn ok(self) -> Result<Self> {
        ensure!((200..300).contains(&self.status), "{self}");
        Ok(self)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_slice(&self.body).with_context(|| format!("not JSON: {self}"))
    }

    /// JSON, or protobuf in the same shape, as the `Content-Type` says.
    pub fn decoded(&self) -> Result<Value> {
        if self.header("content-type") == Some(PROTOBUF) { protobuf::envelope(&self.body) } else { self.json() }
    }
}

impl std::fmt::Display for Reply {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "HTTP {}: {:.2000}", self.status, self.text().trim_end())
    }
}
