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

#[derive(Default)]
pub(super) struct Storage {
    reference: SharedProbe,
    /// Only built-in types can be moved, so these are few.
    verdicts: Mutex<HashMap<TypeKey, (bool, Instant)>>,
}

impl Storage {
    /// Finds out whether `kind` is in another etcd than RoleBindings, whose revisions are "the cluster's".
    pub async fn locate(&self, upstream: &Upstream, kind: &ResourceType) -> Result<(), UpstreamError> {
        let known = self.verdicts.lock().get(&kind.key).copied().filter(|(_, at)| at.elapsed() < VERDICT_LIFE);
        let is_apart = match known {
            Some((is_apart, _)) => is_apart,
            None => match self.compare(upstream, kind).await {
                // The proxy may not read it.
                Err(UpstreamError::Refused(Refusal::Forbidden, _)) => false,
                compared => {
                    let is_apart = compared?;
                    self.verdicts.lock().insert(kind.key.clone(), (is_apart, Instant::now()));
                    is_apart
                }
            },
        };
        let _ = kind.stored_apart.set(is_apart);
        Ok(())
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
