//! Onboarding, limiting, debugging and offboarding tenants.

pub mod audit;
mod authorizers;
mod certificates;
mod check;
mod explain;
mod kubeconfig;
mod limits;
mod logins;
mod oidc;
mod patterns;
mod reload;
mod stored_tokens;
mod streams;
pub mod support;
mod views;
pub mod webhook;
