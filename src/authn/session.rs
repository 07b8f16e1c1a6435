//! A credential that was accepted, shared by every request and stream that presents it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use tokio::time::Instant;

use super::{account_token::AccountToken, passage::ServersView};
use crate::{
    api::{Identity, Status},
    listener::ClientCertificate,
    stream::Recheck,
};

/// Not `Debug`, so that it cannot end up in a log.
pub(super) enum Credential {
    Token(Arc<str>),
    Certificate(ClientCertificate),
}

type Renewal = (Instant, Result<Arc<Session>, Status>);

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
        let claimed = if let Credential::Token(token) = &credential { AccountToken::peek(token) } else { None };
        Self {
            stored: claimed.filter(|claimed| claimed.is_stored() && claimed.user == identity.user()),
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

    /// Roughly the memory that it takes.
    pub(super) fn bytes(&self) -> usize {
        let extra = self.identity.extra().iter().flat_map(|(key, values)| values.iter().chain([key]));
        let texts = self.identity.groups().iter().chain(extra).map(|text| size_of::<String>() + text.len());
        let token = if let Credential::Token(token) = &self.credential { token.len() } else { 0 };
        1024 + token + self.identity.user().len() + texts.sum::<usize>()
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
