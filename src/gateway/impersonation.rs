//! A caller's own impersonation is authorized here: the server allows only one layer, and sees no read from memory.

use std::sync::Arc;

use http::StatusCode;

use super::exchange::Exchange;
use crate::{
    access::Access,
    api::{Attributes, Identity, Status, impersonation::Impersonation},
    config::{Forwarding, SharedConfig},
    tenants::{self, Tenants},
};

/// The first release that has constrained impersonation on by default.
const CONSTRAINED_SINCE: u32 = 36;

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
            let is_last = index + 1 == hops.len();
            let way = if is_last { self.any_way(&identity, asked).await } else { self.plain(&identity, asked).await }?;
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
        let obstacle = match self.any_way(caller, last).await {
            Ok(way) if way.target == *reached => return Ok(way.needs),
            Ok(_) => "its own right would give it other groups".to_owned(),
            Err(status) if status.code == StatusCode::FORBIDDEN => status.message,
            Err(status) => return Err(status),
        };
        Err(Status::unforwardable(format!(
            "this proxy sends requests on with your own token (forwarding: token), and the API server takes only one \
             impersonation. So with an Impersonate-User header on top of /as/, the token's holder needs its own right \
             to be {:?} too: {obstacle}",
            reached.user()
        )))
    }

    /// Returns the way in which `holder` may make the request as the user that it has `asked` for.
    async fn any_way(&self, holder: &Arc<Identity>, asked: &Impersonation) -> Result<Impersonation, Status> {
        let by_rbac = |way: &Impersonation| way.needs.iter().all(|need| self.access.rbac_allows(holder, need));
        let mut constrained = asked.constrained(holder, self.request);
        // Where the old verb is sure to do, the others matter only if they make a node a member of its group.
        if by_rbac(asked) {
            constrained.retain(|way| way.target != asked.target && by_rbac(way));
        }
        if !constrained.is_empty() && self.access.server_is_at_least(CONSTRAINED_SINCE).await? {
            for way in constrained {
                if self.first_refused(holder, &way).await?.is_none() {
                    return Ok(way);
                }
            }
        }
        self.plain(holder, asked).await
    }

    /// By the verb `impersonate` alone.
    async fn plain(&self, holder: &Arc<Identity>, asked: &Impersonation) -> Result<Impersonation, Status> {
        match self.first_refused(holder, asked).await? {
            Some(need) => Err(Status::forbidden(holder.user(), need, None)),
            None => Ok(asked.clone()),
        }
    }

    async fn first_refused<'w>(
        &self,
        holder: &Arc<Identity>,
        way: &'w Impersonation,
    ) -> Result<Option<&'w Attributes>, Status> {
        for need in &way.needs {
            let asking = Box::pin(self.access.allows(holder, need));
            let allowed = if self.access.rbac_allows(holder, need) {
                asking.await?
            } else {
                // This takes a review, which the holder must pay for itself.
                let tenant = self.tenants.admit(&self.config.load(), holder)?;
                tenant.on_proxys_account(asking).await?
            };
            if !allowed {
                return Ok(Some(need));
            }
        }
        Ok(None)
    }
}
