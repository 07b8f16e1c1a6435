//! The open HTTP/2 connections, and which requests may share one.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{CallersToken, Lane, SendError, checkup::Cargo, connection::Connection, mandate::Party};

/// Longer than a token that the server refuses can go on passing the reviews of another server.
const QUARANTINE: Duration = Duration::from_secs(60);

pub(super) struct Berths {
    feeds: Berth,
    own: CallsAndStreams,
    /// Without the proxy's client certificate, which would win over a caller's token.
    callers: CallsAndStreams,
    /// The same for tenants with a recent 401. The server ends a connection after each, and others' must last.
    quarantine: CallsAndStreams,
    quarantined: moka::sync::Cache<Arc<str>, ()>,
}

#[derive(Default)]
struct CallsAndStreams {
    calls: Berth,
    streams: Berth,
}

/// Connections of which any will do for a request.
#[derive(Default)]
pub(super) struct Berth {
    pub open: Mutex<Vec<Arc<Connection>>>,
    /// Held while dialling. It keeps the last failure, which those who waited for it share.
    pub dial: tokio::sync::Mutex<Option<(Instant, SendError)>>,
}

impl Berths {
    pub fn new() -> Self {
        let (feeds, own, callers, quarantine) = Default::default();
        let quarantined = moka::sync::Cache::builder().time_to_live(QUARANTINE).build();
        Self { feeds, own, callers, quarantine, quarantined }
    }

    pub fn of(&self, party: Party<'_>, lane: &Lane) -> (&Berth, Cargo) {
        let shared = match party {
            Party::Proxy if matches!(lane, Lane::Feed(_)) => return (&self.feeds, Cargo::Feeds),
            Party::Proxy => &self.own,
            Party::Caller(token) if !self.is_quarantined(token) => &self.callers,
            Party::Caller(_) | Party::Nobody => &self.quarantine,
        };
        if matches!(lane, Lane::Call) { (&shared.calls, Cargo::Calls) } else { (&shared.streams, Cargo::Streams) }
    }

    pub fn is_quarantined(&self, token: &CallersToken) -> bool {
        self.quarantined.contains_key(&token.tenant)
    }

    pub fn quarantine_tenant_of(&self, token: &CallersToken) {
        self.quarantined.insert(token.tenant.clone(), ());
    }
}

impl Berth {
    pub fn pick(&self, lane: &Lane) -> Option<Arc<Connection>> {
        let mut open = self.open.lock();
        let mut idle = 0;
        open.retain(|connection| {
            idle += usize::from(connection.streams() == 0);
            connection.is_in_service() && (connection.streams() > 0 || idle <= 2)
        });
        let has_room = |connection: &&Arc<Connection>| connection.streams() < connection.capacity;
        let Lane::Feed(affinity) = lane else { return open.iter().find(has_room).cloned() };
        // Half of a feed connection stays free for the probes of the feeds that are on it.
        let mut last = affinity.0.lock();
        let own = open.iter().filter(has_room).find(|connection| connection.link.is(&last));
        let chosen = own.or_else(|| open.iter().find(|it| it.streams() < it.capacity.div_ceil(2)))?;
        *last = chosen.link.clone();
        Some(chosen.clone())
    }
}
