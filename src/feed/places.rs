//! Sharing out the upstream watches that the proxy holds for single callers with its own rights.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::{api::Status, stream::Budget};

/// Each carries all tenants' events, and shares the priority of the RBAC feeds at the API server.
const MAX_OWN_WATCHES: usize = 2000;

/// How many watches each tenant holds with the proxy's rights, by the address of its budget.
#[derive(Clone, Default)]
pub(super) struct Places(Arc<Mutex<HashMap<usize, usize>>>);

pub(super) struct Place(Places, usize);

impl Places {
    /// A tenant may hold a quarter as many as are still free, so some are always left for one that has none.
    pub fn take(&self, budget: &Arc<Budget>) -> Result<Place, Status> {
        let (mut held, tenant) = (self.0.lock(), Arc::as_ptr(budget).addr());
        let free = MAX_OWN_WATCHES.saturating_sub(held.values().sum());
        let own = held.get(&tenant).copied().unwrap_or(0);
        if 4 * own >= free {
            let message = format!(
                "your tenant has {own} merged watches of uncached types, which is its part of the proxy's {MAX_OWN_WATCHES}"
            );
            return Err(Status::too_many_requests("watches", message));
        }
        held.insert(tenant, own + 1);
        Ok(Place(self.clone(), tenant))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut held = self.0.0.lock();
        match held.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(held.remove(&self.1)),
        }
    }
}
