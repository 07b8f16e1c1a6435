//! Fetches an issuer's keys by OIDC discovery, over HTTPS only.

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http::{Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, RootCertStore, pki_types::ServerName};
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    config::JwtAuthenticator,
    pki::{self, Pem},
    tasks::Tasks,
};

/// Large issuers publish a few tens of kilobytes.
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

pub(super) struct Discovery {
    issuer: String,
    url: String,
    tls: TlsConnector,
}

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    jwks_uri: String,
}

impl Discovery {
    pub fn new(config: &JwtAuthenticator) -> anyhow::Result<Self> {
        let roots = match &config.certificate_authority {
            Some(pem) => configured_roots(pem)?,
            None => system_roots()?,
        };
        let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let standard_url = || format!("{}/.well-known/openid-configuration", config.url.trim_end_matches('/'));
        Ok(Self {
            issuer: config.url.clone(),
            url: config.discovery_url.clone().unwrap_or_else(standard_url),
            tls: Arc::new(tls).into(),
        })
    }

    pub async fn jwks(&self) -> anyhow::Result<Bytes> {
        let document = self.get(&self.url).await.with_context(|| format!("fetching {}", self.url))?;
        let Metadata { issuer, jwks_uri } =
            serde_json::from_slice(&document).with_context(|| format!("{} is no discovery document", self.url))?;
        ensure!(issuer == self.issuer, "{} describes the issuer {issuer:?}, not {:?}", self.url, self.issuer);
        self.get(&jwks_uri).await.with_context(|| format!("fetching {jwks_uri:?}"))
    }

    async fn get(&self, url: &str) -> anyhow::Result<Bytes> {
        let url: Uri = url.parse()?;
        let authority = url.authority().filter(|_| url.scheme_str() == Some("https")).context("not an https URL")?;
        let host = authority.host().trim_matches(['[', ']']);
        let tcp = TcpStream::connect((host, authority.port_u16().unwrap_or(443))).await?;
        let tls = self.tls.connect(ServerName::try_from(host.to_owned())?, tcp).await;
        let tls = tls.map_err(|error| match pki::tls_error(&error) {
            Some(refusal) => anyhow!(pki::explain(refusal)),
            None => error.into(),
        })?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(tls)).await?;
        let _connection = AbortOnDropHandle::new(Tasks::expendable(connection));

        let request = Request::get(url.path_and_query().map_or("/", |path| path.as_str()))
            .header(header::HOST, authority.as_str())
            .header(header::ACCEPT, "application/json, application/jwk-set+json")
            .header(header::USER_AGENT, concat!("tenantmux/", env!("CARGO_PKG_VERSION")))
            .body(Empty::<Bytes>::new())?;
        let response = sender.send_request(request).await?;
        ensure!(response.status() == StatusCode::OK, "the answer was {}", response.status());
        let body = Limited::new(response.into_body(), MAX_DOCUMENT_BYTES).collect().await;
        Ok(body.map_err(|error| anyhow!(error))?.to_bytes())
    }
}

fn configured_roots(pem: &str) -> anyhow::Result<RootCertStore> {
    ensure!(pem.trim().contains('\n'), "write `certificateAuthority: |` to keep the PEM's line breaks");
    Pem::new("certificateAuthority", pem.as_bytes()).authorities()
}

fn system_roots() -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    ensure!(!roots.is_empty(), "this system has no root certificates; set certificateAuthority or SSL_CERT_FILE");
    Ok(roots)
}
