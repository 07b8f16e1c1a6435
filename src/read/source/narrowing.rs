//! Making what has been read fit a share that has shrunk meanwhile.
//!
//! Reading it all again would never end while namespaces keep going, as when a team's are deleted together.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    call::Route,
    feed::{Denial, Listing, Page},
    read::granted::{Read, Setback},
};

/// For the proxy to hear of a revocation that the server has acted on.
const RBAC_LAG: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(10);

/// What a source has read. It is no answer while any of its `denials` lies in the caller's share.
pub(super) struct Found {
    pub listing: Listing,
    pub route: Route,
    pub denials: Vec<Denial>,
}

/// Returns exactly the objects of a grant that is current, which replaces that of `read`.
pub(super) async fn to_current_share(
    read: &mut Read<'_>,
    page: Page<'_>,
    found: Found,
) -> Result<(Listing, Route), Setback> {
    let Found { mut listing, route, mut denials } = found;
    let patience = Instant::now() + RBAC_LAG;
    loop {
        if !read.grant.terms.exact {
            // The read may have taken long enough for the scope to be in doubt.
            read.access.until_fresh().await?;
        }
        if let Err(replan) = read.check_current(&listing, route) {
            // Earlier pages, and a revision that the client has chosen, are those of the old share.
            if page.revision.is_some() || Instant::now() > patience || !narrow(read, &mut listing).await? {
                return Err(replan);
            }
            denials.retain(|Denial { namespace, name, .. }| {
                if name.is_empty() {
                    read.grant.scope.touches(namespace)
                } else {
                    read.grant.scope.contains(namespace, name)
                }
            });
            continue;
        }
        match denials.first() {
            None => return Ok((listing, route)),
            Some(denial) if Instant::now() > patience => return Err(Setback::Denied(denial.status.clone())),
            Some(_) => sleep(POLL).await,
        }
    }
}

/// Returns false unless the caller has only lost something, so that the plan and what was read still serve.
async fn narrow(read: &mut Read<'_>, listing: &mut Listing) -> Result<bool, Setback> {
    let deciding = read.grant.decide_again(read.request.verb);
    let Some(grant) = Box::pin(read.call.tenant.on_proxys_account(deciding)).await? else { return Ok(false) };
    let (old, new) = (&read.grant, &grant);
    if new.terms != old.terms
        || new.scope.is_empty()
        || !new.scope.without(&old.scope).is_empty()
        || (new.unwatchable().is_some() && read.request.verb == "watch")
    {
        return Ok(false);
    }
    listing.objects.retain(|object| object.is_in(&grant.scope));
    listing.remaining = None;
    read.grant = grant;
    // The next page would have to start after an object that the caller may no longer know of.
    Ok(!(listing.has_more && listing.objects.is_empty()))
}
