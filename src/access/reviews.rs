//! SubjectAccessReviews, for what the local index cannot know: the cluster's other authorizers.

mod reads;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

pub(super) use self::reads::requests_for;
use super::{
    authorizers::Authorizers,
    outage::{Favoured, Outage, is_failure},
    world::World,
};
use crate::{
    api::{Attributes, Identity, Status},
    metrics::Metrics,
    pacing::{Pace, Pacer},
    upstream::{Release, Upstream},
};

/// A stale "no" only keeps a caller on its RBAC share, and a long life keeps reconnect storms off the server.
const NO_OPINION_LIFE: Duration = Duration::from_secs(300);
/// For an answer that shows only that the server's view of RBAC and ours are a moment apart.
const LAG_LIFE: Duration = Duration::from_millis(200);
/// Short, so that callers get their whole view soon after an authorizer is back.
const FAILURE_LIFE: Duration = Duration::from_secs(2);
/// The server waits far longer for a webhook that hangs.
const VERDICT_WAIT: Duration = Duration::from_secs(8);
const MAX_CACHE_BYTES: u64 = 128 << 20;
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
    /// An authorizer that might have allowed it could not be asked.
    Failed,
}

impl Answer {
    pub fn allows(self) -> Result<bool, Status> {
        match self {
            Self::AllowedByRbac | Self::AllowedElsewhere => Ok(true),
            Self::NoOpinion | Self::Denied => Ok(false),
            Self::Failed => Err(authorizer_failed()),
        }
    }
}

pub(super) fn authorizer_failed() -> Status {
    Status::unavailable("one of the cluster's authorizers is failing, so the proxy cannot tell what you may do")
}

pub(super) struct Reviews {
    upstream: Upstream,
    metrics: Arc<Metrics>,
    pacer: Pacer,
    authorizers: Authorizers,
    favoured: Favoured,
    outage: Outage,
    release: Release,
    answers: moka::future::Cache<(Arc<Identity>, Attributes), (Answer, Instant)>,
}

impl Reviews {
    pub fn new(upstream: Upstream, metrics: Arc<Metrics>) -> Self {
        // Callers choose the names, and with impersonation the identities.
        let weigh = |(identity, request): &(Arc<Identity>, Attributes), _: &(Answer, Instant)| {
            let bytes = 512
                + identity.user().len()
                + request.texts().map(str::len).iter().sum::<usize>()
                + 32 * identity.groups().len();
            u32::try_from(bytes).unwrap_or(u32::MAX)
        };
        let answers = moka::future::Cache::builder()
            .weigher(weigh)
            .max_capacity(MAX_CACHE_BYTES)
            .time_to_live(NO_OPINION_LIFE)
            .build();
        Self {
            authorizers: Authorizers::new(upstream.clone(), metrics.clone()),
            upstream,
            metrics,
            pacer: Pacer::new(PACE),
            favoured: Favoured::new(),
            outage: Outage::new(),
            release: Release::default(),
            answers,
        }
    }

    pub async fn server_is_at_least(&self, minor: u32) -> Result<bool, Status> {
        Ok(self.release.minor(&self.upstream).await? >= minor)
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
            evaluation_error: String,
        }
        let tenant = world.tenant_of(identity);
        let busy =
            |_| Status::too_many_requests("rate", format!("tenant {tenant:?} has too many access reviews waiting"));
        let _turn = timeout(TURN_WAIT, self.pacer.turn(&tenant)).await.map_err(busy)?;
        let review = review_of(identity, request, selectors);
        self.metrics.access_reviews.inc();
        let asking = self.upstream.review(super::ACCESS_REVIEWS, &review);
        let Ok(answered) = timeout(VERDICT_WAIT, asking).await else {
            return Ok(self.failed(tenant, "no answer came"));
        };
        let Review { status } = answered?;
        let answer = match (status.allowed, status.denied) {
            (false, _) if is_failure(&status.evaluation_error) => {
                return Ok(self.failed(tenant, &status.evaluation_error));
            }
            (true, _) if status.reason.starts_with("RBAC: ") => return Ok(Answer::AllowedByRbac),
            (true, _) => Answer::AllowedElsewhere,
            (false, true) => Answer::Denied,
            (false, false) => Answer::NoOpinion,
        };
        self.outage.note_answer();
        Ok(answer)
    }

    fn failed(&self, tenant: Arc<str>, error: &str) -> Answer {
        tracing::debug!(?error, "an authorizer has failed");
        self.metrics.authorizer_failures.inc();
        self.outage.note_failure(tenant);
        Answer::Failed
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
            Answer::NoOpinion if matches!(request.verb, "list" | "watch") => NO_OPINION_LIFE,
            Answer::NoOpinion => LAG_LIFE,
            Answer::Failed => FAILURE_LIFE,
        };
        self.cached(world, identity, request, life).await
    }

    /// Whether an authorizer forbids outright what RBAC need not allow.
    async fn denies(&self, world: &World, identity: &Arc<Identity>, request: &Attributes) -> Result<bool, Status> {
        let life = |answer| if answer == Answer::Failed { FAILURE_LIFE } else { answer_life(world) };
        match self.cached(world, identity, request, life).await? {
            Answer::Failed => Err(authorizer_failed()),
            answer => Ok(answer == Answer::Denied),
        }
    }

    /// For a request that the index allows, or that the server has just allowed.
    pub async fn confirms_yes(
        &self,
        world: &World,
        identity: &Arc<Identity>,
        request: &Attributes,
    ) -> Result<bool, Status> {
        let life = |answer| match answer {
            Answer::NoOpinion => LAG_LIFE,
            Answer::Failed => FAILURE_LIFE,
            _ => answer_life(world),
        };
        let mut answer = self.cached(world, identity, request, life).await?;
        if answer == Answer::NoOpinion {
            tokio::time::sleep(LAG_LIFE).await;
            answer = self.cached(world, identity, request, life).await?;
        }
        answer.allows()
    }
}

pub fn review_of(identity: &Identity, request: &Attributes, selectors: &[(&'static str, String)]) -> Value {
    let Attributes { verb, kind, subresource, namespace, name } = request;
    let mut spec =
        json!({"user": identity.user(), "uid": identity.uid(), "groups": identity.groups(), "extra": identity.extra()});
    if let Some(path) = request.path() {
        spec["nonResourceAttributes"] = json!({"verb": verb, "path": path});
    } else {
        spec["resourceAttributes"] = json!({
            "verb": verb, "group": kind.group, "version": kind.version, "resource": kind.resource,
            "subresource": subresource, "namespace": namespace, "name": name,
        });
    }
    for (key, selector) in selectors {
        spec["resourceAttributes"][key] = json!({"rawSelector": selector});
    }
    json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec})
}

/// Half of the interval at which streams are checked again, so that a check never rests on a very old answer.
fn answer_life(world: &World) -> Duration {
    world.config.authentication.review_interval / 2
}
