//! What each open stream's permission rests on, so that a change ends exactly the streams that it concerns.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Access, Question, Receipt,
    changes::Change,
    reviews::Selectors,
    view::{Elsewhere, View, World},
};
use crate::{
    api::{Attributes, Identity, Status},
    rbac::Subjects,
    stream::{Control, Ending, Recheck},
};

/// A stream that the index did not allow may have been let in just before the server learned of a revocation.
const FIRST_REVIEW: Duration = Duration::ZERO;

pub(super) enum Claim {
    /// One permission. `by_rbac` is false while only the server is known to allow it.
    Right { request: Box<Attributes>, selectors: Selectors, by_rbac: AtomicBool, reviewed: AtomicBool },
    /// A cluster-wide watch. `unconfirmed` is its view before any review took parts away.
    View { question: Question, elsewhere: Elsewhere, unconfirmed: View, receipt: Receipt },
}

pub struct Lease {
    identity: Arc<Identity>,
    claim: Claim,
    control: Arc<Control>,
    recheck: Recheck,
}

impl Lease {
    /// Notes that the client was given `revision` to resume from.
    pub fn hand_out(&self, revision: u64) {
        if let Claim::View { receipt, .. } = &self.claim {
            receipt.hand_out(revision);
        }
    }

    pub(super) fn reconsider(&self, world: &World) {
        let stands = match &self.claim {
            Claim::Right { request, by_rbac, .. } => {
                let allowed = world.index.allows(&self.identity, request);
                let was_allowed = by_rbac.fetch_or(allowed, Relaxed);
                // A cluster-wide watch that was forwarded ahead of its grant has skipped the resume check.
                let unchecked = request.verb == "watch" && request.namespace.is_empty();
                if was_allowed { allowed } else { !(allowed && unchecked) }
            }
            Claim::View { question, elsewhere, unconfirmed, .. } => world.view(question, *elsewhere) == *unconfirmed,
        };
        if !stands {
            self.control.end(Ending::ScopeChanged);
        }
    }

    /// A forwarded cluster-wide watch has no view to compare, so any change to its tenant's narrowing ends it.
    pub(super) fn reconsider_narrowing(&self, before: &World, now: &World) {
        if let Claim::Right { request, .. } = &self.claim
            && (request.verb, &*request.namespace) == ("watch", "")
            && before.namespaces_of(&self.identity) != now.namespaces_of(&self.identity)
        {
            self.control.end(Ending::ScopeChanged);
        }
    }

    /// The server's "yes" may have rested on a binding whose coming and going the index has missed.
    pub(super) fn distrust_server(&self) {
        if let Claim::Right { request, by_rbac, reviewed, .. } = &self.claim
            && !by_rbac.load(Relaxed)
        {
            reviewed.store(false, Relaxed);
            if request.verb == "watch" {
                self.control.end(Ending::ScopeChanged);
            }
        }
    }

    /// Whether a watch that resumed in doubt has to wait for its 410 in silence.
    pub fn must_hold(&self) -> bool {
        self.doubts().iter().any(|change| change.may_be_settled_elsewhere())
    }

    /// Only such a lease can ever hold its stream.
    pub fn is_doubted(&self) -> bool {
        !self.doubts().is_empty()
    }

    fn doubts(&self) -> &[Arc<Change>] {
        match &self.claim {
            Claim::View { receipt, .. } => &receipt.doubts,
            Claim::Right { .. } => &[],
        }
    }

    fn rests_on_rbac(&self) -> bool {
        match &self.claim {
            Claim::Right { by_rbac, .. } => by_rbac.load(Relaxed),
            Claim::View { elsewhere, .. } => *elsewhere == Elsewhere::default(),
        }
    }
}

/// Keeps a lease registered until it is dropped.
pub struct LeaseGuard {
    access: Arc<Access>,
    id: u64,
    pub lease: Arc<Lease>,
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        self.access.state.lock().leases.remove(&self.lease, self.id);
    }
}

/// Grouped by identity, which the streams of one token share, so that a change skips the others cheaply.
#[derive(Default)]
pub(super) struct Leases {
    by_identity: HashMap<usize, BTreeMap<u64, Arc<Lease>>>,
    last_id: u64,
}

impl Leases {
    fn insert(&mut self, lease: Arc<Lease>) -> u64 {
        self.last_id += 1;
        self.by_identity.entry(Arc::as_ptr(&lease.identity).addr()).or_default().insert(self.last_id, lease);
        self.last_id
    }

    fn remove(&mut self, lease: &Lease, id: u64) {
        let key = Arc::as_ptr(&lease.identity).addr();
        if self.by_identity.get_mut(&key).is_some_and(|leases| leases.remove(&id).is_some() && leases.is_empty()) {
            self.by_identity.remove(&key);
        }
    }

    /// `None` is everybody.
    pub fn of<'a>(&'a self, subjects: Option<&'a Subjects>) -> impl Iterator<Item = &'a Arc<Lease>> {
        let concerned = self.by_identity.values().filter(move |leases| {
            let first = leases.values().next();
            first.is_some_and(|lease| subjects.is_none_or(|subjects| subjects.includes(&lease.identity)))
        });
        concerned.flat_map(BTreeMap::values)
    }

    pub fn end_doubted(&self, change: &Arc<Change>) {
        let doubted =
            self.of(change.subjects.as_ref()).filter(|it| it.doubts().iter().any(|it| Arc::ptr_eq(it, change)));
        doubted.for_each(|lease| lease.control.end(Ending::ScopeChanged));
    }

    pub fn end_all(&self) {
        self.of(None).for_each(|lease| lease.control.end(Ending::ScopeChanged));
    }
}

impl Access {
    /// Registers a claim that was judged in `judged_in`, and catches up on what has changed since.
    pub(super) fn lease(
        self: &Arc<Self>,
        judged_in: &Arc<World>,
        identity: Arc<Identity>,
        claim: Claim,
        control: &Arc<Control>,
    ) -> LeaseGuard {
        let lease = Arc::new(Lease { identity, claim, control: control.clone(), recheck: Recheck::new() });
        let mut state = self.state.lock();
        if !Arc::ptr_eq(judged_in, &state.world) {
            lease.reconsider(&state.world);
        }
        if lease.doubts().iter().any(|change| change.is_settled()) {
            control.end(Ending::ScopeChanged);
        }
        LeaseGuard { access: self.clone(), id: state.leases.insert(lease.clone()), lease }
    }

    /// For a stream that the server authorizes, or that rests on a right to impersonate. Take it before forwarding.
    pub fn lease_right(
        self: &Arc<Self>,
        identity: &Arc<Identity>,
        request: Attributes,
        selectors: Selectors,
        control: &Arc<Control>,
    ) -> LeaseGuard {
        let world = self.world();
        let claim = Claim::right(world.index.allows(identity, &request), request, selectors);
        self.lease(&world, identity.clone(), claim, control)
    }

    /// Starts a review if the lease rests on more than RBAC and one is due. Returns whether its stream must hold.
    pub fn keep_reviewed(
        self: &Arc<Self>,
        lease: &Arc<Lease>,
        confirm: bool,
        interval: Duration,
        now: Instant,
    ) -> bool {
        if lease.rests_on_rbac() && !confirm {
            return false;
        }
        let unreviewed = matches!(&lease.claim, Claim::Right { reviewed, .. } if !reviewed.load(Relaxed));
        if lease.recheck.start(now, if unreviewed { FIRST_REVIEW } else { interval }) {
            let (access, lease) = (self.clone(), lease.clone());
            self.tasks.vital("the review of a stream's permission", async move {
                match access.still_allowed(&lease).await {
                    Ok(true) => lease.recheck.confirm(),
                    Ok(false) => lease.control.end(Ending::ScopeChanged),
                    Err(_) => {}
                }
                lease.recheck.finish();
            });
        }
        lease.recheck.is_overdue(now, interval)
    }

    async fn still_allowed(&self, lease: &Lease) -> Result<bool, Status> {
        let world = self.world();
        match &lease.claim {
            Claim::Right { request, selectors, reviewed, .. } if !reviewed.load(Relaxed) || !selectors.is_empty() => {
                let allowed = self.reviews.ask_with(&lease.identity, request, selectors).await?.allows();
                reviewed.store(true, Relaxed);
                Ok(allowed)
            }
            Claim::Right { request, .. } => self.reviews.confirms_yes(&world, &lease.identity, request).await,
            Claim::View { question, receipt, .. } => {
                let view = world.view(question, self.reviews.elsewhere(&world, question).await?);
                Ok(self.reviews.confirmed(&world, question, &view).await? == receipt.epoch.view)
            }
        }
    }
}

impl Claim {
    pub fn right(by_rbac: bool, request: Attributes, selectors: Selectors) -> Self {
        Self::Right {
            request: Box::new(request),
            selectors,
            by_rbac: AtomicBool::new(by_rbac),
            reviewed: AtomicBool::new(by_rbac),
        }
    }
}
