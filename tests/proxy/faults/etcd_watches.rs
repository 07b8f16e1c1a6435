//! Stands before etcd and can hold back what it sends on watches, which stalls the API server's watch cache.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use http::Request;
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Incoming, client, server, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

pub struct EtcdWatches {
    pub address: SocketAddr,
    pub are_held: watch::Sender<bool>,
    _task: AbortOnDropHandle<()>,
}

impl EtcdWatches {
    pub async fn before(etcd: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, (are_held, held)) = (listener.local_addr()?, watch::channel(false));
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                connections.spawn(relay(socket, etcd, held.clone()));
            }
        });
        Ok(Self { address, are_held, _task: AbortOnDropHandle::new(task) })
    }
}

async fn relay(socket: TcpStream, etcd: SocketAddr, held: watch::Receiver<bool>) -> Result<()> {
    let to_etcd = TcpStream::connect(etcd).await?;
    [&socket, &to_etcd].into_iter().try_for_each(|socket| socket.set_nodelay(true))?;
    let (sender, upstream) = client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(to_etcd)).await?;
    let service = service_fn(move |request: Request<Incoming>| {
        let (mut sender, held, is_watch) = (sender.clone(), held.clone(), request.uri().path().ends_with("/Watch"));
        let next = move |(mut body, mut held): (Incoming, watch::Receiver<bool>)| async move {
            let frame = body.frame().await?;
            held.wait_for(|held| !(*held && is_watch)).await.ok()?;
            Some((frame, (body, held)))
        };
        async move {
            let response = sender.send_request(request).await?;
            anyhow::Ok(response.map(|body| StreamBody::new(futures_util::stream::unfold((body, held), next))))
        }
    });
    let downstream = server::conn::http2::Builder::new(TokioExecutor::new());
    tokio::select! {
        closed = upstream => Ok(closed?),
        closed = downstream.serve_connection(TokioIo::new(socket), service) => Ok(closed?),
    }
}
