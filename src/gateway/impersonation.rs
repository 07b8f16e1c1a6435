//! A caller's own impersonation is authorized here: the server allows only one layer, and sees no read from memory.

use std::sync::Arc;

use super::exchange::Exchange;
use crate::{
    access::Access,
    api::{Attributes, Identity, Status, impersonation::Impersonation},
    config::{Forwarding, SharedConfig},
    tenants::{self, Tenants},
};

/// The first release that has constrained impersonation on by default.
const CONSTRAINED_SINCE: u32 = 36;

/// Why a hop cannot be made.
enum Obstacle {
    /// The holder lacks a right, which the status names.
    Denied(Status),
    /// It cannot be decided now.
    Undecided(Status),
}

impl From<Obstacle> for Status {
    fn from(obstacle: Obstacle) -> Self {
        let (Obstacle::Denied(status) | Obstacle::Undecided(status)) = obstacle;
        status
    }
}

pub(super) struct Impersonator<'a> {
    pub access: &'a Access,
    pub tenants: &'a Tenants,
    pub config: &'a SharedConfig,
    pub forwarding: Forwarding,
    pub request: &'a Attributes,
}

impl Impersonator<'_> {
    /// Authorizes each hop for the identity that the one before has led to, and returns the last identity.
    pub async fn follow(
        &self,
        caller: &Arc<Identity>,
        hops: &[Impersonation],
        exchange: &mut Exchange,
    ) -> Result<Arc<Identity>, Status> {
        let mut identity = caller.clone();
        for (index, asked) in hops.iter().enumerate() {
            // A constrained right covers only the actions that it names, and impersonating is never one of them.
            let action = (index + 1 == hops.len()).then_some(self.request);
            let way = self.way(&identity, asked, action).await?;
            exchange.rests_on(&identity, way.needs);
            identity = Arc::new(way.target);
            exchange.impersonating(identity.clone(), tenants::name_of(&self.config.load(), &identity));
        }
        if let (Forwarding::Token, [_, .., last]) = (self.forwarding, hops) {
            exchange.rests_on(caller, self.shortcut(caller, last, &identity).await?);
        }
        Ok(identity)
    }

    /// With the caller's token the server sees only the last hop, as the caller's own. Returns the rights for that.
    async fn shortcut(
        &self,
        caller: &Arc<Identity>,
        last: &Impersonation,
        reached: &Identity,
    ) -> Result<Vec<Attributes>, Status> {
        let obstacle = match self.way(caller, last, Some(self.request)).await {
            Ok(way) if way.target == *reached => return Ok(way.needs),
            Ok(_) => "its own right would give it other groups".to_owned(),
            Err(Obstacle::Denied(status)) => status.message,
            Err(Obstacle::Undecided(status)) => return Err(status),
        };
        Err(Status::unforwardable(format!(
            "this proxy sends requests on with your own token (forwarding: token), and the API server takes only one \
             impersonation. So with an Impersonate-User header on top of /as/, the token's holder needs its own right \
             to be {:?} too: {obstacle}",
            reached.user()
        )))
    }

    /// Returns the way in which `holder` may be the user that it has `asked` for: by a constrained right to do
    /// `action` as that user, or by the verb `impersonate`.
    async fn way(
        &self,
        holder: &Arc<Identity>,
        asked: &Impersonation,
        action: Option<&Attributes>,
    ) -> Result<Impersonation, Obstacle> {
        let by_rbac = |way: &Impersonation| way.needs.iter().all(|need| self.access.rbac_allows(holder, need));
        let (yes_is_final, rbac_allows) = (self.access.rbacs_yes_is_final(), by_rbac(asked));
        let mut constrained = action.map(|action| asked.constrained(holder, action)).unwrap_or_default();
        // Where the old verb is sure to do, the others matter only if they make a node a member of its group.
        if rbac_allows {
            constrained.retain(|way| way.target != asked.target && by_rbac(way));
        }
        if rbac_allows && yes_is_final && constrained.is_empty() {
            return Ok(asked.clone());
        }
        if !constrained.is_empty()
            && self.access.server_is_at_least(CONSTRAINED_SINCE).await.map_err(Obstacle::Undecided)?
        {
            for way in constrained {
                match self.check(holder, &way).await {
                    Err(Obstacle::Denied(_)) => {}
                    outcome => return outcome.map(|()| way),
                }
            }
        }
        self.check(holder, asked).await.map(|()| asked.clone())
    }

    /// With whatever reviews it takes.
    async fn check(&self, holder: &Arc<Identity>, way: &Impersonation) -> Result<(), Obstacle> {
        for need in &way.needs {
            let asking = Box::pin(self.access.allows(holder, need));
            let allowed = if self.access.rbac_allows(holder, need) {
                asking.await
            } else {
                // This takes a review, which the holder must pay for itself.
                let tenant = self.tenants.admit(&self.config.load(), holder).map_err(Obstacle::Undecided)?;
                tenant.on_proxys_account(asking).await
            };
            if !allowed.map_err(Obstacle::Undecided)? {
                return Err(Obstacle::Denied(Status::forbidden(holder.user(), need, None)));
            }
        }
        Ok(())
    }
}
