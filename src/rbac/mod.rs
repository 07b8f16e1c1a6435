//! Kubernetes RBAC as pure functions: no I/O, no clock, no locks.

mod criteria;
mod grants;
mod index;
mod marks;
mod names;
mod objects;
mod role;
mod share;
#[cfg(test)]
mod tests;

pub use criteria::{CLAIMS, Criteria, Criterion, VIEW_VERB};
pub use grants::Grants;
pub use index::{Index, Shift, is_superuser};
pub use marks::Marks;
pub use names::Names;
pub use objects::Entry;
pub use share::Share;
