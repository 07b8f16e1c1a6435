//! An exec plugin's credential, kept until it expires or is refused.
//!
//! It is renewed a little early and in the background, so that no request waits or meets the expiry on its way. When
//! renewal fails, the old credential stays in use: whether it still counts is for the API server to say.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::exec::{Credential, Exec};
use crate::tasks::Tasks;

/// Renewal begins when a fifth of a credential's life is left, or this much.
const EARLIEST_RENEWAL: Duration = Duration::from_secs(60);
/// The time between two runs. It doubles with each failure or refusal in a row.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Plugin {
    exec: Exec,
    state: Mutex<State>,
}

struct State {
    lease: Arc<Lease>,
    is_refused: bool,
    is_failing: bool,
    pause: Duration,
    next_run: Instant,
    /// Cancelled when the run in progress has ended.
    run: Option<CancellationToken>,
}

/// A credential with its dates.
pub(super) struct Lease {
    pub credential: Credential,
    obtained: Instant,
    term: Option<Term>,
}

#[derive(Clone, Copy)]
struct Term {
    /// A renewal starts.
    due: Instant,
    /// Requests wait for the renewal, and connections are replaced.
    spent: Instant,
    expires: Instant,
}

impl Lease {
    fn new(credential: Credential) -> Self {
        let obtained = Instant::now();
        let term = credential.expires.and_then(|expires| {
            let life = expires.duration_since(SystemTime::now()).unwrap_or_default();
            let lead = (life / 5).min(EARLIEST_RENEWAL);
            let expires = obtained.checked_add(life)?;
            Some(Term { due: expires - lead, spent: expires - lead / 2, expires })
        });
        Self { credential, obtained, term }
    }

    /// For a connection that is made now. It lies ahead even if there is no better certificate to be had.
    pub fn connection_expiry(&self) -> Option<Instant> {
        let (Term { spent, expires, .. }, now) = (self.term?, Instant::now());
        Some([spent, expires].into_iter().find(|time| *time > now).unwrap_or(now + SHORTEST_PAUSE))
    }
}

impl State {
    /// A plugin with a cache of its own may hand out a credential in its last moments, which no pause may outlast.
    fn schedule(&mut self) {
        let now = Instant::now();
        let expiry = self.lease.term.map(|term| term.expires).filter(|expires| *expires > now && !self.is_failing);
        self.next_run = expiry.map_or(now + self.pause, |expires| expires.min(now + self.pause));
    }

    fn has_reached(&self, stage: fn(Term) -> Instant, now: Instant) -> bool {
        self.is_refused || self.lease.term.is_some_and(|term| now >= stage(term))
    }
}

impl Plugin {
    pub async fn start(exec: Exec) -> anyhow::Result<Arc<Self>> {
        let lease = Arc::new(Lease::new(exec.run().await?));
        let next_run = lease.obtained;
        let mut state =
            State { lease, is_refused: false, is_failing: false, pause: SHORTEST_PAUSE, next_run, run: None };
        state.schedule();
        Ok(Arc::new(Self { exec, state: Mutex::new(state) }))
    }

    pub async fn lease(self: &Arc<Self>) -> Arc<Lease> {
        let run = {
            let (mut state, now) = (self.state.lock(), Instant::now());
            if state.run.is_none() && now >= state.next_run && state.has_reached(|term| term.due, now) {
                state.run = Some(self.renew());
            }
            // Nobody waits twice for a plugin that hangs.
            match &state.run {
                Some(run) if state.has_reached(|term| term.spent, now) && !state.is_failing => run.clone(),
                _ => return state.lease.clone(),
            }
        };
        run.cancelled().await;
        self.state.lock().lease.clone()
    }

    /// A request from before the last renewal says nothing of the present credential.
    pub fn note_refused(&self, sent: Instant) {
        let mut state = self.state.lock();
        state.is_refused |= sent >= state.lease.obtained;
    }

    /// On a task of its own, so that a caller who gives up can neither cancel a run nor restart it.
    fn renew(self: &Arc<Self>) -> CancellationToken {
        let (plugin, survivor, run) = (self.clone(), self.clone(), CancellationToken::new());
        Tasks::recoverable(async move { plugin.record(plugin.exec.run().await) }, move || {
            survivor.record(Err(anyhow::anyhow!("running the exec plugin has panicked")));
        });
        run
    }

    fn record(&self, outcome: anyhow::Result<Credential>) {
        let mut state = self.state.lock();
        let is_setback = outcome.is_err() || state.is_refused;
        state.pause = if is_setback { (state.pause * 2).min(LONGEST_PAUSE) } else { SHORTEST_PAUSE };
        state.is_failing = outcome.is_err();
        match outcome {
            Ok(credential) => (state.lease, state.is_refused) = (Arc::new(Lease::new(credential)), false),
            Err(error) => tracing::error!(error = format!("{error:#}"), "cannot renew the proxy's own credential"),
        }
        state.schedule();
        state.run.take().inspect(CancellationToken::cancel);
    }
}
