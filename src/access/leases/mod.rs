//! What each open stream's permission rests on, so that a change reaches exactly the streams that it concerns.

mod adoption;
mod lease;
mod registry;

pub use lease::Lease;
pub(super) use lease::{Claim, Right, Watch};
pub(super) use registry::Leases;
