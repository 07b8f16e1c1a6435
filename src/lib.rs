//! A multi-tenant access proxy for Kubernetes.
//!
//! The product is the `tenantmux` command, and this crate offers nothing else. No module imports from a
//! group above its own.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

#[cfg(fuzzing)]
pub mod fuzzing;
#[cfg(all(test, not(fuzzing)))]
mod fuzzing;
#[cfg(test)]
mod simulation;

mod cli;

mod app;

mod admin;
mod gateway;

mod forward;

mod read;

mod call;

mod access;

mod authn;
mod feed;

mod audit;
mod listener;
mod rbac;
mod tenants;
mod upstream;

mod accounts;
mod api;
mod config;
mod files;
mod kubeconfig;
mod logging;
mod metrics;
mod pacing;
mod pki;
#[cfg(test)]
mod properties;
mod rate;
mod shorten;
mod spool;
mod stream;
mod tasks;

pub use cli::main;
