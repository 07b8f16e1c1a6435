//! Kubernetes RBAC as pure functions: no I/O, no clock, no locks.

mod index;
mod objects;
mod share;

pub use index::{Index, Subjects};
pub use objects::{Entry, Subject};
pub use share::{Names, Share};
