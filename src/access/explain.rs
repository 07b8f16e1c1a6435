//! The answer to "why can't I see it?". It holds only what concerns the caller.

use std::collections::BTreeSet;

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
    shorten,
};

// A tenant can bind a role of many long names many times, and a report would hold their product.
const MAX_GRANTS: usize = 5000;
const MAX_VIEWS: usize = 200;
/// For each share, and for all grants together. Once they are used up, each further set shows one.
const MAX_NAMES: usize = 2000;
const MAX_TEXT_BYTES: usize = 512;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    list: Share,
    watch: Share,
    list_only: Share,
    watch_only: Share,
    narrowed_to: Option<NamespacePatterns>,
    /// Whether an authorizer other than RBAC allows listing cluster-wide.
    allowed_elsewhere: bool,
    answers_empty: bool,
    grants: Vec<Source>,
    views: Vec<OfferedView>,
    omitted: Omitted,
}

/// How many of each the report has no room for.
#[derive(Default, Serialize)]
struct Omitted {
    grants: usize,
    views: usize,
    /// Of the shares and grants that it does show.
    names: usize,
}

impl Omitted {
    /// Cuts the sets of one part of the report.
    fn name_cutter(&mut self) -> impl FnMut(&Names) -> Names {
        let mut room = MAX_NAMES;
        move |names| {
            let Names::Only(names) = names else { return Names::All };
            let shown = names.len().min(room.max(1));
            room = room.saturating_sub(shown);
            self.names += names.len() - shown;
            names.iter().take(shown).map(|name| shortened(name)).collect()
        }
    }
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
        let (mut omitted, mut granted) = (Omitted::default(), Grants::new(&world.index, &kind.key, kind.namespaced));
        let mut sources = Vec::new();
        for verb in ["list", "watch"] {
            sources.extend(granted.sources(identity, verb).into_iter().map(|(binding, names)| (binding, verb, names)));
        }
        sources.sort_by_key(|&(binding, verb, _)| (&binding.namespace, &binding.name, verb));
        omitted.grants = sources.len().saturating_sub(MAX_GRANTS);
        let grants = {
            let mut cut = omitted.name_cutter();
            let grants = sources.into_iter().take(MAX_GRANTS).map(|(binding, verb, names)| Source {
                namespace: binding.namespace.clone(),
                binding: shortened(&binding.name),
                role: with_kind(&binding.role),
                verb,
                names: cut(&names),
                served: match binding.namespace.as_str() {
                    "" => !view.share(verb).everywhere().is_empty(),
                    namespace if kind.namespaced => view.share(verb).touches(namespace),
                    namespace => view.share(verb).contains("", namespace),
                },
            });
            grants.collect()
        };
        let views;
        (views, omitted.views) = self.offered_views(question, &view).await?;
        let mut abridged = |share: &Share| share.map_names(omitted.name_cutter());
        Ok(Explanation {
            list: abridged(&view.list),
            watch: abridged(&view.watch),
            list_only: abridged(&view.list.without(&view.watch)),
            watch_only: abridged(&view.watch.without(&view.list)),
            narrowed_to: question.settings(&world.config).narrowing,
            allowed_elsewhere: elsewhere != Elsewhere::default(),
            answers_empty: view.answers_empty,
            grants,
            views,
            omitted,
        })
    }

    /// Also returns how many it leaves out.
    async fn offered_views(&self, question: &Question, view: &View) -> Result<(Vec<OfferedView>, usize), Status> {
        let (world, Question { identity, kind, .. }) = (self.world(), question);
        let gets = self.decide_gets(question).await?;
        let served = [gets.as_ref().map(|gets| &*gets.scope), Some(&*view.list), Some(&*view.watch)];
        let is_served = |criterion| served.iter().filter_map(|&share| share?.criteria()).any(|all| all.has(&criterion));
        let (offered, omitted) = world.index.views_offered_to(identity, &kind.key, MAX_VIEWS);
        let offered = offered.into_iter().map(|(binding, name)| OfferedView {
            namespace: binding.namespace.clone(),
            binding: shortened(&binding.name),
            role: with_kind(&binding.role),
            view: shortened(name),
            void_because: if binding.namespace.is_empty() {
                match Criterion::of_type(name, &kind.key, kind.namespaced).map(is_served) {
                    Err(why) => Some(why),
                    Ok(is_served) => (!is_served).then(|| "another authorizer denies it".to_owned()),
                }
            } else {
                Some("only a ClusterRoleBinding grants a view".to_owned())
            },
        });
        Ok((offered.collect::<BTreeSet<_>>().into_iter().collect(), omitted))
    }
}

fn shortened(text: &str) -> String {
    shorten::text(text, MAX_TEXT_BYTES).into_owned()
}

fn with_kind(role: &str) -> String {
    let (home, name) = role.split_once('/').unwrap_or_default();
    format!("{}/{}", if home.is_empty() { "ClusterRole" } else { "Role" }, shortened(name))
}
