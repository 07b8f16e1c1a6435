//! Where a list's objects come from.

use super::{Allowed, Plan, Source};
use crate::{
    api::{ListFreshness, Status},
    call::Why,
    feed::Page,
    read::facts::{Granted, Standing},
};

impl<'a> Allowed<'a, '_> {
    pub(super) fn list(&self) -> Plan<'a> {
        let Granted { share, terms, standing, .. } = self.granted;
        let expired = |why| Plan::Refuse(Status::expired(why));
        let page = |revision, after| Page { revision, after, limit: self.options.limit };
        match &self.options.freshness {
            ListFreshness::ServersNextPage if terms.exact => Plan::Forward(Why::ServersToken),
            ListFreshness::NextPage(token)
                if token.scope_digest == share.digest() && self.kind.uncacheable.is_none() && !share.is_empty() =>
            {
                let sources = self.with_feed(&[Source::History, Source::Comparison, Source::Upstream]);
                Plan::List { page: page(Some(token.revision), Some(&token.after)), sources }
            }
            ListFreshness::ServersNextPage | ListFreshness::NextPage(_) => {
                expired("the continue token is from another view of this resource; list again")
            }
            _ if share.is_empty() => match self.filter.as_ref().err() {
                Some(part) => Plan::Refuse(Status::bad_request(part)),
                None => Plan::List { page: page(None, None), sources: &[Source::Empty] },
            },
            // A paging informer would list this revision and be refused its watch, for ever.
            ListFreshness::Exactly { implied: true, .. } if *standing == Standing::OtherView => {
                expired("the resource version is from another view of this resource; list again")
            }
            ListFreshness::Exactly { implied: true, .. } if *standing == Standing::Expired => {
                expired("too old resource version; list again without one")
            }
            _ if terms.exact
                && let Some(why) = self.why_server_lists() =>
            {
                Plan::Forward(why)
            }
            ListFreshness::Exactly { revision, .. } => {
                let sources: &[_] =
                    if terms.exact { &[Source::History, Source::Server] } else { &[Source::History, Source::Upstream] };
                Plan::List { page: page(Some(*revision), None), sources: self.with_feed(sources) }
            }
            ListFreshness::Consistent | ListFreshness::AtLeast(_) => {
                Plan::List { page: page(None, None), sources: self.latest_state() }
            }
        }
    }

    fn why_server_lists(&self) -> Option<Why> {
        let reasons = [
            (self.form.is_table(), Why::Table),
            (self.filter.is_err(), Why::Selector),
            (!self.granted.cacheable, Why::Uncached),
            (self.options.freshness == ListFreshness::Consistent, Why::Consistent),
        ];
        reasons.into_iter().find(|(holds, _)| *holds).map(|(_, why)| why)
    }

    pub(super) fn latest_state(&self) -> &'static [Source] {
        const SOURCES: &[Source] =
            &[Source::Memory, Source::Comparison, Source::CheapUpstream, Source::Barrier, Source::Upstream];
        self.with_feed(if self.options.freshness == ListFreshness::Consistent { &SOURCES[1..] } else { SOURCES })
    }

    /// Only upstream is left where a feed cannot give the objects. A Table's cells age, so it never comes from one.
    fn with_feed(&self, sources: &'static [Source]) -> &'static [Source] {
        let is_cached = self.granted.cacheable && !self.form.is_table() && self.filter.is_ok();
        if is_cached { sources } else { &[Source::Upstream] }
    }
}
