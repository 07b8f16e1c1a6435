//! One seed's run: a cluster, two replicas and a few informers, a time of writes and faults, and then calm.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{
    bounds,
    client::Client,
    cluster::Kind,
    disturbance::Disturber,
    informer::{Informer, Start, Store},
    interest::Interest,
    network::{Network, REPLICAS, millis, one_in, pick},
    rights::USERS,
    server::Server,
    setting::{COLOURS, NAMESPACES, STALENESS_BOUND},
};
use crate::{
    access::MAX_LOG_BYTES, app::Replica, config::Config, gateway::Gateway, metrics::Metrics, upstream::Upstream,
};

const INFORMERS: usize = 4;
const TIME_TO_CONVERGE: Duration = Duration::from_secs(120);

/// What a run has put to the test.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tally {
    pub events: usize,
    pub transitions: u64,
}

pub async fn run(seed: u64) -> Result<Tally, String> {
    let mut random = Rng::with_seed(seed);
    let network = Arc::new(Network::default());
    network.state().favours_transitions = seed.is_multiple_of(3);
    let has_views = seed % 5 == 4;
    network.state().has_views = has_views;
    let mut disturber = Disturber::new(network.clone(), random.fork());
    disturber.populate();
    tokio::spawn(renew_lease(network.clone(), millis(&mut random, 2000..10_000)));
    // The smaller holds about four changes.
    MAX_LOG_BYTES.set(if seed.is_multiple_of(4) { 1500 } else { 1 << 20 });
    let replicas = start_replicas(&network, &random_config(&mut random), &mut random);
    let start = |id| start_informer(id, Habits::random(&mut random, has_views), &network, &replicas, &mut random);
    let informers: Vec<_> = (0..INFORMERS).map(start).collect();

    // Later changes of rights make clients list again, which would hide the harm that an earlier one did.
    let only_writes_at = Instant::now() + millis(&mut random, 4000..20_000);
    let calm_at = only_writes_at + millis(&mut random, 0..20_000);
    while Instant::now() < calm_at {
        sleep(millis(&mut random, 0..1200)).await;
        if Instant::now() < only_writes_at { disturber.act() } else { disturber.write_object() }
    }
    note!("calm begins");
    let events = converge(&network, &informers).await?;
    Ok(Tally { events, transitions: network.state().transitions.iter().sum() })
}

/// Returns the number of events that informers received.
pub async fn converge(network: &Network, informers: &[(Interest, Arc<Mutex<Store>>)]) -> Result<usize, String> {
    let calm_at = Instant::now();
    network.state().calm = true;
    loop {
        sleep(Duration::from_secs(1)).await;
        if let Some(violation) = network.state().violation.take() {
            return Err(violation);
        }
        match informers.iter().enumerate().find_map(|(id, (interest, store))| {
            let (share, store) = (interest.share(&network.state().cluster), store.lock());
            let may_relay = network.state().may_relay;
            let may_be_refused = may_relay && interest.needs_cache(&network.state().cluster);
            let agrees = (store.refused && (share.is_none() || may_be_refused))
                || (store.watching && share.as_ref() == Some(&store.objects));
            (!agrees).then(|| format!("informer {id} did not converge on {share:?}: it has {store:?}"))
        }) {
            None => return Ok(informers.iter().map(|(_, store)| store.lock().events).sum()),
            Some(difference) if calm_at.elapsed() > TIME_TO_CONVERGE => return Err(difference),
            Some(_) => {}
        }
    }
}

pub async fn renew_lease(network: Arc<Network>, interval: Duration) {
    loop {
        network.state().cluster.renew_lease();
        sleep(interval).await;
    }
}

pub fn config() -> Config {
    static CONFIG: LazyLock<Config> = LazyLock::new(|| {
        let tenants = USERS.map(|user| {
            let namespaces = user.narrowed_to.map(|names| format!(", namespaces: {names:?}")).unwrap_or_default();
            let unreadable = if user.wants_empty { "empty" } else { "forbidden" };
            format!("{{name: {0}, match: {{users: [{0}]}}, unreadable: {unreadable}{namespaces}}}", user.name)
        });
        let (tenants, bound) = (tenants.join(", "), STALENESS_BOUND.as_secs());
        Config::parse(format!("{{tenants: [{tenants}], authorization: {{stalenessBound: {bound}s}}}}").as_bytes())
            .unwrap()
    });
    CONFIG.clone()
}

fn random_config(random: &mut Rng) -> Config {
    let mut config = config();
    if one_in(random, 4) {
        // About three events.
        config.cache.history_bytes = 1000;
    }
    if one_in(random, 4) {
        config.cache.idle_timeout = Duration::from_secs(2);
    }
    if one_in(random, 5) {
        // From less than one namespace to nearly all.
        config.cache.max_bytes = random.usize(1000..5000);
    }
    note!("{:?}", config.cache);
    config
}

pub fn start_replicas(network: &Arc<Network>, config: &Config, random: &mut Rng) -> [Arc<Gateway>; REPLICAS] {
    let has_tables = random.bool();
    network.state().may_relay = config.cache.max_bytes < 1 << 20;
    std::array::from_fn(|replica| {
        let server = Server { network: network.clone(), replica, has_tables, random: random.fork().into() };
        let metrics = Arc::new(Metrics::new());
        let started = Replica::start(Upstream::new(Arc::new(server)), config.clone(), metrics.clone(), None).unwrap();
        let gateway = started.gateway.clone();
        tokio::spawn(bounds::check(network.clone(), replica, started, metrics, config.cache.max_bytes));
        gateway
    })
}

#[derive(Clone, Copy, Debug)]
pub struct Habits {
    pub interest: Interest,
    pub start: Start,
    pub balances_requests: bool,
}

impl Habits {
    fn random(random: &mut Rng, has_views: bool) -> Self {
        let mut interest = Interest {
            user: pick(random, &USERS),
            kind: if one_in(random, 8) { Kind::Secret } else { Kind::ConfigMap },
            namespace: one_in(random, 5).then(|| pick(random, &NAMESPACES)),
            colour: one_in(random, 3).then(|| pick(random, &COLOURS)),
        };
        if has_views {
            (interest.kind, interest.namespace) = (Kind::PersistentVolume, None);
        }
        let start = pick(random, &[Start::List, Start::PagedList, Start::StreamingList]);
        Self { interest, start, balances_requests: random.bool() }
    }
}

pub fn start_informer(
    id: usize,
    habits: Habits,
    network: &Arc<Network>,
    replicas: &[Arc<Gateway>; REPLICAS],
    random: &mut Rng,
) -> (Interest, Arc<Mutex<Store>>) {
    note!("informer {id}: {habits:?}");
    let Habits { interest, start, balances_requests } = habits;
    let balances_requests = balances_requests && !network.state().favours_transitions;
    let (user, replicas, patience) = (interest.user, replicas.clone(), pick(random, &[4, 20, 60]));
    let client = Client { user, replicas, balances_requests, connection: None, random: random.fork() };
    let (network, store, random) = (network.clone(), Arc::<Mutex<Store>>::default(), random.fork());
    let informer =
        Informer { id, interest, start, client, network, store: store.clone(), random, patience, revision: None };
    tokio::spawn(informer.run());
    (interest, store)
}
