//! Finding the types that `--etcd-servers-overrides` has moved to an etcd with revisions of its own.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    kind::ResourceType,
    probe::{SharedProbe, current_revision},
};
use crate::{
    api::TypeKey,
    upstream::{Lane, Refusal, Upstream, UpstreamError},
};

/// Moving a type takes a migration of its data.
const VERDICT_LIFE: Duration = Duration::from_secs(3600);
/// For a type that the proxy may not read, and so cannot locate.
const REFUSAL_LIFE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Storage {
    reference: SharedProbe,
    /// Each with the time until which it stands. `None` is for a type that the proxy may not read.
    verdicts: Mutex<HashMap<TypeKey, (Option<bool>, Instant)>>,
}

impl Storage {
    pub fn could_not_locate(&self, kind: &ResourceType) -> bool {
        self.verdicts.lock().get(&kind.key).is_some_and(|(is_apart, _)| is_apart.is_none())
    }

    /// Finds out whether `kind` is in another etcd than RoleBindings, whose revisions are "the cluster's".
    pub async fn locate(&self, upstream: &Upstream, kind: &ResourceType) -> Result<(), UpstreamError> {
        // Custom resources cannot be moved, but RoleBindings can be moved away from them and their definitions.
        let key = TypeKey::new("apiextensions.k8s.io", "v1", "customresourcedefinitions");
        let definitions = ResourceType::built_in(key, "CustomResourceDefinition", false);
        let is_apart = (kind.definition.is_none() || self.is_apart(upstream, &definitions).await?)
            && self.is_apart(upstream, kind).await?;
        let _ = kind.stored_apart.set(is_apart);
        Ok(())
    }

    async fn is_apart(&self, upstream: &Upstream, kind: &ResourceType) -> Result<bool, UpstreamError> {
        if let Some((is_apart, _)) = self.verdicts.lock().get(&kind.key).filter(|(_, until)| Instant::now() < *until) {
            return Ok(*is_apart == Some(true));
        }
        let (is_apart, life) = match self.compare(upstream, kind).await {
            Err(UpstreamError::Refused(Refusal::Forbidden, _)) => (None, REFUSAL_LIFE),
            compared => (Some(compared?), VERDICT_LIFE),
        };
        let (mut verdicts, now) = (self.verdicts.lock(), Instant::now());
        verdicts.retain(|_, (_, until)| now < *until);
        verdicts.insert(kind.key.clone(), (is_apart, now + life));
        Ok(is_apart == Some(true))
    }

    /// In one etcd, a revision that is read between two others lies between them.
    async fn compare(&self, upstream: &Upstream, kind: &ResourceType) -> Result<bool, UpstreamError> {
        let key = TypeKey::new("rbac.authorization.k8s.io", "v1", "rolebindings");
        let bindings = ResourceType::built_in(key, "RoleBinding", true);
        if kind.key == bindings.key {
            return Ok(false);
        }
        let reference = || self.reference.run(current_revision(upstream, Lane::Call, &bindings));
        let before = reference().await?;
        let own = current_revision(upstream, Lane::Call, kind).await?;
        Ok(own != before && (own < before || own > reference().await?))
    }
}
