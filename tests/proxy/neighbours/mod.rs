//! Whatever one tenant does, its neighbour is served as before.

mod aggregated;
mod audit;
mod blobs;
mod cache_bytes;
mod cache_types;
mod connections;
mod feedless;
mod history;
mod loading;
mod logins;
mod names;
mod odd_objects;
mod pause;
mod pipe;
mod process;
mod rbac;
mod reviews;
mod selectors;
mod socket;
mod unread;
