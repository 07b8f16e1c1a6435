//! Lists and watches: learn the facts, make a plan, carry it out.

mod explain;
mod facts;
mod forwarded;
mod get;
mod granted;
mod inquiry;
mod list;
mod live;
mod plan;
mod reader;
mod request;
mod source;
mod unmergeable;
mod watch;
mod watch_body;
mod websocket;

pub use explain::{PATH as EXPLAIN_PATH, Prospect};
pub use reader::{Outcome, Reader};
