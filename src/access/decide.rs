//! Deciding a list or a watch, and the grant that lets it be served.

use std::{ops::RangeInclusive, sync::Arc};

use super::{
    Access, LeaseGuard, Question, Receipt,
    changes::Change,
    leases::Claim,
    ledger::Epoch,
    reviews::request_for,
    view::{Elsewhere, View, World},
};
use crate::{
    api::{Attributes, Identity, Status},
    feed::Scope,
    rbac::Share,
    stream::{Control, Ending},
};

#[cfg(test)]
thread_local! {
    /// The simulation turns this off, to show that it notices.
    pub static RESUME_CHECK: std::cell::Cell<bool> = const { std::cell::Cell::new(true) };
}

/// Permission to serve one read.
pub struct Grant {
    /// Empty only for a tenant that asked for empty answers.
    pub scope: Scope,
    pub terms: Terms,
    access: Arc<Access>,
    world: Arc<World>,
    identity: Arc<Identity>,
    basis: Basis,
}

/// How a grant relates to what the server would do.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// Whether the server would give the same answer, so that the request can be forwarded instead.
    pub exact: bool,
    /// Whether the config, not RBAC, keeps objects out. Forwarding such a request would bring them back.
    pub narrowed: bool,
    /// Whether the server lets the caller list every part of the scope.
    pub listable: bool,
}

enum Basis {
    Namespaced(Attributes),
    ClusterWide { question: Question, elsewhere: Elsewhere, unconfirmed: View, epoch: Arc<Epoch> },
}

impl Access {
    pub fn rbac_allows(&self, identity: &Identity, request: &Attributes) -> bool {
        self.world().index.allows(identity, request)
    }

    /// As the server would decide, for a permission that it is never asked about: a caller's own impersonation.
    pub async fn allows(&self, identity: &Arc<Identity>, request: &Attributes) -> Result<bool, Status> {
        let world = self.world();
        if self.is_holding() {
            Ok(self.reviews.ask(identity, request).await?.allows())
        } else if !world.index.allows(identity, request) {
            Ok(self.reviews.overrules_no(&world, identity, request).await?.allows())
        } else if world.config.authorization.confirm {
            self.reviews.confirms_yes(&world, identity, request).await
        } else {
            Ok(true)
        }
    }

    /// For a read of one namespace, which is all or nothing.
    pub async fn decide_namespaced(
        self: &Arc<Self>,
        identity: &Arc<Identity>,
        request: &Attributes,
    ) -> Result<Option<Grant>, Status> {
        let world = self.world();
        if !world.index.allows(identity, request)
            || (world.config.authorization.confirm && !self.reviews.confirms_yes(&world, identity, request).await?)
        {
            return Ok(None);
        }
        self.canary.offer(identity, || request.clone());
        let share = Share::default().of_parts(&[(&request.namespace, &request.name)]);
        Ok(Some(Grant {
            scope: self.issuer.issue(Arc::new(share)),
            terms: Terms {
                exact: true,
                narrowed: false,
                listable: request.verb == "list" || world.index.allows(identity, &request.with_verb("list")),
            },
            access: self.clone(),
            world,
            identity: identity.clone(),
            basis: Basis::Namespaced(request.clone()),
        }))
    }

    /// Whether a type that turned out not to exist would have been served, so that the caller should get 404.
    pub fn would_serve(&self, question: &Question) -> bool {
        let view = self.world().view(question, Elsewhere::default());
        view.answers_empty || !view.list.is_empty() || !view.watch.is_empty()
    }

    pub async fn decide_cluster_wide(
        self: &Arc<Self>,
        question: Question,
        verb: &'static str,
    ) -> Result<Option<Grant>, Status> {
        self.check_fresh()?;
        let world = self.world();
        let (identity, request) = (question.identity.clone(), question.attributes(verb));
        let share_of = |view: &View| if verb == "watch" { view.watch.clone() } else { view.list.clone() };
        let narrowing = world.narrowing(&question);
        let mut unconfirmed = world.view(&question, Elsewhere::default());
        if share_of(&unconfirmed).is_empty() && !unconfirmed.answers_empty && narrowing.is_none() {
            return Ok(None);
        }

        let elsewhere = self.reviews.elsewhere(&world, &question).await?;
        if elsewhere != Elsewhere::default() {
            unconfirmed = world.view(&question, elsewhere);
        }
        let view = self.reviews.confirmed(&world, &question, &unconfirmed).await?;
        let server_allows =
            world.index.allows(&identity, &request) || if verb == "watch" { elsewhere.watch } else { elsewhere.list };
        if share_of(&view).is_empty() && !view.answers_empty {
            let Some(patterns) = narrowing else { return Ok(None) };
            let why =
                format!("the proxy narrows your cluster-wide reads to the namespaces {patterns}, and none is readable");
            return Err(Status::forbidden(identity.user(), &request, Some(&why)));
        }

        let epoch = self.ledger.enter(&question, view);
        let share = share_of(&epoch.view);
        if !share.is_empty() {
            self.canary.offer(&identity, || {
                let parts = share.parts();
                request_for(&world, &question, verb, parts[fastrand::usize(..parts.len())])
            });
        }
        Ok(Some(Grant {
            terms: Terms {
                exact: server_allows && narrowing.is_none() && !share.is_empty(),
                narrowed: narrowing.is_some(),
                listable: Arc::ptr_eq(&share, &epoch.view.list) || share.without(&epoch.view.list).is_empty(),
            },
            scope: self.issuer.issue(share),
            access: self.clone(),
            world,
            identity,
            basis: Basis::ClusterWide { question, elsewhere, unconfirmed, epoch },
        }))
    }
}

impl Grant {
    /// What the caller may list but not watch. An informer that resumed without it would go silently stale.
    pub fn unwatchable(&self) -> Option<Share> {
        let Basis::ClusterWide { epoch, .. } = &self.basis else { return None };
        let View { list, watch, .. } = &epoch.view;
        (!Arc::ptr_eq(list, watch)).then(|| list.without(watch)).filter(|gap| !gap.is_empty())
    }

    /// Whether the scope is still what a new request would get.
    pub fn is_current(&self) -> bool {
        let world = self.access.world();
        Arc::ptr_eq(&world, &self.world)
            || match &self.basis {
                Basis::Namespaced(request) => world.index.allows(&self.identity, request),
                Basis::ClusterWide { question, elsewhere, unconfirmed, .. } => {
                    world.view(question, *elsewhere) == *unconfirmed
                }
            }
    }

    /// The lowest revision, at or above `revision`, that a watch could resume from.
    pub fn resumable_from(&self, revision: u64) -> u64 {
        self.judge(revision).0
    }

    /// Also returns the changes that some replica may not have applied yet.
    fn judge(&self, revision: u64) -> (u64, Vec<Arc<Change>>) {
        let Basis::ClusterWide { question, elsewhere, unconfirmed, epoch } = &self.basis else {
            return (revision, Vec::new());
        };
        let (mut floor, mut doubts) = (revision.max(epoch.floor()), Vec::new());
        if question.kind.own_revisions {
            return (floor, doubts);
        }
        let (start, changes) = self.access.state.lock().log.concerning(&self.identity, revision);
        floor = floor.max(start);
        for change in changes {
            let (boundary, settled) = (change.boundary(), change.is_settled());
            if (!settled || boundary > floor) && change.before.view(question, *elsewhere) != *unconfirmed {
                floor = floor.max(boundary);
                doubts.extend((!settled).then_some(change));
            }
        }
        (floor, doubts)
    }

    /// Notes a list whose revision is among `revisions`, on a `connection` that is known to be one client's.
    pub fn hand_out_list(&self, revisions: RangeInclusive<u64>, connection: Option<u64>) {
        if let Basis::ClusterWide { epoch, .. } = &self.basis {
            Receipt { epoch: epoch.clone(), doubts: Box::default() }.hand_out(*revisions.start());
            connection.inspect(|connection| epoch.vouch(*connection, revisions));
        }
    }

    /// Ties a watch to this grant. It is ended at once if it resumes from a revision of another view.
    pub fn into_lease(self, resumes_from: Option<u64>, connection: Option<u64>, control: &Arc<Control>) -> LeaseGuard {
        #[cfg(test)]
        let resumes_from = resumes_from.filter(|_| RESUME_CHECK.get());
        let mut doubts = Vec::new();
        if let (Some(revision), Basis::ClusterWide { epoch, .. }) = (resumes_from, &self.basis)
            && !connection.is_some_and(|connection| epoch.redeem(connection, revision))
        {
            let floor;
            (floor, doubts) = self.judge(revision);
            if floor > revision {
                control.end(Ending::ScopeChanged);
            }
        }
        let claim = match self.basis {
            Basis::Namespaced(request) => Claim::right(true, request, Box::default()),
            Basis::ClusterWide { question, elsewhere, unconfirmed, epoch } => {
                // The ledger's copy is shared by all of the user's watches.
                let unconfirmed = if unconfirmed == epoch.view { epoch.view.clone() } else { unconfirmed };
                Claim::View { question, elsewhere, unconfirmed, receipt: Receipt { epoch, doubts: doubts.into() } }
            }
        };
        self.access.lease(&self.world, self.identity, claim, control)
    }
}
