//! What each caller may see.

mod decisions;
mod namespaces;
mod paths;
mod shares;
