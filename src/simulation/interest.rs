//! What an informer asks for, and what the oracle says it should get.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{
    cluster::{Cluster, Kind, Version},
    rights::User,
    setting::{NAMES, NAMESPACES},
};

/// The revision of each object, by key.
pub type Objects = BTreeMap<String, u64>;

#[derive(Clone, Copy, Debug)]
pub struct Interest {
    pub user: User,
    pub kind: Kind,
    /// `None` is cluster-wide.
    pub namespace: Option<&'static str>,
    pub colour: Option<&'static str>,
}

impl Interest {
    /// A path and the start of a query.
    pub fn target(&self) -> String {
        let place = self.namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        let selector = self.colour.map(|colour| format!("labelSelector=colour%3D{colour}&")).unwrap_or_default();
        format!("/api/v1{place}/{}?{selector}", self.kind.resource())
    }

    /// Whether this object may be sent, going by the rights that the user has had after `since`.
    pub fn covers(&self, cluster: &Cluster, since: Instant, namespace: &str, name: &str) -> bool {
        let Self { user, kind, .. } = *self;
        match self.namespace {
            // A read of one namespace is all or nothing, and is never narrowed.
            Some(own) => own == namespace && cluster.allowed_since(since, user, kind, namespace, ""),
            None => {
                user.narrowed_to.is_none_or(|namespaces| namespaces.contains(&namespace))
                    && cluster.allowed_since(since, user, kind, namespace, name)
            }
        }
    }

    /// `None` if the informer should be refused.
    pub fn share(&self, cluster: &Cluster) -> Option<Objects> {
        let covers = |namespace: &str, name: &str| self.covers(cluster, Instant::now(), namespace, name);
        let served = NAMESPACES.iter().any(|namespace| NAMES.iter().any(|name| covers(namespace, name)))
            || (self.user.wants_empty && self.namespace.is_none());
        let wanted =
            |it: &Version| covers(it.namespace, it.name) && self.colour.is_none_or(|colour| colour == it.colour());
        let objects = cluster.at(self.kind, cluster.revision, wanted);
        served.then(|| objects.into_iter().map(|(key, version)| (key, version.revision)).collect())
    }
}
