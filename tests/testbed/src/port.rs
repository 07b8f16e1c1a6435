//! Loopback ports for programs that cannot pick their own, or must come back on the same one.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the ephemeral range, so that the kernel never gives one of these to a socket that asked for any port.
const CANDIDATES: Range<u16> = 20_000..32_000;

/// A free TCP port that no other testbed, in any process, takes while this value lives.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number is the lock: it leaves TCP free, and goes with its owner.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let attempt = |_| {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(CANDIDATES)));
            let lock = UdpSocket::bind(address).ok()?;
            TcpListener::bind(address).ok()?;
            Some(Self { address, _lock: lock })
        };
        (0..100).find_map(attempt).with_context(|| format!("no free loopback port in {CANDIDATES:?}"))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
