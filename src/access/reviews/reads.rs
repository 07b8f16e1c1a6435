//! The reviews that a cluster-wide read takes: whether another authorizer allows more than RBAC, or less.

use std::{collections::HashSet, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Answer, Reviews, authorizer_failed};
use crate::{
    access::{
        question::{Elsewhere, Question},
        views::View,
        world::World,
    },
    api::{Attributes, Status},
    rbac::Share,
};

/// For one share.
const CONCURRENT_REVIEWS: usize = 8;

impl Reviews {
    /// Whether a cluster-wide read that RBAC denies is allowed after all.
    ///
    /// Lists and watches must get the same result. A "no" for `list` stands for `watch` too, which halves the reviews.
    /// Also returns whether that is only a guess, because an authorizer has failed.
    pub async fn elsewhere(&self, world: &World, question: &Question) -> Result<(Elsewhere, bool), Status> {
        let (identity, mut elsewhere) = (&question.identity, Elsewhere::default());
        for (verb, allowed) in [("list", &mut elsewhere.list), ("watch", &mut elsewhere.watch)] {
            let request = question.attributes(verb);
            if world.index.allows(identity, &request) {
                continue;
            }
            // One that has been allowed more is reviewed anyway, as the servers behind a balancer may differ.
            if !self.favoured.contains(identity) && self.authorizers.rbac_alone_decides(identity).await {
                break;
            }
            let scout =
                (self.outage.is_on() && !self.favoured.contains(identity)).then(|| self.outage.scout.try_acquire());
            if let Some(Err(_)) = scout {
                return Ok((Elsewhere::default(), true));
            }
            match self.overrules_no(world, identity, &request).await? {
                // Its share by RBAC would pass for all that it was getting before.
                Answer::Failed if self.favoured.contains(identity) => return Err(authorizer_failed()),
                Answer::Failed => return Ok((Elsewhere::default(), true)),
                answer => *allowed = answer == Answer::AllowedElsewhere,
            }
            self.favoured.note(identity, &request, *allowed);
            if !*allowed {
                break;
            }
        }
        Ok((elsewhere, false))
    }

    /// With `authorization.confirm`, the parts of `view` that the server allows too.
    pub async fn confirmed(&self, world: &World, question: &Question, view: &View) -> Result<View, Status> {
        if !world.config.authorization.confirm {
            return Ok(view.clone());
        }
        let list = Box::pin(self.confirmed_share(world, question, "list", &view.list)).await?;
        let watch = Box::pin(self.confirmed_share(world, question, "watch", &view.watch)).await?;
        Ok(View::new(&question.settings(&world.config), [list, watch]))
    }

    pub async fn confirmed_share(
        &self,
        world: &World,
        question: &Question,
        verb: &'static str,
        share: &Arc<Share>,
    ) -> Result<Arc<Share>, Status> {
        let checks = stream::iter(requests_for(world, question, verb, share)).map(|request| async move {
            self.confirms_yes(world, &question.identity, &request).await.map(|allowed| (!allowed).then_some(request))
        });
        let denied: Vec<_> = checks.buffered(CONCURRENT_REVIEWS).try_collect().await?;
        let denied: HashSet<_> = denied.into_iter().flatten().collect();
        // A view stands in for the plain request, on which the authorizers normally have no opinion.
        let is_barred =
            share.criteria().is_some() && self.denies(world, &question.identity, &question.attributes(verb)).await?;
        if denied.is_empty() && !is_barred {
            return Ok(share.clone());
        }
        let parts: Vec<_> =
            share.parts().filter(|part| !denied.contains(&request_for(world, question, verb, *part))).collect();
        let criteria = share
            .criteria()
            .filter(|_| !is_barred)
            .map(|all| all.confined(&question.kind.key, |request| !denied.contains(request)));
        Ok(Arc::new(share.of_parts(&parts).with_criteria(criteria.unwrap_or_default())))
    }
}

/// The permissions that a share rests on. There is one at least, unless it is empty.
pub(in crate::access) fn requests_for(
    world: &World,
    question: &Question,
    verb: &'static str,
    share: &Share,
) -> Vec<Attributes> {
    let named = share.parts().map(|part| request_for(world, question, verb, part));
    named.chain(share.criteria().into_iter().flat_map(|criteria| criteria.requests(&question.kind.key))).collect()
}

/// The direct request whose permission puts one part in a share.
fn request_for(world: &World, question: &Question, verb: &'static str, part: (&str, &str)) -> Attributes {
    let (namespace, name) = (part.0.to_owned(), part.1.to_owned());
    let request = Attributes { namespace, name, ..Attributes::new(verb, question.kind.key.clone()) };
    if request.kind.is_namespaces() && !world.index.allows(&question.identity, &request) {
        let get = Attributes { namespace: request.name.clone(), ..request.with_verb("get") };
        if world.index.allows(&question.identity, &get) {
            return get;
        }
    }
    request
}
