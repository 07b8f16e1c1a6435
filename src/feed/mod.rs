//! Feeds: one upstream watch per resource type, shared by every tenant.
//!
//! Objects leave this module only under a `Scope`, and resource versions are always the API server's own.

mod catalog;
#[cfg(any(test, fuzzing))]
pub mod checks;
mod direct;
mod encode;
mod filter;
mod object;
mod probe;
mod registry;
mod runner;
mod scope;
mod shared;
mod store;
mod subscribers;
#[cfg(test)]
mod tests;
mod wire;

pub use catalog::ResourceType;
pub use direct::DirectRead;
pub use encode::{ListEncoder, WatchEncoder};
pub use filter::Filter;
pub use object::Object;
pub use registry::{Feeds, NoFeed};
pub use scope::{Issuer, Scope};
pub use shared::{Feed, Observer};
pub use store::{Listing, Page};
pub use subscribers::{Finisher, Subscription, Watcher};
pub use wire::Presentation;
