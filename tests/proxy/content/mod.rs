//! The forms that a read can take.

mod aggregated;
mod encodings;
mod paging;
mod tables;
pub mod websocket;
