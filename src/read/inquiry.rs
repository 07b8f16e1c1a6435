//! Learning the facts that a plan asks for. All waiting that precedes a plan is here.

use std::sync::Arc;

use super::{
    facts::{Fact, Facts, FeedState, Granted, Lookup, Permission, Standing},
    granted::resumes_from,
    request::Request,
};
use crate::{
    access::{Access, Grant, NoGrant, Question},
    api::{ListFreshness, WatchStart},
    call::Call,
    feed::{Demand, Feed, Feeds, ResourceType},
    rbac::Share,
};

/// The facts so far, and the things behind them that it takes to carry out a plan.
pub(super) struct Inquiry<'a> {
    pub facts: Facts,
    pub grant: Option<Grant>,
    pub feed: Option<Arc<Feed>>,
    access: &'a Arc<Access>,
    feeds: &'a Feeds,
    call: &'a Call<'a>,
    request: &'a Request<'a>,
}

impl<'a> Inquiry<'a> {
    pub fn new(access: &'a Arc<Access>, feeds: &'a Feeds, call: &'a Call<'a>, request: &'a Request<'a>) -> Self {
        let rbac_loaded = access.is_synced();
        let rbac_allows = access.rbac_allows(&call.identity, request.attributes());
        let facts = Facts { rbac_loaded, rbac_allows, ..Facts::default() };
        Self { facts, grant: None, feed: None, access, feeds, call, request }
    }

    pub fn kind(&self) -> Option<Arc<ResourceType>> {
        if let Some(Lookup::Found(kind)) = &self.facts.kind { Some(kind.clone()) } else { None }
    }

    pub fn share(&self) -> Option<&Share> {
        if let Some(Permission::Granted(granted)) = &self.facts.permission { Some(&granted.share) } else { None }
    }

    pub async fn learn(&mut self, fact: Fact) {
        match (fact, self.kind()) {
            (Fact::Type, _) | (_, None) => self.facts.kind = Some(self.look_up().await),
            (Fact::Permission, Some(kind)) => self.facts.permission = Some(self.decide(&kind).await),
            (Fact::Feed, Some(kind)) => self.facts.feed = Some(self.start_feed(&kind).await),
        }
    }

    fn question(&self, kind: Arc<ResourceType>) -> Question {
        let (name, options) = (&self.request.attributes().name, self.request.options(&kind).ok());
        Question::new(self.call.identity.clone(), kind, name, options)
    }

    async fn look_up(&self) -> Lookup {
        let key = &self.request.attributes().kind;
        match self.call.tenant.on_proxys_account(self.feeds.describe(key, self.request.preferred_encoding())).await {
            Ok(kind) => Lookup::Found(kind),
            Err(error) => {
                let assumed = Arc::new(ResourceType::built_in(key.clone(), "", true));
                let question =
                    Question::new(self.call.identity.clone(), assumed, &self.request.attributes().name, None);
                Lookup::Failed {
                    error,
                    would_serve: self.request.is_cluster_wide() && self.access.would_serve(&question),
                }
            }
        }
    }

    async fn decide(&mut self, kind: &Arc<ResourceType>) -> Permission {
        let (Call { identity, tenant, .. }, attributes) = (self.call, self.request.attributes());
        let decision = if self.request.is_cluster_wide() {
            tenant
                .on_proxys_account(self.access.decide_cluster_wide(self.question(kind.clone()), attributes.verb))
                .await
        } else {
            self.access.decide_namespaced(identity, attributes).await.map_err(NoGrant::Undecided)
        };
        let grant = match decision {
            Ok(Some(grant)) => grant,
            Ok(None) => return Permission::Nothing,
            Err(NoGrant::NarrowedAway(status)) => return Permission::Refused(status),
            Err(NoGrant::Undecided(status)) => return Permission::Undecided(status),
        };
        let granted = Granted {
            share: grant.scope.share(),
            terms: grant.terms,
            unwatchable: self.request.is_watch().then(|| grant.unwatchable()).flatten(),
            cacheable: self.feeds.can_hold(kind, &grant.scope),
            standing: self.standing(kind, &grant),
        };
        self.grant = Some(grant);
        Permission::Granted(granted)
    }

    fn standing(&self, kind: &ResourceType, grant: &Grant) -> Standing {
        let Ok(options) = self.request.options(kind) else { return Standing::Resumable };
        if resumes_from(kind, options).is_some_and(|revision| !grant.accepts_any_resume_from(revision)) {
            return Standing::OtherView;
        }
        let ListFreshness::Exactly { revision, .. } = options.freshness else { return Standing::Resumable };
        if grant.resumable_from(revision) > revision {
            Standing::OtherView
        } else if self.feeds.existing(kind).is_some_and(|feed| feed.has_expired(revision, &grant.scope)) {
            Standing::Expired
        } else {
            Standing::Resumable
        }
    }

    async fn start_feed(&mut self, kind: &Arc<ResourceType>) -> FeedState {
        let start = self.request.options(kind).map(|options| options.start);
        let from = if let Ok(WatchStart::After(revision)) = start { Some(revision) } else { None };
        let feed = match self.feeds.feed(kind, Demand::Watch { from }).await {
            Ok(feed) => feed,
            Err(obstacle) => return FeedState::Missing(obstacle),
        };
        if let Err(status) = self.access.until_fresh().await.and_then(|()| feed.check_fresh()) {
            return FeedState::Stale(status);
        }
        let holds_share = self.share().is_some_and(|share| feed.holds(share, from));
        let reaches_back = from.zip(self.share()).is_none_or(|(from, share)| feed.reaches_back_to(from, share));
        FeedState::Running {
            has_tables: self.feed.insert(feed).presentation().columns.is_some(),
            holds_share,
            reaches_back,
        }
    }
}
