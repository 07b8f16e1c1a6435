//! A TCP relay that plays a faulty network.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

/// Faults apply to connections by their number, counted from 0 as they are accepted.
#[derive(Clone, Copy, Default)]
struct State {
    accepted: u64,
    stalled_below: u64,
    cut_below: u64,
}

/// Relays a loopback port to `target`, on the runtime that started it. Dropping it closes everything.
pub struct Relay {
    address: SocketAddr,
    state: watch::Sender<State>,
    task: JoinHandle<()>,
}

impl Relay {
    pub async fn start(target: SocketAddr) -> Result<Self> {
        Self::choosing(move || target).await
    }

    /// Asks for the target of each new connection.
    pub(crate) async fn choosing(target: impl Fn() -> SocketAddr + Send + 'static) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let state = watch::Sender::new(State::default());
        Ok(Self { address: listener.local_addr()?, task: tokio::spawn(accept(listener, target, state.clone())), state })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How many connections it has accepted so far.
    pub fn accepted(&self) -> u64 {
        self.state.borrow().accepted
    }

    /// Passes nothing on, over open and new connections alike, and closes none.
    pub fn stall(&self) {
        self.state.send_modify(|state| state.stalled_below = u64::MAX);
    }

    /// Stalls only the connections that are open now, as when a NAT forgets them.
    pub fn stall_open(&self) {
        self.state.send_modify(|state| state.stalled_below = state.accepted);
    }

    /// Ends a stall. No byte is lost.
    pub fn resume(&self) {
        self.state.send_modify(|state| state.stalled_below = 0);
    }

    /// Closes the connections that are open now. New ones are relayed.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.cut_below = state.accepted);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, target: impl Fn() -> SocketAddr, state: watch::Sender<State>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let number = state.borrow().accepted;
        state.send_modify(|state| state.accepted += 1);
        connections.spawn(relay(client, target(), number, state.subscribe()));
    }
}

async fn relay(
    mut client: TcpStream,
    target: SocketAddr,
    number: u64,
    mut state: watch::Receiver<State>,
) -> Result<()> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let outbound = copy(from_client, to_server, number, state.clone());
    let inbound = copy(from_server, to_client, number, state.clone());
    tokio::select! {
        biased;
        _ = state.wait_for(|state| number < state.cut_below) => Ok(()),
        copied = async { tokio::try_join!(outbound, inbound) } => copied.map(drop),
    }
}

async fn copy(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    number: u64,
    mut state: watch::Receiver<State>,
) -> Result<()> {
    let mut buffer = vec![0; 16 * 1024];
    loop {
        let read = from.read(&mut buffer).await;
        // A stall holds back the peer's close or reset too.
        state.wait_for(|state| number >= state.stalled_below).await?;
        match read? {
            0 => return Ok(to.shutdown().await?),
            length => to.write_all(&buffer[..length]).await?,
        }
    }
}
