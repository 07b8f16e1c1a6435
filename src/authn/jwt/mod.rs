//! JWTs of the configured OIDC issuers, verified locally.
//!
//! Keys come only from where the config says, never from a place that a token names. No error holds any part of a token.

mod claims;
mod discovery;
mod key_cache;
mod keys;
#[cfg(test)]
mod tests;
mod token;

use std::{collections::HashMap, sync::Arc, time::SystemTime};

use anyhow::Context;

use self::key_cache::KeyCache;
pub use self::{
    keys::KeySet,
    token::{BoundObject, Token, Unverified},
};
use crate::{api::Identity, config::JwtAuthenticator};

#[derive(Clone, Debug)]
pub struct Verified {
    pub identity: Identity,
    pub expires: SystemTime,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JwtError {
    /// The token is bad: 401.
    #[error("{0}")]
    Invalid(String),
    /// The issuer's keys cannot be had, so the token may be good: 503.
    #[error("{0}")]
    Unavailable(String),
}

pub struct Issuers {
    by_url: HashMap<String, Issuer>,
}

struct Issuer {
    config: JwtAuthenticator,
    keys: Arc<KeyCache>,
}

impl Issuers {
    /// Checks the certificates and JWKS files. Nothing is fetched until a token needs it, so an issuer that is down
    /// does not keep the proxy from starting.
    pub fn new(config: &[JwtAuthenticator]) -> anyhow::Result<Self> {
        let mut by_url = HashMap::new();
        for config in config {
            let keys = KeyCache::new(config).with_context(|| format!("JWT issuer {}", config.url))?;
            by_url.insert(config.url.clone(), Issuer { config: config.clone(), keys: Arc::new(keys) });
        }
        Ok(Self { by_url })
    }

    /// `None` if the token is not of a configured issuer.
    pub async fn verify(&self, token: &Token<'_>) -> Option<Result<Verified, JwtError>> {
        let issuer = self.by_url.get(token.issuer()?)?;
        Some(issuer.verify(token).await)
    }
}

impl Issuer {
    async fn verify(&self, token: &Token<'_>) -> Result<Verified, JwtError> {
        let signature = token.signature().map_err(|reason| JwtError::Invalid(reason.to_owned()))?;
        self.keys.check(&signature).await?;
        claims::accept(&self.config, token, SystemTime::now()).map_err(JwtError::Invalid)
    }
}
