//! SubjectAccessReviews, for what the local index cannot know: the cluster's other authorizers.

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{
    question::{Elsewhere, Question},
    views::View,
    world::World,
};
use crate::{
    api::{Attributes, Identity, Status},
    metrics::Metrics,
    pacing::{Pace, Pacer},
    rbac::Share,
    upstream::Upstream,
};

/// A stale "no" only keeps a caller on its RBAC share, and a long life keeps reconnect storms off the server.
const NO_OPINION_LIFE: Duration = Duration::from_secs(300);
/// For an answer that shows only that the server's view of RBAC and ours are a moment apart.
const LAG_LIFE: Duration = Duration::from_millis(200);
const MAX_CACHE_BYTES: u64 = 128 << 20;
/// For one share.
const CONCURRENT_REVIEWS: usize = 8;
const PACE: Pace = Pace { concurrency: 32, per_second: 1000, burst: 100 };
const TURN_WAIT: Duration = Duration::from_secs(20);

/// A watch's selectors by parameter. The Node authorizer and webhooks can allow a watch because of them.
pub(super) type Selectors = Box<[(&'static str, String)]>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Answer {
    AllowedByRbac,
    AllowedElsewhere,
    NoOpinion,
    Denied,
}

impl Answer {
    pub fn allows(self) -> bool {
        matches!(self, Self::AllowedByRbac | Self::AllowedElsewhere)
    }
}

pub(super) struct Reviews {
    upstream: Upstream,
    metrics: Arc<Metrics>,
    pacer: Pacer,
    answers: moka::future::Cache<(Arc<Identity>, Attributes), (Answer, Instant)>,
}

impl Reviews {
    pub fn new(upstream: Upstream, metrics: Arc<Metrics>) -> Self {
        // Callers choose the names, and with impersonation the identities.
        let weigh = |(identity, request): &(Arc<Identity>, Attributes), _: &(Answer, Instant)| {
            let texts = [identity.user(), &request.name, &request.namespace, &request.subresource];
            let bytes = 512 + texts.map(str::len).iter().sum::<usize>() + 32 * identity.groups().len();
            u32::try_from(bytes).unwrap_or(u32::MAX)
        };
        let answers = moka::future::Cache::builder()
            .weigher(weigh)
            .max_capacity(MAX_CACHE_BYTES)
            .time_to_live(NO_OPINION_LIFE)
            .build();
        Self { upstream, metrics, pacer: Pacer::new(PACE), answers }
    }

    pub async fn ask(&self, world: &World, identity: &Identity, request: &Attributes) -> Result<Answer, Status> {
        self.ask_with(world, identity, request, &Selectors::default()).await
    }

    pub async fn ask_with(
        &self,
        world: &World,
        identity: &Identity,
        request: &Attributes,
        selectors: &Selectors,
    ) -> Result<Answer, Status> {
        #[derive(Deserialize)]
        struct Review {
            status: Verdict,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Verdict {
            allowed: bool,
            denied: bool,
            reason: String,
        }
        let tenant = world.tenant_of(identity);
        let busy =
            |_| Status::too_many_requests("rate", format!("tenant {tenant:?} has too many access reviews waiting"));
        let _turn = timeout(TURN_WAIT, self.pacer.turn(&tenant)).await.map_err(busy)?;
        let Attributes { verb, kind, subresource, namespace, name } = request;
        let mut review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {
                "user": identity.user(), "uid": identity.uid(), "groups": identity.groups(), "extra": identity.extra(),
                "resourceAttributes": {
                    "verb": verb, "group": kind.group, "version": kind.version, "resource": kind.resource,
                    "subresource": subresource, "namespace": namespace, "name": name,
                },
            },
        });
        for (key, selector) in selectors {
            review["spec"]["resourceAttributes"][key] = json!({"rawSelector": selector});
        }
        self.metrics.access_reviews.inc();
        let Review { status } =
            self.upstream.review("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await?;
        Ok(match (status.allowed, status.denied) {
            (true, _) if status.reason.starts_with("RBAC: ") => Answer::AllowedByRbac,
            (true, _) => Answer::AllowedElsewhere,
            (false, true) => Answer::Denied,
            (false, false) => Answer::NoOpinion,
        })
    }

    /// `life` says for how long each kind of answer stands.
    async fn cached(
        &self,
        world: &World,
        identity: &Arc<Identity>,
        request: &Attributes,
        life: impl Fn(Answer) -> Duration,
    ) -> Result<Answer, Status> {
        let key = (identity.clone(), request.clone());
        match self.answers.get(&key).await {
            Some((answer, at)) if at.elapsed() < life(answer) => return Ok(answer),
            Some(_) => self.answers.invalidate(&key).await,
            None => {}
        }
        let ask = async { Ok((self.ask(world, identity, request).await?, Instant::now())) };
        Box::pin(self.answers.try_get_with(key, ask)).await.map(|(answer, _)| answer).map_err(Arc::unwrap_or_clone)
    }

    /// For a request that the index denies. A "yes" from the server's RBAC is not kept: it may predate a revocation.
    pub async fn overrules_no(
        &self,
        world: &World,
        identity: &Arc<Identity>,
        request: &Attributes,
    ) -> Result<Answer, Status> {
        let life = |answer| match answer {
            Answer::AllowedByRbac => Duration::ZERO,
            Answer::AllowedElsewhere | Answer::Denied => answer_life(world),
            Answer::NoOpinion if request.verb == "impersonate" => LAG_LIFE,
            Answer::NoOpinion => NO_OPINION_LIFE,
        };
        self.cached(world, identity, request, life).await
    }

    /// For a request that the index allows, or that the server has just allowed.
    pub async fn confirms_yes(
        &self,
        world: &World,
        identity: &Arc<Identity>,
        request: &Attributes,
    ) -> Result<bool, Status> {
        let life = |answer| if answer == Answer::NoOpinion { LAG_LIFE } else { answer_life(world) };
        let mut answer = self.cached(world, identity, request, life).await?;
        if answer == Answer::NoOpinion {
            tokio::time::sleep(LAG_LIFE).await;
            answer = self.cached(world, identity, request, life).await?;
        }
        Ok(answer.allows())
    }

    /// Whether a cluster-wide read that RBAC denies is allowed after all.
    ///
    /// Lists and watches must get the same result. A "no" for `list` stands for `watch` too, which halves the reviews.
    pub async fn elsewhere(&self, world: &World, question: &Question) -> Result<Elsewhere, Status> {
        let Question { identity, .. } = question;
        let (list, watch) = (question.attributes("list"), question.attributes("watch"));
        let mut elsewhere = Elsewhere::default();
        if !world.index.allows(identity, &list) {
            elsewhere.list = self.overrules_no(world, identity, &list).await? == Answer::AllowedElsewhere;
            if !elsewhere.list {
                return Ok(elsewhere);
            }
        }
        if !world.index.allows(identity, &watch) {
            elsewhere.watch = self.overrules_no(world, identity, &watch).await? == Answer::AllowedElsewhere;
        }
        Ok(elsewhere)
    }

    /// With `authorization.confirm`, the parts of `view` that the server allows too.
    pub async fn confirmed(&self, world: &World, question: &Question, view: &View) -> Result<View, Status> {
        if !world.config.authorization.confirm {
            return Ok(view.clone());
        }
        let list = Box::pin(self.confirmed_share(world, question, "list", &view.list)).await?;
        let watch = Box::pin(self.confirmed_share(world, question, "watch", &view.watch)).await?;
        Ok(View::new(&question.settings(&world.config), [list, watch]))
    }

    async fn confirmed_share(
        &self,
        world: &World,
        question: &Question,
        verb: &'static str,
        share: &Arc<Share>,
    ) -> Result<Arc<Share>, Status> {
        let parts = share.parts();
        let requests: Vec<_> = parts.iter().map(|part| request_for(world, question, verb, *part)).collect();
        let checks = stream::iter(requests)
            .map(|request| async move { self.confirms_yes(world, &question.identity, &request).await });
        let verdicts: Vec<bool> = checks.buffered(CONCURRENT_REVIEWS).try_collect().await?;
        if !verdicts.contains(&false) {
            return Ok(share.clone());
        }
        let allowed = parts.into_iter().zip(verdicts).filter_map(|(part, allowed)| allowed.then_some(part));
        Ok(Arc::new(share.of_parts(&allowed.collect::<Vec<_>>())))
    }
}

/// Half of the interval at which streams are checked again, so that a check never rests on a very old answer.
fn answer_life(world: &World) -> Duration {
    world.config.authentication.review_interval / 2
}

/// The direct request whose permission puts one part in a share.
pub(super) fn request_for(world: &World, question: &Question, verb: &'static str, part: (&str, &str)) -> Attributes {
    let (namespace, name) = (part.0.to_owned(), part.1.to_owned());
    let request = Attributes { namespace, name, ..Attributes::new(verb, question.kind.key.clone()) };
    if request.kind.is_namespaces() && !world.index.allows(&question.identity, &request) {
        let get = Attributes { namespace: request.name.clone(), ..request.with_verb("get") };
        if world.index.allows(&question.identity, &get) {
            return get;
        }
    }
    request
}
