//! How fresh each read is, and where it comes from.

mod cold_feed;
mod comparison;
mod consistent;
mod revisions;
