//! One copy of each of a tenant's shares, so that equal ones are one in memory, and one to a feed.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use dashmap::DashMap;

use super::view::View;
use crate::rbac::Share;

/// By tenant and digest.
#[derive(Default)]
pub(super) struct Shares(DashMap<(Arc<str>, u64), Weak<Share>>);

/// Spares comparing the same two shares for each of many views. By the addresses of both, which the value keeps taken.
pub(super) type Matches = HashMap<[usize; 2], [Arc<Share>; 2]>;

impl Shares {
    /// The same view, made of the tenant's copies, and the bytes of those that it did not have yet.
    pub fn adopt(&self, tenant: &Arc<str>, view: View, matches: &mut Matches) -> (View, usize) {
        let mut new_bytes = 0;
        let [list, watch] = [view.list, view.watch].map(|share| {
            let mut copy = self.0.entry((tenant.clone(), share.digest())).or_default();
            if let Some(copy) = copy.upgrade() {
                let addresses = [&copy, &share].map(|it| Arc::as_ptr(it).addr());
                if matches.contains_key(&addresses) || copy == share {
                    matches.insert(addresses, [copy.clone(), share]);
                    return copy;
                }
            }
            (*copy, new_bytes) = (Arc::downgrade(&share), new_bytes + share.bytes());
            share
        });
        (View { list, watch, answers_empty: view.answers_empty }, new_bytes)
    }

    pub fn forget_unused(&self) {
        self.0.retain(|_, share| share.strong_count() > 0);
    }
}
