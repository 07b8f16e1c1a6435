//! The empty Secrets that `tenantmux kubeconfig` binds tokens to.

use jiff::Timestamp;

use super::cluster::{Cluster, Metadata, core};
use crate::{
    api::{service_account_user, split_service_account},
    authn::AccountToken,
};

const LABELS: &str = "app.kubernetes.io/managed-by=tenantmux,app.kubernetes.io/component=token";

pub struct Anchor {
    pub user: String,
    pub namespace: String,
    pub name: String,
    pub created: Timestamp,
    /// The server may have given its token a shorter life.
    pub expires_by: Timestamp,
}

impl Anchor {
    pub async fn all(cluster: &Cluster) -> anyhow::Result<Vec<Self>> {
        Ok(cluster.list_metadata(&core("secrets"), "", LABELS).await?.into_iter().filter_map(Self::of).collect())
    }

    fn of(secret: Metadata) -> Option<Self> {
        let user = service_account_user(&secret.namespace, &secret.owner_references.first()?.name);
        split_service_account(&user)?;
        let created = secret.creation_timestamp?.parse().ok()?;
        let expires_by = secret.annotations.get("tenantmux/expires-by")?.parse().ok()?;
        Some(Self { user, namespace: secret.namespace, name: secret.name, created, expires_by })
    }

    pub fn binds(&self, token: &AccountToken) -> bool {
        token.user == self.user && token.secret() == Some(&self.name)
    }
}
