//! Certificates and keys as operators bring them, and why a peer's certificate is refused.

mod pem;
mod refusal;

pub use pem::{KeyPair, Pem};
pub use refusal::{explain, tls_error};
