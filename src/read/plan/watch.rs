//! Where a watch starts, and where its events come from.

use super::{Allowed, Events, Plan, Source, Start};
use crate::{
    api::{Status, WatchStart},
    call::Why,
    feed::NoFeed,
    read::{
        facts::{Fact, FeedState, Granted, Standing},
        request::Request,
        unmergeable::Unmergeable,
    },
};

impl<'a> Allowed<'a, '_> {
    pub(super) fn watch(&self, request: &Request<'_>, feed: Option<&FeedState>) -> Plan<'a> {
        let Granted { share, terms, unwatchable, .. } = self.granted;
        match self.filter.as_ref().err() {
            Some(_) if terms.exact => return self.leave_to_server(Why::Selector),
            Some(part) => return Plan::RefuseOptions(Status::bad_request(part)),
            None => {}
        }
        if let Some(gap) = unwatchable.as_ref().filter(|_| self.options.follows_list() && !terms.exact) {
            return Plan::RefuseMerge(Unmergeable::list_only(request.user, request.attributes(), gap));
        }
        let start = match self.options.start {
            WatchStart::After(revision) => Start::After(revision),
            WatchStart::FromNow => Start::Now,
            WatchStart::WithState if share.is_empty() => Start::State(&[Source::Empty]),
            WatchStart::WithState => Start::State(self.latest_state()),
        };
        if share.is_empty() {
            return Plan::Watch { start, events: Events::None };
        }
        // An outage is no reason to go upstream: each tenant would keep a watch of its own there.
        let needs_previous_states =
            share.criteria().is_some() || self.filter.as_ref().is_ok_and(|filter| !filter.is_by_identity());
        let (why, obstacle) = match feed {
            None => return Plan::Learn(Fact::Feed),
            Some(FeedState::Stale(status)) => return Plan::Refuse(status.clone()),
            Some(FeedState::Running { has_tables: false, .. }) if self.form.is_table() => (Why::Table, None),
            Some(FeedState::Running { holds_share: false, .. }) if needs_previous_states => (Why::Uncached, None),
            // The server streams a state of any size, which the proxy would have to hold whole.
            Some(FeedState::Running { holds_share: false, .. }) if terms.exact && matches!(start, Start::State(_)) => {
                (Why::Uncached, None)
            }
            // The server may still have it. A cluster-wide watch stays with the feed, where it can adopt another share.
            Some(FeedState::Running { reaches_back: false, .. }) if !request.is_cluster_wide() => {
                (Why::OldRevision, None)
            }
            Some(FeedState::Running { .. }) => return Plan::Watch { start, events: Events::Feed },
            Some(FeedState::Missing(obstacle)) => match obstacle.lasting() {
                Ok(_) => (Why::Uncached, Some(obstacle)),
                Err(status) => return Plan::Refuse(status),
            },
        };
        // Only for one label selector can the server say when an object enters or leaves.
        let is_relayable = share.as_selectors().is_some_and(|selectors| selectors.len() == 1)
            && self.kind.uncacheable.is_none()
            && !matches!(obstacle, Some(NoFeed::Forbidden));
        if share.criteria().is_some() && !is_relayable {
            let cause = match obstacle {
                Some(obstacle) => obstacle.cause(),
                None if why == Why::Table => "the API server gives it no Tables to cache",
                None => "its objects do not fit in the proxy's cache",
            };
            return Plan::RefuseMerge(Unmergeable::uncached_view(request.user, request.attributes(), cause));
        }
        if terms.exact { self.leave_to_server(why) } else { self.relay(request, start, obstacle) }
    }

    /// The proxy cannot put a 410 into a forwarded stream, so it relays a resume that may need one.
    fn leave_to_server(&self, why: Why) -> Plan<'a> {
        match self.options.start {
            WatchStart::After(revision) if self.granted.standing == Standing::OtherView => {
                Plan::Watch { start: Start::After(revision), events: Events::RelayAsCaller }
            }
            _ => Plan::Forward(why),
        }
    }

    fn relay(&self, request: &Request<'_>, start: Start, obstacle: Option<&NoFeed>) -> Plan<'a> {
        let start = match start {
            // No watch can follow a list whose revision is opaque, so the server itself sends the objects.
            Start::State(_) if self.kind.uncacheable.is_some() => Start::State(&[]),
            Start::State(_) => Start::State(&[Source::Upstream]),
            other => other,
        };
        if self.granted.share.count_parts() == 1 && !self.kind.key.is_namespaces() {
            if self.kind.uncacheable.is_some() && (self.options.is_streaming_list || start == Start::Now) {
                // client-go then lists.
                return Plan::Refuse(Status::bad_request(
                    "a merged watch of an aggregated API takes no sendInitialEvents",
                ));
            }
            return Plan::Watch { start, events: Events::RelayAsCaller };
        }
        // An aggregated API may answer each caller differently.
        let proxy_cannot = obstacle.filter(|it| self.kind.uncacheable.is_some() || matches!(it, NoFeed::Forbidden));
        match proxy_cannot {
            Some(obstacle) => {
                Plan::RefuseMerge(Unmergeable::without_feed(request.user, request.attributes(), obstacle))
            }
            None => Plan::Watch { start, events: Events::RelayAsProxy },
        }
    }
}
