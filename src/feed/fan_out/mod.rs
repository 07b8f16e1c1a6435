//! From a feed to its watchers.
//!
//! Under the feed's lock an event is only put in the inbox of each tenant that it may concern. That tenant's own
//! task then tests selectors and fills its watchers' mailboxes, so what a tenant multiplies delays only itself.
//! The feed never waits for anybody: who falls too far behind is ended.

mod audience;
mod audiences;
mod delivery;
mod index;
mod notice;
mod roster;
mod subscriber;

pub(super) use audiences::Audiences;
pub(super) use delivery::Delivery;
pub(super) use notice::{Notice, Relist};
pub use subscriber::Watcher;
pub(super) use subscriber::{Item, Subscriber};
