//! The most that a proxy's metrics showed during a row, and the memory that this entitles it to.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use testbed::Proxy;

use crate::usage::{KIB, MIB};

const INTERVAL: Duration = Duration::from_millis(250);

/// The two limits that bound memory, in bytes.
#[derive(Clone, Copy)]
pub struct Limits {
    pub max_bytes: f64,
    pub buffered_bytes: f64,
}

impl Limits {
    pub const DEFAULT: Self = Self { max_bytes: 2048.0 * MIB, buffered_bytes: 256.0 * MIB };
}

#[derive(Default)]
pub struct Peaks {
    cache_bytes: f64,
    watches: f64,
    connections: f64,
    pub reviews_per_second: f64,
}

impl Peaks {
    /// In bytes, as `docs/sizing.md` adds it up.
    pub fn memory_bound(&self, limits: Limits, unread_streams: usize) -> f64 {
        64.0 * MIB
            + 1.5 * self.cache_bytes.min(limits.max_bytes)
            + limits.buffered_bytes
            + 10.0 * KIB * self.watches
            + 50.0 * KIB * self.connections
            + 200.0 * KIB * unread_streams as f64
    }

    /// Scrapes the proxy until it is dropped. A proxy that does not answer only loses allowance.
    pub async fn follow(&mut self, proxy: &Proxy) -> std::convert::Infallible {
        let mut reviews = VecDeque::new();
        loop {
            if let Ok(metrics) = proxy.metrics().await {
                let value = |name: &str| metrics.sum(&format!("tenantmux_{name}"), &[]);
                self.cache_bytes = self.cache_bytes.max(value("cache_bytes")).max(value("feed_bytes"));
                self.watches = self.watches.max(value("watches"));
                self.connections = self.connections.max(value("connections"));

                let (now, total) = (Instant::now(), value("token_reviews_total") + value("access_reviews_total"));
                reviews.push_back((now, total));
                while let Some((then, earlier)) = reviews.pop_front_if(|(then, _)| now - *then >= 4 * INTERVAL) {
                    let rate = (total - earlier) / (now - then).as_secs_f64();
                    self.reviews_per_second = self.reviews_per_second.max(rate);
                }
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }
}
