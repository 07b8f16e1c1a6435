//! Who holds the replica's connections, and which one gives way when all are taken and another client arrives.
//!
//! A newcomer's tenant is not known until it has shown a credential, so room is made before that: by a stranger if
//! strangers are many, else by the heaviest tenant. A greedy tenant that reconnects thus displaces only itself.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use parking_lot::Mutex;

use crate::{accounts::Accounts, metrics::Metrics, stream::Task};

/// How many of the heaviest tenants are searched for a connection that can give way.
const CANDIDATES: usize = 32;

/// The order in which a tenant's connections give way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Idle {
        since: u64,
    },
    /// The newest goes first, so that a tenant that keeps reconnecting leaves its settled streams alone.
    Busy(std::cmp::Reverse<u64>),
}

struct Connection {
    address: IpAddr,
    /// `None` for a stranger, which has shown no valid credential yet.
    charged: Option<(Arc<str>, Rank)>,
    /// Open requests by tenant. Behind a balancer there can be several tenants.
    requests: HashMap<Arc<str>, usize>,
    task: Option<Task>,
}

#[derive(Default)]
struct Table {
    connections: HashMap<u64, Connection>,
    strangers: Accounts<IpAddr, u64, ()>,
    tenants: Accounts<Arc<str>, Rank, u64>,
    clock: u64,
}

impl Table {
    fn remove(&mut self, id: u64) -> Option<Connection> {
        let connection = self.connections.remove(&id)?;
        match &connection.charged {
            Some((tenant, rank)) => _ = self.tenants.remove(tenant, *rank),
            None => _ = self.strangers.remove(&connection.address, id),
        }
        Some(connection)
    }

    /// Charges a connection to the lightest tenant that is using it, which a heavy one then cannot get it closed for.
    /// An idle one is charged to `last_user`.
    fn recharge(&mut self, id: u64, last_user: &Arc<str>) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        match connection.charged.take() {
            Some((tenant, rank)) => _ = self.tenants.remove(&tenant, rank),
            None => _ = self.strangers.remove(&connection.address, id),
        }
        self.clock += 1;
        let (tenant, rank) = match connection.requests.keys().min_by_key(|tenant| self.tenants.weight_of(tenant)) {
            Some(lightest) => (lightest, Rank::Busy(std::cmp::Reverse(id))),
            None => (last_user, Rank::Idle { since: self.clock }),
        };
        self.tenants.insert(tenant, rank, id, 1);
        connection.charged = Some((tenant.clone(), rank));
    }

    /// Takes out the connection that gives way. Nobody loses its only one.
    fn displace(&mut self, limit: usize) -> Option<Connection> {
        let strangers = self.strangers.total();
        // Strangers can cost the tenants this many connections, and a newcomer outlasts as many later arrivals.
        let lobby = (limit / 16).max((limit / 2).min(64)).max(1);
        let mean = self.tenants.total().div_ceil(self.tenants.holders().max(1));
        let gives_way = |(_, held, rank): &(&Arc<str>, usize, Rank)| {
            *held > 1 && (matches!(rank, Rank::Idle { .. }) || *held > limit / 4 || *held > 2 * mean)
        };
        let of_tenant = self.tenants.ranked().rev().take(CANDIDATES).find(gives_way).filter(|_| strangers <= lobby);
        let id = match of_tenant {
            Some((tenant, _, rank)) => self.tenants.remove(&tenant.clone(), rank)?,
            None => self.strangers.ranked().next_back().filter(|_| strangers > 1)?.2,
        };
        self.remove(id)
    }
}

pub(super) struct Seats {
    limit: usize,
    metrics: Arc<Metrics>,
    table: Mutex<Table>,
}

impl Seats {
    pub fn new(limit: usize, metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self { limit, metrics, table: Mutex::default() })
    }

    /// `None` if all are taken and nobody has to give way. Later connections must have higher IDs.
    pub fn take(self: &Arc<Self>, id: u64, address: IpAddr) -> Option<Seat> {
        let mut table = self.table.lock();
        let mut displaced = None;
        if table.connections.len() >= self.limit {
            let Some(connection) = table.displace(self.limit) else {
                self.metrics.refusals.count("connections");
                return None;
            };
            self.metrics.refusals.count("displaced");
            displaced = connection.task;
        } else {
            self.metrics.connections.inc();
        }
        table.connections.insert(id, Connection { address, charged: None, requests: HashMap::new(), task: None });
        table.strangers.insert(&address, id, (), 1);
        drop(table);
        displaced.inspect(Task::cut);
        Some(Seat { seats: self.clone(), id })
    }

    /// Names the current task as the one to cut if the connection is displaced.
    fn occupy(&self, id: u64) -> bool {
        self.table.lock().connections.get_mut(&id).map(|connection| connection.task = Task::current()).is_some()
    }
}

/// One connection's place, given up on drop.
pub(super) struct Seat {
    seats: Arc<Seats>,
    id: u64,
}

impl Seat {
    /// For the task that serves the connection. Returns false if it has already been displaced.
    pub fn occupy(&self) -> bool {
        self.seats.occupy(self.id)
    }

    pub fn begin_request(&self, tenant: &Arc<str>) -> OpenRequest {
        let mut table = self.seats.table.lock();
        if let Some(connection) = table.connections.get_mut(&self.id) {
            let open = connection.requests.entry(tenant.clone()).or_default();
            *open += 1;
            if *open == 1 {
                table.recharge(self.id, tenant);
            }
        }
        OpenRequest { seats: self.seats.clone(), id: self.id, tenant: tenant.clone() }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if self.seats.table.lock().remove(self.id).is_some() {
            self.seats.metrics.connections.dec();
        }
    }
}

/// Keeps a connection busy for a tenant until it is dropped.
pub struct OpenRequest {
    seats: Arc<Seats>,
    id: u64,
    tenant: Arc<str>,
}

impl OpenRequest {
    /// For a tunnel's task, which has the socket from now on. Returns false if the connection has been displaced.
    pub fn take_over_connection(&self) -> bool {
        self.seats.occupy(self.id)
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let mut table = self.seats.table.lock();
        let Some(connection) = table.connections.get_mut(&self.id) else { return };
        let Some(open) = connection.requests.get_mut(&self.tenant) else { return };
        *open -= 1;
        if *open == 0 {
            connection.requests.remove(&self.tenant);
            table.recharge(self.id, &self.tenant);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fills a replica, and returns the position of the connection that gives way to one more.
    ///
    /// Each word is a connection: a digit for a stranger's address, or its users, in capitals while they are busy.
    fn displaced(connections: &str) -> Option<usize> {
        let words: Vec<_> = connections.split(' ').collect();
        let seats = Seats::new(words.len(), Arc::new(Metrics::new()));
        let (mut taken, mut open) = (Vec::new(), Vec::new());
        for (id, word) in (0..).zip(words) {
            let seat = seats.take(id, [10, 0, 0, word.parse().unwrap_or(0)].into()).unwrap();
            for user in word.chars().filter(char::is_ascii_alphabetic) {
                let request = seat.begin_request(&user.to_lowercase().to_string().into());
                open.extend(user.is_uppercase().then_some(request));
            }
            taken.push(seat);
        }
        let newcomer = seats.take(99, [10, 0, 0, 99].into());
        let position = taken.iter().position(|seat| !seat.occupy());
        assert_eq!(newcomer.is_some(), position.is_some());
        drop((taken, newcomer, open));
        let table = seats.table.lock();
        assert_eq!((table.tenants.total(), table.strangers.total(), seats.metrics.connections.get()), (0, 0, 0));
        position
    }

    #[test]
    fn who_gives_way() {
        for (connections, expected, why) in [
            ("n n G g g G", Some(3), "the heaviest tenant's, idle for longest"),
            ("n n G G G G", Some(5), "its newest, if all are busy"),
            ("A A A B B B C C C D D D", None, "evenly spread and busy"),
            ("A A A B B B C C C D d E", Some(10), "evenly spread, but one is idle"),
            ("A A A A A B C D E F G H I J K L M N O P", Some(4), "far above the mean"),
            ("a b c 1", None, "nobody's only one"),
            ("g g 1 2 2 2", Some(3), "many strangers: the oldest of the heaviest address"),
            ("1 2 G G G G", Some(5), "a few strangers may be neighbours who are logging in"),
            ("A B C D 1 1", Some(4), "but they go if no tenant does"),
            ("G G G GN", Some(2), "not one that a lighter tenant is using"),
            ("G G G NG", Some(2), "whoever came first"),
            ("G G G nG", Some(3), "unless it has finished"),
        ] {
            assert_eq!(displaced(connections), expected, "{connections}: {why}");
        }
        assert!(displaced("GH GH GH GH").is_some(), "sharing between two names is no shelter");
    }
}
