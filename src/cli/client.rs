//! The client with which subcommands call a cluster or a proxy. It never repeats a call.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use kube_client::{
    Client,
    client::{Body, ConfigExt},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower::{BoxError, ServiceBuilder};

use crate::{
    files::WatchedFiles,
    kubeconfig::{Origin, Profile},
    pki,
};

/// The API server gives a request as long.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// An answer that is no success.
#[derive(Debug, thiserror::Error)]
#[error("{message} ({})", code.as_u16())]
pub struct Refusal {
    pub code: StatusCode,
    pub message: String,
}

pub fn profile(kubeconfig: Option<PathBuf>, context: Option<&str>) -> anyhow::Result<Profile> {
    Profile::load(&Origin::for_command(kubeconfig), context, &mut WatchedFiles::default())
}

pub fn server_of(profile: &Profile) -> String {
    profile.config.cluster_url.to_string().trim_end_matches('/').to_owned()
}

/// Put together here, since kube-client's own refuses some certificates and keys that kubectl presents.
pub fn connect(profile: Profile) -> anyhow::Result<Client> {
    let server_name = FixedServerNameResolver::new(profile.server_name()?);
    let Profile { config, certificate } = profile;
    let mut tls = config.rustls_client_config().context("the kubeconfig's certificates are unusable")?;
    if let Some(certificate) = certificate {
        tls.client_auth_cert_resolver = certificate.resolver;
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(config.connect_timeout);
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    let connector = connector.with_server_name_resolver(server_name).enable_http1().wrap_connector(tcp);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().context("the kubeconfig's credentials are unusable")?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).build::<_, Body>(connector));
    Ok(Client::new(service, config.default_namespace))
}

pub async fn get(client: &Client, target: &str, accept: &str) -> anyhow::Result<Response<Bytes>> {
    call(client, Request::get(target).header(header::ACCEPT, accept).body(Vec::new())?).await
}

/// Any answer but a success is a [`Refusal`].
pub async fn call(client: &Client, mut request: Request<Vec<u8>>) -> anyhow::Result<Response<Bytes>> {
    request.headers_mut().insert(header::USER_AGENT, HeaderValue::from_static("tenantmux"));
    let exchange = async {
        let (head, body) = client.send(request.map(Body::from)).await?.into_parts();
        Ok(Response::from_parts(head, body.collect_bytes().await?))
    };
    let reply = tokio::time::timeout(CALL_TIMEOUT, exchange).await.ok().context("no answer came in time")?;
    let reply = reply.map_err(failure)?;
    let code = reply.status();
    if code.is_success() {
        return Ok(reply);
    }
    let status: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let message = super::printable(status["message"].as_str().or(code.canonical_reason()).unwrap_or_default());
    Err(Refusal { code, message }.into())
}

/// The server stores bytes that are not UTF-8. The error quotes nothing, since the text may be a Secret.
pub fn parse<T: DeserializeOwned>(json: &[u8]) -> anyhow::Result<T> {
    serde_json::from_str(&String::from_utf8_lossy(json))
        .map_err(|error| anyhow!("the answer is not what Kubernetes would send, at column {}", error.column()))
}

/// Why a call got no answer, without the layers that passed the error on.
pub fn failure(error: kube_client::Error) -> anyhow::Error {
    let error = anyhow!(error);
    let refusal = error.chain().find_map(|cause| pki::tls_error(cause.downcast_ref()?));
    anyhow!(refusal.map_or_else(|| error.root_cause().to_string(), pki::explain))
}
