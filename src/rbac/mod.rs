//! Kubernetes RBAC as pure functions: no I/O, no clock, no locks.

mod index;
mod objects;
mod share;
#[cfg(test)]
mod tests;

pub use index::{Index, Subjects};
pub use objects::{Entry, Subject};
pub use share::{Names, Share};
