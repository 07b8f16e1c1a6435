//! Watches that are served from feeds.

mod definitions;
mod expiry;
mod fan_out;
mod forwarded;
mod refusals;
mod relists;
mod resume;
