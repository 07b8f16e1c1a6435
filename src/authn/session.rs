//! A credential that was accepted, shared by every request and stream that presents it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use tokio::time::Instant;

use super::{account_token::AccountToken, bearer::Bearer, error::AuthnError};
use crate::{api::Identity, listener::ClientCertificate, stream::Recheck};

/// Not `Debug`, so that it cannot end up in a log.
pub(super) enum Credential {
    Token(Arc<str>),
    Certificate(ClientCertificate),
}

/// When a review for the server's own audience ended, and whom it named. `None` is nobody.
type ServersView = (Instant, Result<Option<Arc<Identity>>, AuthnError>);
type Renewal = (Instant, Result<Arc<Session>, AuthnError>);

pub struct Session {
    pub identity: Arc<Identity>,
    pub(super) credential: Credential,
    /// Whether its reviews show that the API server itself accepts its credential.
    pub(super) is_for_server: bool,
    pub(super) servers_view: tokio::sync::Mutex<Option<ServersView>>,
    /// Set if the credential is a stored token.
    pub(super) stored: Option<AccountToken>,
    pub(super) recheck: Recheck,
    /// Held during a renewal. It keeps the last one that did not confirm this session, for those who waited.
    pub(super) renewal: tokio::sync::Mutex<Option<Renewal>>,
    expires: Option<Instant>,
    pub(super) revoked: Arc<AtomicBool>,
}

pub(super) enum Standing {
    Good,
    Expired,
    Revoked,
}

impl Session {
    pub(super) fn new(identity: Identity, credential: Credential, expires: Option<SystemTime>) -> Self {
        let remaining = expires.map(|expires| expires.duration_since(SystemTime::now()).unwrap_or_default());
        Self {
            stored: None,
            identity: Arc::new(identity),
            credential,
            is_for_server: false,
            servers_view: tokio::sync::Mutex::default(),
            recheck: Recheck::new(),
            renewal: tokio::sync::Mutex::default(),
            expires: remaining.and_then(|remaining| Instant::now().checked_add(remaining)),
            revoked: Arc::default(),
        }
    }

    pub(super) fn of_token(identity: Identity, bearer: &Bearer<'_>, expires: Option<SystemTime>) -> Self {
        let stored = bearer.account.clone().filter(|claimed| claimed.is_stored() && claimed.user == identity.user());
        Self { stored, ..Self::new(identity, Credential::Token(bearer.text.into()), expires) }
    }

    /// Roughly the memory that it takes.
    pub(super) fn bytes(&self) -> usize {
        let extra = self.identity.extra().iter().flat_map(|(key, values)| values.iter().chain([key]));
        let texts = self.identity.groups().iter().chain(extra).map(|text| size_of::<String>() + text.len());
        let token = if let Credential::Token(token) = &self.credential { token.len() } else { 0 };
        let audience = self.stored.as_ref().and_then(|stored| stored.sole_audience.as_ref()).map_or(0, String::len);
        1024 + token + audience + self.identity.user().len() + texts.sum::<usize>()
    }

    pub(super) fn standing(&self, now: Instant) -> Standing {
        if self.expires.is_some_and(|expires| now >= expires) {
            Standing::Expired
        } else if self.revoked.load(Relaxed) {
            Standing::Revoked
        } else {
            Standing::Good
        }
    }

    pub(super) fn has_expired(&self) -> bool {
        matches!(self.standing(Instant::now()), Standing::Expired)
    }

    pub(super) fn is_fresh(&self, interval: Duration) -> bool {
        let now = Instant::now();
        matches!(self.standing(now), Standing::Good) && !self.recheck.is_due(now, interval)
    }

    /// Returns false for a session that has been revoked, which stays so.
    pub(super) fn confirm(&self) -> bool {
        self.recheck.confirm();
        !self.revoked.load(Relaxed)
    }

    pub(super) fn revoke(&self) {
        self.revoked.store(true, Relaxed);
    }
}
