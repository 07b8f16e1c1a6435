//! Connections that have left HTTP: exec, attach and port-forward.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use crate::{
    call::{Gate, Tunnel},
    listener::Peer,
    stream::{Activity, Ending},
};

/// Two TLS records each way.
const COPY_BUFFER: usize = 32 * 1024;
/// How long one direction may outlast the other.
const LINGER: Duration = Duration::from_secs(30);

/// To be made only after the server's 101: an earlier pipe would let the client speak HTTP on the proxy's connection.
pub(super) fn splice(client: OnUpgrade, server: OnUpgrade, peer: Arc<Peer>) -> Tunnel {
    Box::new(|body, gate| {
        Box::pin(async move {
            pipe(client, server, &gate).await;
            // Until now it counts as a request and a connection.
            drop((body, peer));
        })
    })
}

async fn pipe(client: OnUpgrade, server: OnUpgrade, gate: &Gate) {
    let control = &gate.control;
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
