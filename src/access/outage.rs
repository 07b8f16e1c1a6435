//! Telling a failure of one of the cluster's authorizers from its "no", and whom that failure may cost something.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};

use crate::api::{Attributes, Identity};

const MEMORY: Duration = Duration::from_secs(24 * 3600);
const MAX_USERS: u64 = 50_000;
/// Any one of them marks its user, so more would add nothing.
const MAX_REQUESTS: usize = 64;
/// An outage is over if nothing has failed for this long.
const OUTAGE_LIFE: Duration = Duration::from_secs(15);
const MISSING_ROLE: &str = "role.rbac.authorization.k8s.io \"";

/// Whether a review's `evaluationError` tells of more than missing roles and selectors that do not parse.
pub(super) fn is_failure(evaluation_error: &str) -> bool {
    let is_harmless = |part: &str| {
        let part = part.trim_matches(['[', ']']).trim_start_matches("RBAC: ").trim_start_matches('[');
        part.is_empty() || part.starts_with("spec.resourceAttributes.") || part == "role" || part == "clusterrole"
    };
    !without_role_names(evaluation_error).split([',', ';']).map(str::trim).all(is_harmless)
}

/// Tenants choose these names, so no character in them may count.
fn without_role_names(mut text: &str) -> String {
    let mut kept = String::new();
    while let Some((before, rest)) = text.split_once(MISSING_ROLE) {
        let mut is_escaped = false;
        let closes = |character| {
            let closes = character == '"' && !is_escaped;
            is_escaped = character == '\\' && !is_escaped;
            closes
        };
        let Some(after) = rest.split_once(closes).and_then(|(_, after)| after.strip_prefix(" not found")) else {
            break;
        };
        kept.extend([before, "role"]);
        text = after;
    }
    kept + text
}

/// A failing webhook makes each review take seconds, so that a few callers would use up everybody's turns.
pub(super) struct Outage {
    /// The last failure since the webhook last answered: its tenant, its time, and whether another tenant had one before.
    last: Mutex<Option<(Arc<str>, Instant, bool)>>,
    /// Held by the one caller that finds out whether it is over.
    pub scout: Semaphore,
}

impl Outage {
    pub fn new() -> Self {
        Self { last: Mutex::default(), scout: Semaphore::new(1) }
    }

    /// One tenant's failures are no outage, as its own requests may be their cause.
    pub fn note_failure(&self, tenant: Arc<str>) {
        let mut last = self.last.lock();
        let recent = last.take().filter(|(_, at, _)| at.elapsed() < OUTAGE_LIFE);
        let is_general = recent.is_some_and(|(other, _, was_general)| was_general || other != tenant);
        *last = Some((tenant, Instant::now(), is_general));
    }

    pub fn note_answer(&self) {
        *self.last.lock() = None;
    }

    pub fn is_on(&self) -> bool {
        self.last.lock().as_ref().is_some_and(|(_, at, is_general)| *is_general && at.elapsed() < OUTAGE_LIFE)
    }
}

/// The users to whom an authorizer other than RBAC has lately allowed a cluster-wide read.
pub(super) struct Favoured {
    hasher: RandomState,
    users: moka::sync::Cache<u64, Arc<Mutex<HashSet<u64>>>>,
}

impl Favoured {
    pub fn new() -> Self {
        let users = moka::sync::Cache::builder().max_capacity(MAX_USERS).time_to_idle(MEMORY).build();
        Self { hasher: RandomState::new(), users }
    }

    pub fn note(&self, identity: &Identity, request: &Attributes, allowed: bool) {
        let user = self.hasher.hash_one(identity.user());
        let requests = if allowed { Some(self.users.get_with(user, Arc::default)) } else { self.users.get(&user) };
        let Some(requests) = requests else { return };
        let (mut requests, request) = (requests.lock(), self.hasher.hash_one((identity.groups(), request)));
        if !allowed {
            requests.remove(&request);
        } else if requests.len() < MAX_REQUESTS {
            requests.insert(request);
        }
    }

    /// By name alone, as a new token or another type changes nothing about what such a user is likely to be allowed.
    pub fn contains(&self, identity: &Identity) -> bool {
        self.users.get(&self.hasher.hash_one(identity.user())).is_some_and(|requests| !requests.lock().is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_roles_are_no_failure_and_hide_none() {
        let missing = r#"clusterrole.rbac.authorization.k8s.io "gone" not found"#;
        let odd = r#"role.rbac.authorization.k8s.io "a, \"b\" not found; [c\\" not found"#;
        let refused = r#"Post "http://127.0.0.1:1/?timeout=30s": dial tcp 127.0.0.1:1: connect: connection refused"#;
        let selector = "spec.resourceAttributes.labelSelector ignored due to parse error";
        for harmless in [String::new(), missing.into(), format!("[{missing}, {odd}]"), format!("{odd}; {selector}")] {
            assert!(!is_failure(&harmless), "{harmless}");
        }
        for failure in [refused.into(), format!("[{missing}, {refused}]"), format!("[{refused}, {odd}]"), "EOF".into()]
        {
            assert!(is_failure(&failure), "{failure}");
        }
    }
}
