//! `kubectl proxy`, which is Go's reverse proxy. Its clients speak HTTP/1.1, without TLS or a credential.

use anyhow::Result;
use bytes::Bytes;
use http::{Method, Request};
use http_body_util::Full;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use testbed::{ControlPlane, Credential, Endpoint, Port, Reply, scratch_dir};

use crate::site::Front;

/// It sends every request on with `token`.
pub async fn start(cluster: &ControlPlane, token: &str) -> Result<Front> {
    let (port, dir) = (Port::reserve()?, scratch_dir("kubectl-proxy")?);
    let kubeconfig = dir.path().join("kubeconfig");
    cluster.endpoint().write_kubeconfig(&kubeconfig, Credential::Token(token), None)?;
    let address = port.address();
    let program = cluster.kubectl(&kubeconfig).args(["proxy", &format!("--port={}", address.port())]).spawn()?;
    program.process.wait_ready(|| async { Reply::from_plain_http(address, "/version").await?.ok().map(drop) }).await?;
    Ok(Front::of_yardstick(cluster.endpoint().via(address), program))
}

/// Keeps its connections open, and has one for each request in flight.
pub struct PlainClient {
    address: String,
    pool: legacy::Client<HttpConnector, Full<Bytes>>,
}

impl PlainClient {
    pub fn new(endpoint: &Endpoint) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self { address: endpoint.address.clone(), pool: legacy::Client::builder(TokioExecutor::new()).build(connector) }
    }

    pub async fn send(&self, method: Method, path: &str, content_type: &str, body: String) -> Result<Reply> {
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = request.header("content-type", content_type).body(body.into())?;
        Reply::read(self.pool.request(request).await?).await
    }
}
