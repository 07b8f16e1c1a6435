//! Watches that are served from feeds.

mod definitions;
mod expiry;
mod fan_out;
mod relists;
mod resume;
