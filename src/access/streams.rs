//! Registering an open stream's lease, and having the server review those that rest on more than RBAC.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Access,
    leases::{Claim, Lease, Right},
    question::{Elsewhere, Question},
    resume::Window,
    reviews::{Selectors, authorizer_failed},
    views::View,
    world::World,
};
use crate::{
    api::{Attributes, Identity, Status},
    stream::Control,
};

/// A stream that the index did not allow may have been let in just before the server learned of a revocation.
const FIRST_REVIEW: Duration = Duration::ZERO;
/// For a watch that began while an authorizer was failing, and so may lack a part of its view.
const GUESS_REVIEW: Duration = Duration::from_secs(5);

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

impl Access {
    /// Registers a lease that was judged in `judged_in`.
    pub(super) fn register(self: &Arc<Self>, lease: Lease, judged_in: &Arc<World>) -> LeaseGuard {
        let (lease, mut state) = (Arc::new(lease), self.state.lock());
        let world = Some(self.world()).filter(|world| !Arc::ptr_eq(world, judged_in));
        LeaseGuard { access: self.clone(), id: state.leases.insert(&lease, world.as_deref()), lease }
    }

    /// Takes up the changes that have reached a watch. The lock makes sure that they have been applied in full.
    pub fn begin_adoption(&self, lease: &Lease) -> Option<Window> {
        let _state = self.state.lock();
        lease.take_pending()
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
        self.register(Lease::new(identity.clone(), claim, control.clone()), &world)
    }

    /// Starts a review if the lease rests on more than RBAC and one is due. Returns whether its stream must hold.
    pub fn keep_reviewed(
        self: &Arc<Self>,
        lease: &Arc<Lease>,
        confirm: bool,
        interval: Duration,
        now: Instant,
    ) -> bool {
        let (needs_reviews, is_guess) =
            (confirm || !lease.rests_on_rbac(), lease.watch().is_some_and(|it| it.is_guess));
        if !needs_reviews && !is_guess {
            return false;
        }
        let pause = match lease.right() {
            Some(right) if !right.reviewed.load(Relaxed) => FIRST_REVIEW,
            _ if is_guess => GUESS_REVIEW.min(interval),
            _ => interval,
        };
        if lease.recheck.start(now, pause) {
            let (access, lease) = (self.clone(), lease.clone());
            self.tasks.vital("the review of a stream's permission", async move {
                match access.still_stands(&lease).await {
                    Ok(true) => lease.recheck.confirm(),
                    Ok(false) => lease.end(),
                    Err(_) => {}
                }
                lease.recheck.finish();
            });
        }
        needs_reviews && lease.recheck.is_overdue(now, interval)
    }

    async fn still_stands(&self, lease: &Lease) -> Result<bool, Status> {
        match &lease.claim {
            Claim::Right(right) => self.still_allowed(&lease.identity, right).await,
            Claim::Watch(watch) => {
                let (question, granted, served) = {
                    let watch = watch.lock();
                    // The view is shared with other identities of this user and groups, but reviews are not.
                    let question = Question { identity: lease.identity.clone(), ..watch.standing.question.clone() };
                    (question, watch.granted.clone(), watch.served.clone())
                };
                let (reviewed, is_guess) = self.reviewed_view(question).await?;
                let mut watch = watch.lock();
                watch.is_guess &= is_guess || reviewed != served;
                // A change of RBAC meanwhile is adopted, with reviews of its own.
                Ok(reviewed == served || watch.standing.now().view != granted)
            }
        }
    }

    async fn still_allowed(&self, identity: &Arc<Identity>, right: &Right) -> Result<bool, Status> {
        let (world, Right { request, selectors, reviewed, .. }) = (self.world(), right);
        if reviewed.load(Relaxed) && selectors.is_empty() {
            return self.reviews.confirms_yes(&world, identity, request).await;
        }
        let allowed = self.reviews.ask_with(&world, identity, request, selectors).await?.allows()?;
        reviewed.store(true, Relaxed);
        Ok(allowed)
    }

    /// Also returns whether it is a guess.
    async fn reviewed_view(&self, mut question: Question) -> Result<(View, bool), Status> {
        let world = self.world();
        let (elsewhere, is_guess) = self.reviews.elsewhere(&world, &question).await?;
        if is_guess && question.elsewhere != Elsewhere::default() {
            return Err(authorizer_failed());
        }
        question.elsewhere = elsewhere;
        let (_, granted) = self.current_view(&question)?;
        Ok((self.reviews.confirmed(&world, &question, &granted.view).await?, is_guess))
    }
}
