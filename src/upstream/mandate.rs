//! What makes the API server take a request for a caller's. Nothing is sent as a caller without it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use http::{HeaderValue, header::InvalidHeaderValue};

use super::{SendError, UpstreamError};
use crate::api::{Identity, impersonation::Impersonation};

/// It is fixed when a request arrives, so all calls for that request go the same way.
pub enum Mandate {
    /// The proxy's credential, with `Impersonate-*` headers for this identity.
    Impersonation(Arc<Identity>),
    /// No credential of the proxy's.
    Token(Box<CallersToken>),
}

impl Mandate {
    /// Whether a call with the caller's token may have failed over it. Even a 401 may be a workload's.
    pub fn token_is_in_doubt(&self) -> bool {
        matches!(self, Self::Token(token) if token.is_in_doubt.load(Relaxed))
    }

    /// What a 401 of the API server's means.
    pub fn refused(&self) -> UpstreamError {
        match self {
            Self::Impersonation(_) => UpstreamError::credential_refused(),
            // The server also answers 401 when it cannot check a token. Only a review tells the two apart.
            Self::Token(_) => UpstreamError::unavailable("the API server did not accept your token just now"),
        }
    }
}

/// Not `Debug`, so that it cannot end up in a log.
pub struct CallersToken {
    secret: Arc<str>,
    /// That of the token's holder, whomever it impersonates.
    pub(super) tenant: Arc<str>,
    pub(super) impersonation: Option<Impersonation>,
    /// Shared by all requests that have this token.
    is_revoked: Arc<AtomicBool>,
    is_in_doubt: AtomicBool,
}

impl CallersToken {
    pub fn new(secret: Arc<str>, tenant: Arc<str>, is_revoked: Arc<AtomicBool>) -> Self {
        Self { secret, tenant, impersonation: None, is_revoked, is_in_doubt: AtomicBool::new(false) }
    }

    pub fn impersonating(self, impersonation: Option<Impersonation>) -> Self {
        Self { impersonation, ..self }
    }

    /// A rush of requests with a revoked token would end one connection after another.
    pub(super) fn check_not_revoked(&self) -> Result<(), SendError> {
        if self.is_revoked.load(Relaxed) {
            return Err(SendError::unsent("your token has been revoked, or its identity has changed"));
        }
        Ok(())
    }

    pub(super) fn authorization(&self) -> Result<HeaderValue, InvalidHeaderValue> {
        let mut value = HeaderValue::try_from(format!("Bearer {}", self.secret))?;
        // Tenants share the connection, so its header compression must not tell one whether it has guessed another's.
        value.set_sensitive(true);
        Ok(value)
    }

    pub(super) fn doubt(&self) {
        self.is_in_doubt.store(true, Relaxed);
    }
}

/// Whose credential a request has. One value chooses both its connection and its `Authorization` header.
#[derive(Clone, Copy)]
pub enum Party<'a> {
    Proxy,
    Caller(&'a CallersToken),
    Nobody,
}
