//! Upstream servers that kubectl would use and the proxy cannot. It stops, and names the cause and the cure.

use std::sync::Arc;

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::future::try_join_all;
use serde_json::json;
use testbed::{Certificate, ControlPlane};
use tokio::{io::AsyncWriteExt, net::TcpListener};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::expect_exit;

/// Shakes hands, and does no more.
async fn doorman(identity: &Certificate, protocols: &[&str]) -> Result<(String, AbortOnDropHandle<()>)> {
    let mut config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(identity.resolver()?);
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    let (acceptor, listener) = (TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await?);
    let url = format!("https://{}", listener.local_addr()?);
    let task = tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            if let Ok(mut stream) = acceptor.accept(socket).await {
                let _ = stream.shutdown().await;
            }
        }
    });
    Ok((url, AbortOnDropHandle::new(task)))
}

#[tokio::test]
async fn a_server_that_cannot_be_used_stops_start_up_with_the_cure() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (issued, ca) = (cluster.ca().server()?, cluster.ca().pem());
    let (marked_ca, unmarked) = (Certificate::self_signed(true)?, Certificate::self_signed(false)?);
    let cases: [(_, _, &[&str], _); 5] = [
        (&issued, &issued.cert, &["h2"], "Trust the CA that signed it"),
        (&marked_ca, &marked_ca.cert, &["h2"], "basicConstraints=CA:FALSE"),
        (&issued, &ca, &["http/1.1"], "does not offer HTTP/2"),
        (&issued, &ca, &[], "does not offer HTTP/2"),
        // The cure of the second case gets past the certificate.
        (&unmarked, &unmarked.cert, &[], "does not offer HTTP/2"),
    ];
    let attempts = cases.map(async |(identity, trusted, protocols, cure)| {
        let (url, _doorman) = doorman(identity, protocols).await?;
        let entry = json!({"server": url, "certificate-authority-data": STANDARD.encode(trusted)});
        expect_exit(crate::proxy().kubeconfig(&entry, &json!({"token": "any"})), cluster, cure).await
    });
    try_join_all(attempts).await.map(drop)
}
