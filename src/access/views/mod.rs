//! The views that are in use. Each is computed once for all who share it, and updated when a change touches it.
//!
//! Finding one needs nothing more. Whatever takes the `Roster` runs under the lock that orders changes.

mod roster;
mod shares;
mod standing;
mod table;
#[cfg(test)]
mod tests;
mod view;

pub use roster::Roster;
pub use standing::{Snapshot, Standing};
pub use table::{Outcome, Views};
pub use view::View;
