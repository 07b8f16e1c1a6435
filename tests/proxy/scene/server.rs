//! A TLS server on loopback that answers with a closure.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use testbed::{Authority, ControlPlane};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

pub type Answer = Response<UnsyncBoxBody<Bytes, anyhow::Error>>;

pub struct Server {
    pub address: SocketAddr,
    going_away: Arc<Notify>,
    task: JoinHandle<()>,
}

impl Server {
    pub async fn start<F>(
        ca: &Authority,
        answer: impl Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Result<Answer>> + Send + 'static,
    {
        let serving = ca.server()?;
        let chain = vec![CertificateDer::from_pem_slice(serving.cert.as_bytes())?];
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(serving.key.as_bytes())?)?;
        config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let going_away = Arc::new(Notify::new());
        let signal = going_away.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let (acceptor, service) = (acceptor.clone(), hyper::service::service_fn(answer.clone()));
                let told_to_go = signal.clone().notified_owned();
                connections.spawn(async move {
                    socket.set_nodelay(true)?;
                    let stream = TokioIo::new(acceptor.accept(socket).await?);
                    let mut builder = auto::Builder::new(TokioExecutor::new());
                    builder.http2().max_header_list_size(1 << 20);
                    let mut connection = std::pin::pin!(builder.serve_connection(stream, service));
                    tokio::select! {
                        outcome = connection.as_mut() => return outcome,
                        () = told_to_go => connection.as_mut().graceful_shutdown(),
                    }
                    connection.await
                });
            }
        });
        Ok(Self { address, going_away, task })
    }

    /// Makes it the aggregated API of a group, behind a Service that is named after the group's first label.
    pub async fn register_api(&self, cluster: &ControlPlane, group: &str, version: &str) -> Result<()> {
        let name = group.split('.').next();
        let service =
            json!({"metadata": {"name": name}, "spec": {"type": "ExternalName", "externalName": "localhost"}});
        cluster.create("/api/v1/namespaces/default/services", &service).await?;
        let spec = json!({
            "group": group, "version": version, "groupPriorityMinimum": 100, "versionPriority": 1,
            "service": {"namespace": "default", "name": name, "port": self.address.port()},
            "insecureSkipTLSVerify": true,
        });
        let registration = json!({"metadata": {"name": format!("{version}.{group}")}, "spec": spec});
        cluster.create("/apis/apiregistration.k8s.io/v1/apiservices", &registration).await?;
        Ok(())
    }

    /// Sends GOAWAY on the connections that are open now.
    pub fn go_away(&self) {
        self.going_away.notify_waiters();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub fn json_reply(code: u16, body: &Value) -> Result<Answer> {
    let body = Full::new(Bytes::from(format!("{body}\n"))).map_err(anyhow::Error::from).boxed_unsync();
    Ok(Response::builder().status(code).header("content-type", "application/json").body(body)?)
}
