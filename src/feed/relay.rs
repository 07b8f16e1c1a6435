//! A merged watch that no feed can serve: one upstream watch of its own, filtered by its scope.
//!
//! It is never several watches joined. They have no common order, so a resume from one would lose events of another.

use std::{sync::Arc, time::Duration};

use http_body_util::BodyExt;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Feeds, Presentation, ResourceType, Scope, Subscription, Watcher,
    context::Context,
    direct::{DirectError, fit_for_caller},
    event::{Before, Event},
    fan_out::{Delivery, Item, Subscriber},
    places::Place,
    queries,
    wire::{self, Lines, TABLE, UpstreamEvent},
};
use crate::{
    api::{Body, ReadOptions, Status, escape},
    metrics::Raised,
    stream::{Budget, Ending, Stint},
    tasks::Tasks,
    upstream::{Lane, Mandate, Refusal, UpstreamError, within},
};

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);

pub struct RelayRequest<'a> {
    pub kind: &'a Arc<ResourceType>,
    pub scope: &'a Scope,
    /// Whom to ask as, which takes a scope of one part. `None` is the proxy.
    pub mandate: Option<&'a Mandate>,
    pub options: &'a ReadOptions,
    pub as_table: bool,
    /// Zero for an aggregated API. Without an opaque revision either, the server begins with the objects.
    pub after: u64,
    pub timeout: Duration,
    pub budget: &'a Arc<Budget>,
}

/// An upstream watch that has been opened.
pub struct Relay {
    body: Body,
    kind: Arc<ResourceType>,
    scope: Scope,
    context: Arc<Context>,
    _counted: (Option<Place>, Raised),
}

impl Feeds {
    /// `None` if it was to run as the proxy, which may not watch the type.
    pub async fn open_relay(&self, request: RelayRequest<'_>) -> Result<Option<Relay>, DirectError> {
        let RelayRequest { kind, scope, mandate, options, as_table, after, timeout, budget } = request;
        let place = mandate.is_none().then(|| self.relays.take(budget)).transpose()?;
        let (namespace, name) = match (mandate, scope.namespaces()) {
            (Some(_), _) => scope.parts().next().unwrap_or_default(),
            (None, [(only, _)]) if scope.everywhere().is_empty() => (&**only, ""),
            (None, _) => ("", ""),
        };
        let selection = match (scope.criteria(), scope.as_selectors().as_deref()) {
            (None, _) => queries::of_part(options, name, as_table),
            // The server then says when an object enters or leaves, and shows only states that match.
            (_, Some([selector])) => queries::within_selector(selector, options, as_table),
            _ => return Err(Status::unavailable("only the proxy's cache can serve a watch of this view").into()),
        };
        let from = if after == 0 { escape(&options.opaque_revision).to_string() } else { after.to_string() };
        let target = format!(
            "{}?watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={from}{selection}",
            kind.key.path(namespace),
            timeout.as_secs().max(1),
        );
        let context = self.context.clone();
        let opening =
            context.upstream.open(mandate, Lane::Stream, &target, wire::accept(kind, as_table.then_some(TABLE)));
        let response = match within(OPEN_TIMEOUT, opening).await {
            // A server that is starting refuses what it will soon allow.
            Err(UpstreamError::Refused(Refusal::Forbidden, _))
                if mandate.is_none() && context.upstream.is_ready(Lane::Call).await =>
            {
                return Ok(None);
            }
            outcome => outcome.map_err(|error| fit_for_caller(error, mandate, kind))?,
        };
        let counted = (place, Raised::new(&context.metrics.relayed_watches));
        let body = response.into_body();
        Ok(Some(Relay { body, kind: kind.clone(), scope: scope.clone(), context, _counted: counted }))
    }
}

impl Relay {
    pub fn subscribe(mut self, watcher: Watcher) -> Subscription {
        let subscriber = Subscriber::new(watcher);
        let (served, crashed) = (subscriber.clone(), subscriber.clone());
        let pumping = async move {
            let ending = match self.pump(&served).await {
                Err(error) if error.may_be_about_content() => Ending::Relisted,
                Err(error) if error.refusal() == Some(Refusal::Expired) => Ending::TooOld,
                Ok(()) | Err(_) => Ending::Rerouted,
            };
            served.watcher.control.end(ending);
        };
        let task = Tasks::recoverable(pumping, move || crashed.watcher.control.end(Ending::FeedStopped));
        Subscription::of_relay(subscriber, AbortOnDropHandle::new(task))
    }

    async fn pump(&mut self, subscriber: &Subscriber) -> Result<(), UpstreamError> {
        let Watcher { is_table, control, budget, .. } = &subscriber.watcher;
        let (mut lines, mut stint, mut wants_columns) = (Lines::new(self.kind.encoding), Stint::new(budget), *is_table);
        while let Some(Ok(frame)) = self.body.frame().await {
            lines.push(frame.data_ref().map_or(&[], |data| data))?;
            while let Some(line) = lines.pop() {
                stint.spend(Stint::steps_to_scan(line.len())).await;
                if control.ending().is_some() {
                    return Ok(());
                }
                if std::mem::take(&mut wants_columns) {
                    subscriber.announce(Presentation { columns: wire::columns_of(&line), warnings: Vec::new() });
                }
                match wire::parse_event(&self.kind, *is_table, &line)? {
                    UpstreamEvent::Bookmark(revision) => subscriber.bookmark(revision),
                    UpstreamEvent::Change(change, object) if object.is_in(&self.scope) => {
                        let (revision, max_backlog) =
                            (object.revision, self.context.config.load().cache.watch_backlog_bytes);
                        let delivery =
                            Delivery::new(Arc::new(Event { change, object, before: Before::Unknown }), budget);
                        subscriber.offer(Item::Live(delivery, change), revision, max_backlog);
                    }
                    UpstreamEvent::Change(..) => {}
                }
            }
        }
        Ok(())
    }
}
