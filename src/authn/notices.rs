//! Tells operators of tokens that are refused or about to expire, in metrics and a bounded number of log lines.
//!
//! Anybody can claim any account in a token. So a claim is never a label, and the lines of tokens that the cluster
//! has signed are rationed apart from the rest, where a stranger cannot use them up.

use std::{net::IpAddr, sync::Arc, time::Duration};

use tracing::field::{DisplayValue, display};

use super::{account_token::AccountToken, throttle::Throttle};
use crate::metrics::Metrics;

const REFUSAL_PERIOD: Duration = Duration::from_mins(1);
const EXPIRY_PERIOD: Duration = Duration::from_hours(1);
const MAX_NAMESPACES: usize = 1000;
const MAX_ADDRESSES: usize = 20;

pub(super) struct Notices {
    metrics: Arc<Metrics>,
    /// By namespace, since a tenant can make any number of accounts.
    signed: Throttle,
    expiring: Throttle,
    /// By address.
    unsigned: Throttle,
}

impl Notices {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self {
            metrics,
            signed: Throttle::new(REFUSAL_PERIOD, MAX_NAMESPACES),
            expiring: Throttle::new(EXPIRY_PERIOD, MAX_NAMESPACES),
            unsigned: Throttle::new(REFUSAL_PERIOD, MAX_ADDRESSES),
        }
    }

    /// For a 401. `is_signed` says whether one of the cluster's keys signed the token.
    pub fn refused(&self, claimed: Option<&AccountToken>, is_signed: bool, address: IpAddr) {
        let token = match claimed {
            None => "other",
            Some(_) if !is_signed => "unsigned",
            Some(claimed) if claimed.is_stored() => "stored",
            Some(_) => "short_lived",
        };
        let expired = claimed.filter(|claimed| is_signed && claimed.has_expired());
        let reason = if expired.is_some() { "expired" } else { "invalid" };
        self.metrics.count_token_refusal(token, reason);

        let unverified_account = claimed.map(|claimed| claimed.user.as_str());
        let subject = format!("{token} {reason} {}", unverified_account.unwrap_or_default());
        let is_allowed = match claimed.filter(|_| is_signed) {
            Some(signed) => self.signed.allows(&signed.namespace, &subject),
            None => self.unsigned.allows(&address.to_string(), &subject),
        };
        if is_allowed {
            let expiry = expired.and_then(expiry_of);
            tracing::warn!(unverified_account, token, reason, expiry, %address, "a token is refused with 401");
        }
    }

    /// For a stored token that has just passed its review.
    pub fn in_use(&self, stored: &AccountToken) {
        if stored.is_due_for_replacement() && self.expiring.allows(&stored.namespace, &stored.user) {
            let (account, expiry) = (stored.user.as_str(), expiry_of(stored));
            tracing::warn!(account, expiry, "a stored token that is in use expires soon; replace it");
        }
    }
}

fn expiry_of(token: &AccountToken) -> Option<DisplayValue<jiff::Timestamp>> {
    jiff::Timestamp::try_from(token.expires?).ok().map(display)
}
