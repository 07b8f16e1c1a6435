//! Feeds: one upstream watch per resource type and encoding, shared by every tenant.
//!
//! Objects leave this module only under a `Scope`, and resource versions are always the API server's own.

mod catalog;
mod census;
#[cfg(any(test, fuzzing))]
pub mod checks;
mod context;
mod direct;
mod direct_read;
mod encode;
mod event;
mod fan_out;
mod field_numbers;
mod fields;
mod filter;
mod kind;
mod legible;
mod listing;
mod lookup;
mod metadata;
mod object;
mod object_meta;
mod obstacle;
mod origin;
mod places;
mod probe;
mod procession;
#[cfg(any(test, fuzzing))]
pub mod protobuf_checks;
mod queries;
mod registry;
mod relay;
mod room;
mod rounds;
mod runner;
mod scope;
mod shared;
mod slot;
mod storage;
mod store;
mod subscription;
#[cfg(test)]
mod tests;
mod transition;
mod unsent;
mod upkeep;
mod wire;

pub use catalog::LookupError;
pub use direct::{Denial, DirectError};
pub use direct_read::DirectRead;
pub use encode::{ListEncoder, Next, WatchEncoder, encode_object};
pub use fan_out::Watcher;
pub use filter::Filter;
pub use kind::ResourceType;
pub use listing::{Listing, Page, Presentation};
pub use object::Object;
pub use obstacle::NoFeed;
pub use procession::Ticket;
pub use registry::{Demand, Feeds};
pub use relay::{Relay, RelayRequest};
pub use scope::{Issuer, Scope};
pub use shared::{Feed, Observer};
pub use subscription::{Seat, Subscription};
#[cfg(test)]
pub use {
    census::{METADATA, metadata_list},
    event::{Change, SHOWS_STATE_LEFT},
    shared::COMPARISON,
    transition::OMITTED_CHANGE,
};
