//! A client's way to the replicas, through a balancer of connections or of requests.

use std::{net::Ipv4Addr, sync::Arc};

use http::{Request, Response, header};
use tokio::time::sleep;

use super::{
    network::{REPLICAS, millis},
    rights::User,
};
use crate::{
    api::{Body, empty_body},
    gateway::Gateway,
    listener::{Handler, Peer},
};

pub struct Client {
    pub user: User,
    pub replicas: [Arc<Gateway>; REPLICAS],
    pub balances_requests: bool,
    pub connection: Option<(usize, Arc<Peer>)>,
    pub random: fastrand::Rng,
}

impl Client {
    pub async fn get(&mut self, target: &str, steered_to: Option<usize>) -> (usize, Response<Body>) {
        sleep(millis(&mut self.random, 1..20)).await;
        let mut request = Request::get(target).header(header::AUTHORIZATION, format!("Bearer {}", self.user.name));
        let connect = |id| Arc::new(Peer::new(id, Ipv4Addr::LOCALHOST.into()));
        let chosen = steered_to.unwrap_or_else(|| self.random.usize(..REPLICAS));
        let (replica, peer) = if self.balances_requests {
            // All clients share the balancer's connection.
            request = request.header("x-forwarded-for", "127.0.0.2");
            (chosen, connect(0))
        } else {
            self.connection.get_or_insert_with(|| (chosen, connect(self.random.u64(1..)))).clone()
        };
        (replica, self.replicas[replica].clone().handle(request.body(empty_body()).unwrap(), peer).await)
    }
}
