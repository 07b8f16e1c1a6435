//! The server allows one layer of impersonation, and the proxy uses it. So a caller's own is authorized here.

use std::sync::Arc;

use crate::{
    access::Access,
    api::{Attributes, Identity, Status, impersonation::Impersonation},
    config::SharedConfig,
    tenants::Tenants,
};

/// The first release that has constrained impersonation on by default.
const CONSTRAINED_SINCE: u32 = 36;

pub(super) struct Impersonator<'a> {
    pub access: &'a Access,
    pub tenants: &'a Tenants,
    pub config: &'a SharedConfig,
    pub caller: &'a Arc<Identity>,
}

impl Impersonator<'_> {
    /// Returns the way in which the caller may make `request` as the user that it has `asked` for.
    pub async fn authorize(&self, asked: Impersonation, request: &Attributes) -> Result<Impersonation, Status> {
        let by_rbac = |way: &Impersonation| way.needs.iter().all(|need| self.access.rbac_allows(self.caller, need));
        let mut constrained = asked.constrained(self.caller, request);
        // Where the old verb is sure to do, the others matter only if they make a node a member of its group.
        if by_rbac(&asked) {
            constrained.retain(|way| way.target != asked.target && by_rbac(way));
        }
        if !constrained.is_empty() && self.access.server_is_at_least(CONSTRAINED_SINCE).await? {
            for way in constrained {
                if self.first_refused(&way).await?.is_none() {
                    return Ok(way);
                }
            }
        }
        match self.first_refused(&asked).await? {
            Some(need) => Err(Status::forbidden(self.caller.user(), need, None)),
            None => Ok(asked),
        }
    }

    async fn first_refused<'w>(&self, way: &'w Impersonation) -> Result<Option<&'w Attributes>, Status> {
        for need in &way.needs {
            let asking = Box::pin(self.access.allows(self.caller, need));
            let allowed = if self.access.rbac_allows(self.caller, need) {
                asking.await?
            } else {
                // This takes a review, which the caller must pay for itself.
                let tenant = self.tenants.admit(&self.config.load(), self.caller)?;
                tenant.on_proxys_account(asking).await?
            };
            if !allowed {
                return Ok(Some(need));
            }
        }
        Ok(None)
    }
}
