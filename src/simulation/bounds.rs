//! What a replica holds, against its limits in bytes.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::network::Network;
use crate::{access::MAX_LOG_BYTES, app::Replica, metrics::Metrics};

/// Also keeps the count of the replica's transitions.
pub async fn check(network: Arc<Network>, id: usize, replica: Replica, metrics: Arc<Metrics>, max_cache_bytes: usize) {
    loop {
        let held = [
            ("the log of RBAC changes", usize::try_from(metrics.rbac_log_bytes.get()).unwrap(), MAX_LOG_BYTES.get()),
            ("the cache", replica.services.feeds.cached_bytes(), max_cache_bytes),
        ];
        for (what, bytes, limit) in held.into_iter().filter(|(_, bytes, limit)| bytes > limit) {
            network.violated(format!("{what} of replica {id} holds {bytes} bytes, which is over {limit}"));
        }
        network.state().transitions[id] = metrics.share_changes.get();
        sleep(Duration::from_millis(250)).await;
    }
}
