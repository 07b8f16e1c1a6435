//! The answer to "why can't I see it?". It holds only what concerns the caller.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;

use super::{
    Access,
    question::{Elsewhere, Question},
    views::View,
};
use crate::{
    api::Status,
    config::NamespacePatterns,
    rbac::{Criterion, Grants, Names, Share},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub list: Arc<Share>,
    pub watch: Arc<Share>,
    list_only: Share,
    watch_only: Share,
    narrowed_to: Option<NamespacePatterns>,
    /// Whether an authorizer other than RBAC allows listing cluster-wide.
    allowed_elsewhere: bool,
    answers_empty: bool,
    grants: Vec<Source>,
    views: Vec<OfferedView>,
}

/// What a role of the caller's names for the verb `tenantmux:view`.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
struct OfferedView {
    /// Empty for a ClusterRoleBinding.
    namespace: String,
    binding: String,
    role: String,
    view: String,
    void_because: Option<String>,
}

/// A binding that names the caller.
#[derive(Serialize)]
struct Source {
    /// Empty for a ClusterRoleBinding.
    namespace: String,
    binding: String,
    role: String,
    verb: &'static str,
    names: Names,
    /// False if narrowing or another authorizer takes it away.
    served: bool,
}

impl Access {
    pub async fn explain(&self, question: &Question) -> Result<Explanation, Status> {
        self.pulse.await_proof().await;
        self.check_fresh()?;
        let (world, Question { identity, kind, .. }) = (self.world(), question);
        let (elsewhere, _) = self.reviews.elsewhere(&world, question).await?;
        let question = &Question { elsewhere, ..question.clone() };
        let view = self.reviews.confirmed(&world, question, &View::of(&world, question)).await?;
        let (mut grants, mut granted) = (Vec::new(), Grants::new(&world.index, &kind.key, kind.namespaced));
        for (verb, share) in [("list", &view.list), ("watch", &view.watch)] {
            for (binding, names) in granted.sources(identity, verb) {
                grants.push(Source {
                    namespace: binding.namespace.clone(),
                    binding: binding.name.clone(),
                    role: with_kind(&binding.role),
                    verb,
                    names,
                    served: match binding.namespace.as_str() {
                        "" => !share.everywhere().is_empty(),
                        namespace if kind.namespaced => !share.in_namespace(namespace).is_empty(),
                        namespace => share.contains("", namespace),
                    },
                });
            }
        }
        let identify = |source: &Source| (source.namespace.clone(), source.binding.clone(), source.verb);
        grants.sort_by_cached_key(identify);
        grants.dedup_by_key(|source| identify(source));
        Ok(Explanation {
            list_only: view.list.without(&view.watch),
            watch_only: view.watch.without(&view.list),
            list: view.list,
            watch: view.watch,
            narrowed_to: question.settings(&world.config).narrowing,
            allowed_elsewhere: elsewhere != Elsewhere::default(),
            answers_empty: view.answers_empty,
            grants,
            views: self.offered_views(question).await?,
        })
    }

    async fn offered_views(&self, question: &Question) -> Result<Vec<OfferedView>, Status> {
        let (world, Question { identity, kind, .. }) = (self.world(), question);
        let served = self.decide_gets(question).await?;
        let is_served = |criterion| served.as_ref().and_then(|it| it.criteria()).is_some_and(|all| all.has(&criterion));
        let offered = world.index.views_offered_to(identity, &kind.key).into_iter().map(|(binding, name)| {
            let void_because = match Criterion::of_type(name, &kind.key, kind.namespaced).map(is_served) {
                Err(why) => Some(why),
                Ok(_) if !binding.namespace.is_empty() => Some("only a ClusterRoleBinding grants a view".to_owned()),
                Ok(is_served) => (!is_served).then(|| "another authorizer denies it".to_owned()),
            };
            let (namespace, role) = (binding.namespace.clone(), with_kind(&binding.role));
            OfferedView { namespace, binding: binding.name.clone(), role, view: name.to_owned(), void_because }
        });
        Ok(offered.collect::<BTreeSet<_>>().into_iter().collect())
    }
}

fn with_kind(role: &str) -> String {
    let (home, name) = role.split_once('/').unwrap_or_default();
    format!("{}/{name}", if home.is_empty() { "ClusterRole" } else { "Role" })
}
