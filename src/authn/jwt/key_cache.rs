//! Keeps one issuer's keys current.
//!
//! Loads are driven by tokens: one at a time, and spaced, so that junk tokens cannot flood the issuer.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use arc_swap::ArcSwap;
use tokio::{
    sync::{Mutex, OwnedMutexGuard},
    task::JoinHandle,
    time::{Instant, timeout},
};

use super::{JwtError, discovery::Discovery, keys::KeySet, token::Signature};
use crate::{config::JwtAuthenticator, tasks::Tasks};

const LOAD_TIMEOUT: Duration = Duration::from_secs(5);

struct Schedule {
    /// The least time from the end of one load to the start of the next.
    spacing: Duration,
    /// Older keys are loaded again before use, so that a withdrawn key stops working.
    fresh_for: Duration,
    /// While loads fail, keys serve up to this age.
    usable_for: Duration,
}

const DISCOVERY_SCHEDULE: Schedule = Schedule {
    spacing: Duration::from_secs(2),
    fresh_for: Duration::from_mins(5),
    usable_for: Duration::from_hours(1),
};
const FILE_SCHEDULE: Schedule = Schedule {
    spacing: Duration::from_millis(200),
    fresh_for: Duration::from_secs(2),
    usable_for: Duration::from_mins(1),
};

enum Source {
    Discovery(Discovery),
    File(PathBuf),
}

pub(super) struct KeyCache {
    issuer: String,
    source: Source,
    schedule: Schedule,
    state: ArcSwap<State>,
    /// Held for the length of a load.
    loading: Arc<Mutex<()>>,
}

#[derive(Default)]
struct State {
    /// The last keys that loaded, and when.
    keys: Option<(Arc<KeySet>, Instant)>,
    last_load: Option<Instant>,
    /// Why the last load failed.
    failure: Option<String>,
}

impl State {
    fn keys_within(&self, age: Duration) -> Option<&Arc<KeySet>> {
        self.keys.as_ref().filter(|(_, loaded)| loaded.elapsed() < age).map(|(keys, _)| keys)
    }
}

impl KeyCache {
    pub fn new(config: &JwtAuthenticator) -> anyhow::Result<Self> {
        let mut state = State::default();
        let (source, schedule) = if let Some(path) = &config.jwks_file {
            let about = || format!("jwksFile {}", path.display());
            let keys = KeySet::parse(&std::fs::read(path).with_context(about)?).with_context(about)?;
            state.keys = Some((Arc::new(keys), Instant::now()));
            (Source::File(path.clone()), FILE_SCHEDULE)
        } else {
            (Source::Discovery(Discovery::new(config)?), DISCOVERY_SCHEDULE)
        };
        let state = ArcSwap::from_pointee(state);
        Ok(Self { issuer: config.url.clone(), source, schedule, state, loading: Arc::default() })
    }

    /// Succeeds if one of the issuer's keys made the signature.
    pub async fn check(self: &Arc<Self>, signature: &Signature<'_>) -> Result<(), JwtError> {
        let before = self.state.load_full();
        let is_failing = before.failure.is_some();
        let tried = before.keys_within(if is_failing { self.schedule.usable_for } else { self.schedule.fresh_for });
        if tried.is_some_and(|keys| keys.made(signature)) {
            // Good tokens do not wait for an issuer that is known to be down.
            if is_failing && let Ok(turn) = Arc::clone(&self.loading).try_lock_owned() {
                self.start_load(turn);
            }
            return Ok(());
        }

        // The keys are missing or old, or the issuer has a new one.
        if let Some(load) = self.start_load(Arc::clone(&self.loading).lock_owned().await) {
            load.await.map_err(|_| self.unavailable())?;
        }
        let after = self.state.load();
        let keys = after.keys_within(self.schedule.usable_for).ok_or_else(|| self.unavailable())?;
        if !tried.is_some_and(|tried| Arc::ptr_eq(tried, keys)) && keys.made(signature) {
            Ok(())
        } else if after.failure.is_some() && !keys.has_key_named_by(signature) {
            Err(self.unavailable())
        } else {
            Err(JwtError::Invalid("the token was not signed by a key of its issuer".to_owned()))
        }
    }

    /// The cause goes to the log only: it can name internal hosts and files.
    fn unavailable(&self) -> JwtError {
        JwtError::Unavailable(format!("the keys of the issuer {} cannot be loaded", self.issuer))
    }

    /// Loads in a task of its own, so that callers who hang up can neither cancel a load nor restart it.
    fn start_load(self: &Arc<Self>, turn: OwnedMutexGuard<()>) -> Option<JoinHandle<()>> {
        if self.state.load().last_load.is_some_and(|ended| ended.elapsed() < self.schedule.spacing) {
            return None;
        }
        let (cache, survivor) = (Arc::clone(self), Arc::clone(self));
        let load = async move {
            let outcome = timeout(LOAD_TIMEOUT, cache.source.load()).await.context("no answer in time");
            cache.record(outcome.flatten());
        };
        // The closure holds the turn until either outcome is recorded.
        Some(Tasks::recoverable(load, move || {
            survivor.record(Err(anyhow!("loading them has panicked")));
            drop(turn);
        }))
    }

    fn record(&self, outcome: anyhow::Result<KeySet>) {
        let (previous, now) = (self.state.load_full(), Instant::now());
        let (keys, failure) = match outcome {
            Ok(keys) => (Some((Arc::new(keys), now)), None),
            Err(error) => (previous.keys.clone(), Some(format!("{error:#}"))),
        };
        match &failure {
            _ if failure == previous.failure => {}
            Some(error) => tracing::warn!(issuer = self.issuer, error, "cannot load a JWT issuer's keys"),
            None => tracing::info!(issuer = self.issuer, "a JWT issuer's keys load again"),
        }
        self.state.store(Arc::new(State { keys, last_load: Some(now), failure }));
    }

    #[cfg(test)]
    pub fn failure(&self) -> Option<String> {
        self.state.load().failure.clone()
    }
}

impl Source {
    async fn load(&self) -> anyhow::Result<KeySet> {
        let jwks = match self {
            Self::Discovery(discovery) => discovery.jwks().await?,
            Self::File(path) => {
                tokio::fs::read(path).await.with_context(|| format!("reading {}", path.display()))?.into()
            }
        };
        // An empty set is how an issuer withdraws its last key.
        KeySet::parse_even_if_empty(&jwks)
    }
}
