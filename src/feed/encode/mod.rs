//! Writing objects in the form that a client asked for.

mod age;
mod lines;
mod list;
mod mute;
mod parts;
mod protobuf;
mod script;
mod single;
mod watch;

pub use list::ListEncoder;
pub use single::encode_object;
pub use watch::{Next, WatchEncoder};

/// What a stream of a tenant that is over its budget writes at a time.
const SMALL_CHUNK_BYTES: usize = 16 * 1024;
