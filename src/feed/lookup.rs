//! Finding a type's description: in its feed, among recent look-ups, or by asking the server.

use std::sync::Arc;

use super::{
    Feeds,
    catalog::{LookupError, describe, versions},
    kind::ResourceType,
};
use crate::{
    api::{Encoding, TypeKey},
    upstream::UpstreamError,
};

impl Feeds {
    /// The type in the `preferred` encoding if it has that, and else in JSON.
    pub async fn describe(&self, key: &TypeKey, preferred: Encoding) -> Result<Arc<ResourceType>, LookupError> {
        if let Some(kind) = self.running_type(key, preferred) {
            return Ok(kind.in_encoding(preferred));
        }
        let look_up = async { describe(&self.context, key).await.map(Arc::new) };
        let kind = Box::pin(self.context.descriptions.try_get_with_by_ref(key, look_up)).await;
        Ok(kind.map_err(Arc::unwrap_or_clone)?.in_encoding(preferred))
    }

    /// Finds out in which etcd an observed type is.
    pub async fn locate(&self, kind: &ResourceType) -> Result<(), UpstreamError> {
        self.context.storage.locate(&self.context.upstream, kind).await
    }

    /// Whether the type is only assumed to be in the cluster's etcd.
    pub fn could_not_locate(&self, kind: &ResourceType) -> bool {
        self.context.storage.could_not_locate(kind)
    }

    /// Describes the most preferred version of a resource.
    pub async fn resolve(&self, group: &str, resource: &str) -> Result<Arc<ResourceType>, LookupError> {
        for version in versions(&self.context.upstream, group).await? {
            match self.describe(&TypeKey::new(group, &version, resource), Encoding::Json).await {
                Err(LookupError::NotServed) => {}
                outcome => return outcome,
            }
        }
        Err(LookupError::NotServed)
    }
}
