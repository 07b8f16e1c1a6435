//! The stored tokens that are in use. Each has passed its review, so its identity is the cluster's word.

use std::{sync::Arc, time::SystemTime};

use super::Authenticator;
use crate::api::Identity;

/// A token that is in use is reviewed in each interval. After so many without a review, it counts as put away.
const IN_USE_INTERVALS: u32 = 4;

pub struct StoredToken {
    pub identity: Arc<Identity>,
    pub expires: SystemTime,
    pub is_due_for_replacement: bool,
}

impl Authenticator {
    /// Leaves out those that never expire.
    pub fn stored_tokens(&self) -> impl Iterator<Item = StoredToken> {
        let in_use_for = IN_USE_INTERVALS * self.interval();
        self.sessions.all().filter_map(move |session| {
            let stored = session.stored.as_ref().filter(|_| session.is_fresh(in_use_for))?;
            let (identity, expires) = (session.identity.clone(), stored.expires?);
            Some(StoredToken { identity, expires, is_due_for_replacement: stored.is_due_for_replacement() })
        })
    }
}
