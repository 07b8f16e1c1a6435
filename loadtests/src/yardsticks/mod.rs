//! Other programs that are measured in the proxy's place.

pub mod bare_server;
pub mod kubectl_proxy;
