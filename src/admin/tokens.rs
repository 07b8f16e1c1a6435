//! The gauges of stored tokens.

use std::time::UNIX_EPOCH;

use crate::{gateway::Services, metrics::OTHER};

/// Sets them afresh, so that a token that has been replaced leaves no trace.
pub(super) fn export(Services { authenticator, config, metrics, .. }: &Services) {
    let config = config.load();
    metrics.stored_token_expiry.clear();
    metrics.stored_tokens_expiring.clear();
    drop(metrics.stored_tokens_expiring.get_or_create(&[("tenant", OTHER.to_owned())]));
    for token in authenticator.stored_tokens() {
        let entry = config.tenant_of(token.identity.user(), token.identity.groups());
        let labels = [("tenant", entry.map_or(OTHER, |entry| &entry.name).to_owned())];
        metrics.stored_tokens_expiring.get_or_create(&labels).inc_by(token.is_due_for_replacement.into());
        let expires = token.expires.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().cast_signed();
        let first = metrics.stored_token_expiry.get_or_create(&labels);
        if first.get() == 0 || expires < first.get() {
            first.set(expires);
        }
    }
}
