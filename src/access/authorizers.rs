//! Whether the cluster has an authorizer that could allow what RBAC does not. If not, RBAC's "no" needs no review.
//!
//! Two questions show the whole chain. A webhook makes everybody's list of rules incomplete. AlwaysAllow allows a
//! stranger, and ABAC gives a reason for refusing one. That leaves the Node authorizer, which speaks only of nodes.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    api::Identity,
    metrics::Metrics,
    upstream::{Upstream, UpstreamError, within},
};

/// The server can reload its authorizers. A review's own "no" is kept as long.
const LIFE: Duration = Duration::from_secs(300);
const FAILURE_LIFE: Duration = Duration::from_secs(30);
/// Reads wait for the answer, and can do without it.
const PATIENCE: Duration = Duration::from_secs(2);
const NODES: &str = "system:nodes";
const RULES_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews";
pub const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";

pub(super) struct Authorizers {
    upstream: Upstream,
    metrics: Arc<Metrics>,
    /// Whether RBAC is alone, and until when that stands.
    known: Mutex<Option<(bool, Instant)>>,
}

#[derive(Deserialize)]
struct Review {
    status: Value,
}

impl Authorizers {
    pub fn new(upstream: Upstream, metrics: Arc<Metrics>) -> Self {
        Self { upstream, metrics, known: Mutex::default() }
    }

    /// False if that is not certain.
    pub async fn rbac_alone_decides(&self, identity: &Identity) -> bool {
        if identity.groups().iter().any(|group| group == NODES) {
            return false;
        }
        let (mut known, asked) = (self.known.lock().await, Instant::now());
        if let Some((is_alone, _)) = known.filter(|(_, until)| asked < *until) {
            return is_alone;
        }
        let asking = rbac_is_alone(|path, review| self.review(path, review));
        let (is_alone, life) = match Box::pin(within(PATIENCE, asking)).await {
            Ok(is_alone) => (is_alone, LIFE),
            Err(error) => {
                tracing::debug!(%error, "the cluster's authorizers are unknown, so each merged read is reviewed");
                (false, FAILURE_LIFE)
            }
        };
        *known = Some((is_alone, asked + life));
        is_alone
    }

    async fn review(&self, path: &'static str, review: Value) -> Result<Value, UpstreamError> {
        if path == ACCESS_REVIEWS {
            self.metrics.access_reviews.inc();
        }
        Ok(self.upstream.review::<Review>(path, &review).await?.status)
    }
}

/// `post` creates a review at a path, and gives its `status`.
pub async fn rbac_is_alone<E, F>(post: impl Fn(&'static str, Value) -> F) -> Result<bool, E>
where
    F: Future<Output = Result<Value, E>>,
{
    let review = |kind: &str, spec: Value| json!({"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec});
    // No tenant can bind the asker there, and so make the answer large.
    let rules = post(RULES_REVIEWS, review("SelfSubjectRulesReview", json!({"namespace": "kube-system"}))).await?;
    if rules["incomplete"] != false {
        return Ok(false);
    }
    let request = json!({"verb": "list", "group": "tenantmux.probe", "resource": "probes"});
    let spec = json!({"user": "tenantmux:stranger", "resourceAttributes": request});
    Ok(post(ACCESS_REVIEWS, review("SubjectAccessReview", spec)).await? == json!({"allowed": false}))
}
