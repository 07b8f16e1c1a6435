//! The least that hyper and rustls need to deliver events: a server that copies one watch to every request,
//! and authenticates, authorizes and filters nothing.

use std::convert::Infallible;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures_util::stream::poll_fn;
use http::{Request, Response};
use http_body_util::StreamBody;
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite::TLS13_AES_128_GCM_SHA256, default_provider};
use serde::{Deserialize, Serialize};
use testbed::{Certificate, ControlPlane, Endpoint, PROTOBUF, Port, Tool, frame_outline, scratch_dir};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_rustls::TlsAcceptor;

use crate::objects::resource_version;
use crate::site::Front;

/// What its process is told.
#[derive(Serialize, Deserialize)]
struct Orders {
    listen: SocketAddr,
    cert: String,
    key: String,
    upstream: String,
    ca: String,
    token: String,
    watch: String,
    encoding: String,
}

/// Each with the revision after which it wants events.
type Watchers = Arc<Mutex<Vec<(u64, UnboundedSender<Bytes>)>>>;

/// Starts it in a process of its own, whose CPU can be read. `watch` is a path with its query.
pub async fn start(cluster: &ControlPlane, watch: String, encoding: &str) -> Result<Front> {
    let (port, dir, Certificate { cert, key }) = (Port::reserve()?, scratch_dir("bare")?, cluster.ca().server()?);
    let Endpoint { address: upstream, ca } = cluster.endpoint();
    let (token, encoding, file) = (cluster.admin_token().to_owned(), encoding.to_owned(), dir.path().join("orders"));
    let orders = Orders { listen: port.address(), cert, key, upstream, ca, token, watch, encoding };
    fs::write(&file, serde_json::to_vec(&orders)?)?;
    let tool = Tool::new(&std::env::current_exe()?, &cluster.admin_kubeconfig());
    let (program, endpoint) =
        (tool.args(["--bare-server"]).args([file]).spawn()?, cluster.endpoint().via(port.address()));
    program.process.wait_ready(|| async { endpoint.anonymous().connect().await.map(drop) }).await?;
    Ok(Front::of_yardstick(endpoint, program))
}

pub async fn serve(orders: &Path) -> Result<()> {
    let Orders { listen, cert, key, upstream, ca, token, watch, encoding } =
        serde_json::from_slice(&fs::read(orders)?)?;
    let client = Endpoint { address: upstream, ca }.client(&token);
    let mut watch = client.get(&watch).accept(&encoding).watch().await?;
    let (watchers, is_protobuf) = (Watchers::default(), encoding == PROTOBUF);
    let tls = acceptor(&Certificate { cert, key })?;
    tokio::spawn(accept(TcpListener::bind(listen).await?, tls, encoding.into(), watchers.clone()));
    let copy = async move {
        while let Some(event) = watch.line().await? {
            let revision = if is_protobuf { frame_outline(&event)?[2].parse()? } else { resource_version(&event)? };
            let mut watchers = watchers.lock().expect("not poisoned");
            watchers.retain(|(after, watcher)| revision <= *after || watcher.send(event.clone()).is_ok());
        }
        bail!("the API server ended the watch")
    };
    // On a worker, since wake-ups from the main thread would cost more than the proxy's do.
    tokio::spawn(copy).await?
}

fn acceptor(certificate: &Certificate) -> Result<TlsAcceptor> {
    let provider = CryptoProvider { cipher_suites: vec![TLS13_AES_128_GCM_SHA256], ..default_provider() };
    let config = rustls::ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    let mut config = config.with_no_client_auth().with_cert_resolver(certificate.resolver()?);
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}

async fn accept(listener: TcpListener, tls: TlsAcceptor, encoding: Arc<str>, watchers: Watchers) -> Result<()> {
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let (handshake, encoding, watchers) = (tls.accept(socket), encoding.clone(), watchers.clone());
        let subscribe = move |request: Request<Incoming>| {
            let query = request.uri().query().and_then(|query| query.strip_prefix("resourceVersion="));
            let after = query.and_then(|rest| rest.split('&').next()?.parse().ok()).context("no resourceVersion")?;
            let (sender, mut events) = unbounded_channel();
            watchers.lock().expect("not poisoned").push((after, sender));
            let frames = poll_fn(move |context| {
                events.poll_recv(context).map(|event| event.map(|event| Ok::<_, Infallible>(Frame::data(event))))
            });
            anyhow::Ok(Response::builder().header("content-type", &*encoding).body(StreamBody::new(frames))?)
        };
        let service = service_fn(move |request| std::future::ready(subscribe(request)));
        tokio::spawn(async move {
            let stream = TokioIo::new(handshake.await?);
            anyhow::Ok(http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await?)
        });
    }
}
