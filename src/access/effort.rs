//! Bounding what one change may cost under the lock that all tenants share.
//!
//! Bindings, rules and names multiply with views and streams, and a tenant chooses how many there are of each. Whatever
//! is still to be looked at when the effort is used up is given up instead: its streams end, and its next request
//! works it out again on the tenant's own task.

/// A step is a look at one binding, rule or name: about a twentieth of a microsecond.
const FREE_STEPS: usize = 32;

pub(super) struct Effort {
    steps_left: Option<usize>,
}

impl Effort {
    /// For one tenant's views, or one namespace's streams, in a change that a tenant can make.
    pub fn small() -> Self {
        Self { steps_left: Some(100_000) }
    }

    /// For all tenants' views in such a change, or for one tenant's in a change that only an administrator can make.
    pub fn large() -> Self {
        Self { steps_left: Some(1_000_000) }
    }

    pub fn is_used_up(&self) -> bool {
        self.steps_left.is_none()
    }

    /// For one view or stream. Ordinary ones are free, however many there are.
    pub fn spend(&mut self, steps: usize) {
        self.steps_left = self.steps_left.and_then(|left| left.checked_sub(steps.saturating_sub(FREE_STEPS)));
    }
}
