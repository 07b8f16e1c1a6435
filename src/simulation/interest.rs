//! What an informer asks for, and what the oracle says it should get.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{
    cluster::{Cluster, Kind, Traits, Version},
    rights::User,
    setting::{NAMES, NAMESPACES, POOLS, VOLUMES},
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
    pub fn covers(&self, cluster: &Cluster, since: Instant, namespace: &str, name: &str, traits: Traits<'_>) -> bool {
        let Self { user, kind, .. } = *self;
        let is_own = |namespace: &str| user.narrowed_to.is_none_or(|namespaces| namespaces.contains(&namespace));
        match self.namespace {
            None if kind == Kind::PersistentVolume => {
                let Traits { pool, bound_in } = traits;
                cluster.allowed_since(since, user, kind, "", name)
                    || cluster.had_view_since(since, user, &format!("labels:pool={pool}"))
                    || (cluster.had_view_since(since, user, "claimed")
                        && !bound_in.is_empty()
                        && is_own(bound_in)
                        && cluster.allowed_since(since, user, Kind::Claim, bound_in, ""))
            }
            // A read of one namespace is all or nothing, and is never narrowed.
            Some(own) => own == namespace && cluster.allowed_since(since, user, kind, namespace, ""),
            None => is_own(namespace) && cluster.allowed_since(since, user, kind, namespace, name),
        }
    }

    /// Whether it has a view that cannot be relayed: any but a single selector with nothing beside it.
    pub fn needs_cache(&self, cluster: &Cluster) -> bool {
        let has_view = |name: &str| cluster.had_view_since(Instant::now(), self.user, name);
        let is_allowed = |name: &str| cluster.allowed_since(Instant::now(), self.user, self.kind, "", name);
        let selectors = POOLS.iter().filter(|pool| has_view(&format!("labels:pool={pool}"))).count();
        self.kind == Kind::PersistentVolume
            && !is_allowed("")
            && (has_view("claimed") || selectors > 1 || (selectors == 1 && VOLUMES.into_iter().any(is_allowed)))
    }

    /// `None` if the informer should be refused.
    pub fn share(&self, cluster: &Cluster) -> Option<Objects> {
        let covers =
            |namespace: &str, name: &str, traits| self.covers(cluster, Instant::now(), namespace, name, traits);
        // A view is served even while nothing can be in it.
        let has_view = POOLS.iter().any(|pool| covers("", "", Traits { pool, bound_in: "" }))
            || cluster.had_view_since(Instant::now(), self.user, "claimed");
        let served =
            NAMESPACES.iter().any(|namespace| NAMES.iter().any(|name| covers(namespace, name, Traits::default())))
                || (self.kind == Kind::PersistentVolume && has_view)
                || (self.user.wants_empty && self.namespace.is_none());
        let wanted = |it: &Version| {
            covers(it.namespace, it.name, it.traits()) && self.colour.is_none_or(|colour| colour == it.colour())
        };
        let objects = cluster.at(self.kind, cluster.revision, wanted);
        served.then(|| objects.into_iter().map(|(key, version)| (key, version.revision)).collect())
    }
}
