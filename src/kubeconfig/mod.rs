//! Kubeconfigs, read as kubectl reads them.

mod document;
mod origin;
mod profile;
#[cfg(test)]
mod tests;

pub use origin::Origin;
pub use profile::{Profile, checked_token};
