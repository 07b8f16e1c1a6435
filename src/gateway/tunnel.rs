//! Connections that have left HTTP: exec, attach and port-forward, and watches over WebSocket.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use super::{Gateway, exchange::Exchange, guarded::Guarded, supervisor::Supervised, websocket};
use crate::{
    api::Body,
    listener::Peer,
    stream::{Activity, Ending, Task},
};

/// Two TLS records each way.
const COPY_BUFFER: usize = 32 * 1024;
/// How long one direction may outlast the other.
const LINGER: Duration = Duration::from_secs(30);

/// Each holds its peer, so that it counts as a connection.
pub(super) enum Tunnel {
    /// Made only after the server's 101: an earlier pipe would let the client speak HTTP on the proxy's connection.
    Splice { client: OnUpgrade, server: OnUpgrade, peer: Arc<Peer> },
    /// The response's body goes over a WebSocket.
    Watch { client: OnUpgrade, peer: Arc<Peer> },
}

impl Gateway {
    pub(super) fn spawn_tunnel(&self, tunnel: Tunnel, body: Body, mut exchange: Exchange, supervised: Supervised) {
        Task::spawn(self.tasks.track_future(async move {
            exchange.supervise(supervised);
            match tunnel {
                Tunnel::Splice { client, server, peer } => {
                    splice(client, server, &exchange).await;
                    drop(peer);
                }
                Tunnel::Watch { client, peer } => {
                    websocket::relay(client, Guarded::new(body, exchange)).await;
                    drop(peer);
                }
            }
        }));
    }
}

async fn splice(client: OnUpgrade, server: OnUpgrade, exchange: &Exchange) {
    let (control, gate) = (&exchange.control, exchange.gate());
    let mut copying = pin!(async {
        let (client, server) = tokio::try_join!(client, server).ok()?;
        let (mut from_client, mut to_client) = tokio::io::split(TokioIo::new(client));
        let (mut from_server, mut to_server) = tokio::io::split(TokioIo::new(server));
        let mut upward = pin!(copy(&mut from_client, &mut to_server));
        let mut downward = pin!(copy(&mut from_server, &mut to_client));
        // Closing with unread input resets the connection, which can discard what is still on its way to the peer.
        let _ = tokio::select! {
            () = &mut upward => timeout(LINGER, downward).await,
            () = &mut downward => {
                let lingered = timeout(LINGER, upward).await;
                control.end(Ending::UpstreamEnded);
                lingered
            }
        };
        Some(())
    });
    poll_fn(|context| {
        control.register(context.waker());
        if control.ending().is_some() {
            return Poll::Ready(None);
        }
        let hold = gate.must_hold();
        control.note(if hold { Activity::Held } else { Activity::Waiting });
        if hold { Poll::Pending } else { copying.as_mut().poll(context) }
    })
    .await;
}

async fn copy(from: &mut (impl AsyncRead + Unpin), to: &mut (impl AsyncWrite + Unpin)) {
    let mut buffer = vec![0; COPY_BUFFER];
    // A failed read ends like a clean one: peers often close without TLS's last word, and all they sent must arrive.
    let mut open = true;
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        // Once the receiver has gone, the rest is read and dropped until the other direction has told the sender.
        open = open && to.write_all(&buffer[..length]).await.is_ok() && to.flush().await.is_ok();
    }
    let _ = to.shutdown().await;
}
