//! Whatever one tenant does, its neighbour is served as before.

mod aggregated;
mod blobs;
mod cache_bytes;
mod cache_types;
mod feedless;
mod history;
mod loading;
mod odd_objects;
mod selectors;
mod socket;
mod unread;
