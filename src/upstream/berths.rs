//! The open HTTP/2 connections, and which requests may share one.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::{CallersToken, Lane, SendError, checkup::Cargo, connection::Connection, mandate::Party};

/// Longer than a token that the server refuses can go on passing the reviews of another server.
const QUARANTINE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Berths {
    feeds: Arc<Berth>,
    own: CallsAndStreams,
    /// Without the proxy's client certificate, which would win over a caller's token.
    callers: CallsAndStreams,
    /// The same for each tenant with a recent 401. The server ends a connection after each, and others' must last.
    quarantines: Mutex<HashMap<Arc<str>, Quarantine>>,
}

struct Quarantine {
    until: Instant,
    berths: CallsAndStreams,
}

#[derive(Default)]
struct CallsAndStreams {
    calls: Arc<Berth>,
    streams: Arc<Berth>,
}

/// Connections of which any will do for a request.
#[derive(Default)]
pub(super) struct Berth {
    pub open: Mutex<Vec<Arc<Connection>>>,
    /// Held while dialling. It keeps the last failure, which those who waited for it share.
    pub dial: tokio::sync::Mutex<Option<(Instant, SendError)>>,
}

impl Berths {
    pub fn of(&self, party: Party<'_>, lane: &Lane) -> (Arc<Berth>, Cargo) {
        let choose = |pair: &CallsAndStreams| match lane {
            Lane::Call => (pair.calls.clone(), Cargo::Calls),
            _ => (pair.streams.clone(), Cargo::Streams),
        };
        match party {
            Party::Proxy if matches!(lane, Lane::Feed(_)) => (self.feeds.clone(), Cargo::Feeds),
            Party::Proxy => choose(&self.own),
            Party::Caller(token) => {
                choose(self.quarantines().get(&token.tenant).map_or(&self.callers, |it| &it.berths))
            }
            Party::Nobody => choose(&CallsAndStreams::default()),
        }
    }

    pub fn is_quarantined(&self, token: &CallersToken) -> bool {
        self.quarantines().contains_key(&token.tenant)
    }

    pub fn quarantine_tenant_of(&self, token: &CallersToken) {
        let until = Instant::now() + QUARANTINE;
        let mut quarantines = self.quarantines();
        let new = || Quarantine { until, berths: CallsAndStreams::default() };
        quarantines.entry(token.tenant.clone()).or_insert_with(new).until = until;
    }

    /// Drops those that are over, whose connections then close with their last stream.
    fn quarantines(&self) -> MutexGuard<'_, HashMap<Arc<str>, Quarantine>> {
        let (mut quarantines, now) = (self.quarantines.lock(), Instant::now());
        quarantines.retain(|_, quarantine| now < quarantine.until);
        quarantines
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
