//! Tenants, the unit of limits: a configured entry or one namespace of its pattern, else a ServiceAccount's
//! namespace, else the user.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

use crate::{
    api::{Identity, Status},
    config::{Config, Limits},
    metrics::OTHER,
    rate::RateLimit,
    stream::Budget,
};

const OWN_CALLS: usize = 8;
const OWN_CALL_WAIT: Duration = Duration::from_secs(20);
const PACED_LISTS: usize = 2;
const TRANSITIONS: usize = 4;
const IDLE_LIFE: Duration = Duration::from_secs(300);

pub struct Tenant {
    /// As `Config::tenant_name` gives it.
    pub name: Arc<str>,
    pub budget: Arc<Budget>,
    requests: AtomicU64,
    open: [AtomicUsize; 3],
    allowance: Mutex<Allowance>,
    own_calls: Semaphore,
    paced_lists: Semaphore,
    /// For preparing transitions, whose objects are paid for only once they have been found.
    pub transitions: Semaphore,
}

struct Allowance {
    limits: Limits,
    rate: RateLimit,
    last_request: Instant,
}

impl Allowance {
    fn new(limits: Limits) -> Self {
        Self { limits, rate: RateLimit::new(limits.requests_per_second, limits.burst), last_request: Instant::now() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Usage {
    /// A watch, a log or a tunnel.
    Stream,
    List,
    Call,
}

/// One open request, counted against its tenant until it is dropped.
pub struct Slot(Arc<Tenant>, Usage);

impl Slot {
    pub fn usage(&self) -> Usage {
        self.1
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.open[self.1 as usize].fetch_sub(1, Relaxed);
    }
}

impl Tenant {
    fn entry_name(&self) -> Option<&str> {
        self.name.split('/').next().filter(|entry| !entry.contains(':'))
    }

    /// Its name in metrics, which only the config can choose. Several tenants may share it.
    pub fn label(&self) -> &str {
        self.entry_name().unwrap_or(OTHER)
    }

    pub fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }

    pub fn streams(&self) -> usize {
        self.open[Usage::Stream as usize].load(Relaxed)
    }

    /// Runs work that may call the API server as the proxy. All tenants' logins share that account's priority there.
    pub async fn on_proxys_account<T, E: From<Status>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let _turn = self.wait_for(&self.own_calls, "look-ups").await?;
        work.await
    }

    /// To be taken first by such work if it sleeps between pages, so that it leaves most turns to the tenant's watches.
    pub async fn place_for_paced_list(&self) -> Result<SemaphorePermit<'_>, Status> {
        self.wait_for(&self.paced_lists, "lists of views or Namespaces").await
    }

    async fn wait_for<'a>(&self, places: &'a Semaphore, what: &str) -> Result<SemaphorePermit<'a>, Status> {
        let busy = || Status::too_many_requests("rate", format!("tenant {:?} has too many {what} waiting", self.name));
        timeout(OWN_CALL_WAIT, places.acquire()).await.ok().and_then(Result::ok).ok_or_else(busy)
    }

    pub fn open(self: &Arc<Self>, usage: Usage) -> Result<Slot, Status> {
        self.budget.check()?;
        let limits = self.allowance.lock().limits;
        let (limit, cause, what) = match usage {
            Usage::Stream => (limits.watches, "watches", "watches and other streams (limits.watches)"),
            Usage::List => (limits.concurrent_lists, "lists", "lists (limits.concurrentLists)"),
            Usage::Call => (limits.concurrent_lists, "lists", "other requests (limits.concurrentLists)"),
        };
        match self.open[usage as usize].fetch_update(Relaxed, Relaxed, |open| (open < limit).then_some(open + 1)) {
            Ok(_) => Ok(Slot(self.clone(), usage)),
            Err(_) => {
                Err(Status::too_many_requests(cause, format!("tenant {:?} already has {limit} open {what}", self.name)))
            }
        }
    }
}

/// The name of the tenant that an identity belongs to.
pub fn name_of(config: &Config, identity: &Identity) -> Arc<str> {
    config.tenant_name(identity)
}

#[derive(Default)]
pub struct Tenants(DashMap<Arc<str>, Arc<Tenant>>);

impl Tenants {
    fn find(&self, config: &Config, identity: &Identity) -> (Arc<Tenant>, Limits) {
        let entry = config.tenant_of(identity.user(), identity.groups());
        let limits = config.limits(entry);
        let name = name_of(config, identity);
        let known = self.0.get(&name).map(|tenant| tenant.clone());
        let tenant = known.unwrap_or_else(|| self.add(name, limits));
        tenant.budget.set_limit(limits.buffered_bytes);
        (tenant, limits)
    }

    /// Also for a request that was not admitted.
    pub fn budget_of(&self, config: &Config, identity: &Identity) -> Arc<Budget> {
        self.find(config, identity).0.budget.clone()
    }

    /// Counts one request against the identity's tenant.
    pub fn admit(&self, config: &Config, identity: &Identity) -> Result<Arc<Tenant>, Status> {
        let (tenant, limits) = self.find(config, identity);
        tenant.requests.fetch_add(1, Relaxed);
        let mut allowance = tenant.allowance.lock();
        if allowance.limits != limits {
            *allowance = Allowance::new(limits);
        }
        allowance.last_request = Instant::now();
        if !allowance.rate.take(1) {
            let (name, rate) = (&tenant.name, limits.requests_per_second);
            let message = format!("tenant {name:?} is over its {rate} requests a second (limits.requestsPerSecond)");
            return Err(Status::too_many_requests("rate", message));
        }
        drop(allowance);
        Ok(tenant)
    }

    fn add(&self, name: Arc<str>, limits: Limits) -> Arc<Tenant> {
        let tenant = self.0.entry(name.clone()).or_insert_with(|| {
            let allowance = Mutex::new(Allowance::new(limits));
            Arc::new(Tenant {
                name,
                budget: Arc::default(),
                requests: AtomicU64::new(0),
                open: Default::default(),
                own_calls: Semaphore::new(OWN_CALLS),
                paced_lists: Semaphore::new(PACED_LISTS),
                transitions: Semaphore::new(TRANSITIONS),
                allowance,
            })
        });
        tenant.clone()
    }

    /// Other limits are taken up by the next request. This one also binds watches that are already open.
    pub fn reconfigure(&self, config: &Config) {
        let entries: HashMap<_, _> = config.tenants.iter().map(|entry| (&*entry.name, entry)).collect();
        for tenant in &self.0 {
            let entry = tenant.entry_name().and_then(|name| entries.get(name).copied());
            tenant.budget.set_limit(config.limits(entry).buffered_bytes);
        }
    }

    pub fn all(&self) -> Vec<Arc<Tenant>> {
        self.0.iter().map(|tenant| tenant.clone()).collect()
    }

    pub fn forget_idle(&self) {
        self.0.retain(|_, tenant| {
            // Unread responses outlast their requests.
            let is_in_use = Arc::strong_count(tenant) > 1 || tenant.budget.used() > 0;
            is_in_use || tenant.allowance.lock().last_request.elapsed() < IDLE_LIFE
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_patterns_tenants_share_a_label_and_are_forgotten_once_idle() {
        let entry = "{name: teams, match: {users: ['system:serviceaccount:*:argocd']}}";
        let (config, tenants) = (Config::parse(format!("tenants: [{entry}]").as_bytes()).unwrap(), Tenants::default());
        let admit = |user: &str| tenants.admit(&config, &Identity::of_user(user).unwrap()).unwrap();
        for number in 0..1000 {
            assert_eq!(admit(&format!("system:serviceaccount:team-{number}:argocd")).label(), "teams");
        }
        for lookalike in ["teams", "teams/a", "system:serviceaccount:teams:other", "system:serviceaccount:a/b:argocd"] {
            assert_eq!(admit(lookalike).label(), "other", "{lookalike}");
        }
        let _watch = admit("system:serviceaccount:team-7:argocd").open(Usage::Stream).unwrap();
        let unread = admit("system:serviceaccount:team-8:argocd").budget.hold("a response");

        tokio::time::advance(IDLE_LIFE).await;
        tenants.forget_idle();
        assert_eq!(tenants.all().len(), 2);
        drop(unread);
        tenants.forget_idle();
        assert_eq!(tenants.all().iter().map(|tenant| &*tenant.name).collect::<Vec<_>>(), ["teams/team-7"]);
    }
}
