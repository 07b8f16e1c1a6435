//! Deciding a request. `None` means that the server is to decide, and to word the refusal.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    Access,
    grant::{Basis, Grant, Terms, Viewed},
    question::{Elsewhere, Question},
    reviews::requests_for,
    views::{Snapshot, Standing, View, Views},
    world::World,
};
use crate::{
    api::{Attributes, Identity, Status, TypeKey},
    feed::Scope,
    rbac::{Criterion, Share},
};

/// What a caller may get through its views.
pub struct Gettable {
    pub scope: Scope,
    world: Arc<World>,
}

/// Why the proxy itself answers a cluster-wide read with an error.
pub enum NoGrant {
    /// The config leaves the caller none of its share.
    NarrowedAway(Status),
    /// It cannot be decided now.
    Undecided(Status),
}

impl From<Status> for NoGrant {
    fn from(status: Status) -> Self {
        Self::Undecided(status)
    }
}

impl From<NoGrant> for Status {
    fn from(error: NoGrant) -> Self {
        let (NoGrant::NarrowedAway(status) | NoGrant::Undecided(status)) = error;
        status
    }
}

impl Access {
    pub fn rbac_allows(&self, identity: &Identity, request: &Attributes) -> bool {
        self.world.load().index.allows(identity, request)
    }

    /// Whether `allows` would now take a "yes" of `rbac_allows` without a review.
    pub fn rbacs_yes_is_final(&self) -> bool {
        !self.is_holding() && !self.world.load().config.authorization.confirm
    }

    /// As the server would decide, for a permission that it is never asked about: a caller's own impersonation.
    pub async fn allows(&self, identity: &Arc<Identity>, request: &Attributes) -> Result<bool, Status> {
        let (is_holding, world) = (self.is_holding(), self.world());
        if is_holding {
            self.reviews.ask(&world, identity, request).await?.allows()
        } else if !world.index.allows(identity, request) {
            self.reviews.overrules_no(&world, identity, request).await?.allows()
        } else if world.config.authorization.confirm {
            self.reviews.confirms_yes(&world, identity, request).await
        } else {
            Ok(true)
        }
    }

    pub async fn server_is_at_least(&self, minor: u32) -> Result<bool, Status> {
        self.reviews.server_is_at_least(minor).await
    }

    /// For a read of one namespace, which is all or nothing.
    pub async fn decide_namespaced(
        self: &Arc<Self>,
        identity: &Arc<Identity>,
        request: &Attributes,
    ) -> Result<Option<Grant>, Status> {
        self.pulse.await_proof().await;
        let (began, world) = (Instant::now(), self.world());
        if !world.index.allows(identity, request)
            || (world.config.authorization.confirm && !self.reviews.confirms_yes(&world, identity, request).await?)
        {
            return Ok(None);
        }
        self.canary.offer(identity, || request.clone());
        let share = Share::default().of_parts(&[(&request.namespace, &request.name)]);
        let listable = request.verb == "list" || world.index.allows(identity, &request.with_verb("list"));
        Ok(Some(Grant {
            scope: self.issuer.issue(Arc::new(share)),
            terms: Terms { exact: true, narrowed: false, listable },
            access: self.clone(),
            world,
            identity: identity.clone(),
            began,
            basis: Basis::Namespaced(request.clone()),
        }))
    }

    /// Whether a type that turned out not to exist would have been served, so that the caller should get 404.
    pub fn would_serve(&self, question: &Question) -> bool {
        let view = View::of(&self.world(), question);
        view.answers_empty
            || !view.list.is_empty()
            || !view.watch.is_empty()
            || self.names_views(&question.identity, &question.kind.key)
    }

    /// Whether `identity` may have been granted a view of `kind`. It takes no look-up of the type.
    pub fn names_views(&self, identity: &Identity, kind: &TypeKey) -> bool {
        self.world.load().index.views_of(identity, kind).any(|name| Criterion::of_type(name, kind, false).is_ok())
    }

    /// The objects that the verb `tenantmux:view` lets the caller get. A right to list others does not add to them.
    pub async fn decide_gets(&self, question: &Question) -> Result<Option<Gettable>, Status> {
        self.pulse.await_proof().await;
        self.until_fresh().await?;
        let world = self.world();
        let criteria = question.criteria(&world.index, &question.settings(&world.config));
        let mut share = Arc::new(Share::default().with_criteria(criteria));
        if world.config.authorization.confirm {
            share = self.reviews.confirmed_share(&world, question, "get", &share).await?;
        }
        Ok((!share.is_empty()).then(|| Gettable { scope: self.issuer.issue(share), world }))
    }

    /// Whether RBAC and the config are still those that decided it.
    pub async fn is_unchanged(&self, gettable: &Gettable) -> Result<bool, Status> {
        self.pulse.await_proof().await;
        self.until_fresh().await?;
        Ok(Arc::ptr_eq(&self.world(), &gettable.world))
    }

    /// The kept view, and what it is now.
    pub(super) fn current_view(&self, question: &Question) -> Result<(Arc<Standing>, Arc<Snapshot>), Status> {
        loop {
            let standing = self.standing(question)?;
            let now = standing.now();
            if !now.is_abandoned {
                return Ok((standing, now));
            }
        }
    }

    /// Only the first to ask computes it, on its own task.
    fn standing(&self, question: &Question) -> Result<Arc<Standing>, Status> {
        if let Some(standing) = self.views.find(question) {
            return Ok(standing);
        }
        let world = self.world();
        let source = Views::source_of(question).map(|wider| self.standing(&wider)).transpose()?;
        let draft = self.views.draft(world, question, source.as_deref());
        let mut state = self.state.lock();
        self.views.keep(&mut state.roster, &self.world(), draft)
    }

    pub async fn decide_cluster_wide(
        self: &Arc<Self>,
        mut question: Question,
        verb: &'static str,
    ) -> Result<Option<Grant>, NoGrant> {
        self.pulse.await_proof().await;
        self.until_fresh().await?;
        let began = Instant::now();
        let world = self.world();
        let (identity, request) = (question.identity.clone(), question.attributes(verb));
        let is_refused = |view: &View| view.share(verb).is_empty() && !view.answers_empty;
        let (mut standing, mut granted) = self.current_view(&question)?;
        if is_refused(&granted.view) && granted.settings.narrowing.is_none() {
            return Ok(None);
        }

        let is_guess;
        (question.elsewhere, is_guess) = self.reviews.elsewhere(&world, &question).await?;
        if question.elsewhere != Elsewhere::default() {
            (standing, granted) = self.current_view(&question)?;
        }
        let (narrowing, granted) = (&granted.settings.narrowing, granted.view.clone());
        let served = self.reviews.confirmed(&world, &question, &granted).await?;
        if is_refused(&served) {
            let Some(patterns) = narrowing else { return Ok(None) };
            let why =
                format!("the proxy narrows your cluster-wide reads to the namespaces {patterns}, and none is readable");
            return Err(NoGrant::NarrowedAway(Status::forbidden(identity.user(), &request, Some(&why))));
        }

        let served = if served == granted { granted.clone() } else { self.views.shared(&standing, served) };
        let share = served.share(verb).clone();
        if !share.is_empty() {
            self.canary.offer(&identity, || {
                let mut requests = requests_for(&world, &question, verb, &share);
                requests.swap_remove(fastrand::usize(..requests.len()))
            });
        }
        let server_allows = question.elsewhere.allows(verb) || world.index.allows(&identity, &request);
        let terms = Terms {
            exact: server_allows && narrowing.is_none() && !share.is_empty() && share.criteria().is_none(),
            narrowed: narrowing.is_some(),
            listable: Arc::ptr_eq(&share, &served.list) || share.without(&served.list).is_empty(),
        };
        let timeline = Box::pin(self.timeline_of(&question.kind, &standing)).await?;
        let (epoch, other_groups) = self.ledger.enter(&question, served.digest());
        let viewed = Viewed { standing, granted, served, epoch, other_groups, timeline, is_guess };
        let (scope, basis) = (self.issuer.issue(share), Basis::ClusterWide(viewed));
        Ok(Some(Grant { scope, terms, access: self.clone(), world, identity, began, basis }))
    }
}
