//! A multi-tenant access proxy for Kubernetes.
//!
//! The product is the `tenantmux` command, and this crate offers nothing else. Each module imports only from the
//! groups below its own.

mod cli;

mod app;

mod admin;
mod gateway;

mod access;

mod authn;
mod feed;

mod audit;
mod listener;
mod rbac;
mod upstream;

mod api;
mod config;
mod files;
mod metrics;
mod rate;
mod stream;

pub use cli::main;
