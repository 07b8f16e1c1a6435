//! Onboarding, limiting, debugging and offboarding tenants.

pub mod audit;
mod authorizers;
mod browser_login;
mod certificates;
mod check;
mod explain;
pub mod issuer;
mod kubeconfig;
mod limits;
mod logins;
mod oidc;
mod patterns;
mod reload;
mod stored_tokens;
mod streams;
pub mod support;
mod uploads;
mod views;
pub mod webhook;
