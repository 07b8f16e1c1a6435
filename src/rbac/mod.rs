//! Kubernetes RBAC as pure functions: no I/O, no clock, no locks.

mod allowance;
mod entries;
mod grants;
mod index;
mod marks;
mod names;
mod objects;
mod role;
mod share;
#[cfg(test)]
mod tests;

pub use allowance::{Allowance, Fate, Ruling};
pub use entries::entries_of;
pub use grants::Grants;
pub use index::{Index, Shift, is_superuser};
pub use marks::Marks;
pub use names::Names;
pub use objects::Entry;
pub use role::VIEW_VERB;
pub use share::{CLAIMS, Criteria, Criterion, Share};
