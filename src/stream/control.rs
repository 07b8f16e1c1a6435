//! Control of an open response from outside it.
//!
//! A response whose client has stalled is never polled, so it cannot notice a revocation or a limit by itself.
//! Whoever does notice ends it through its `Control`, and what then fails to finish has its task cut.

use std::{
    sync::{
        OnceLock,
        atomic::{
            AtomicBool, AtomicU8,
            Ordering::{Relaxed, SeqCst},
        },
    },
    task::Waker,
};

use futures_util::task::AtomicWaker;

use crate::api::Status;

/// Why a stream ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Timeout,
    ClientGone,
    ScopeChanged,
    Relisted,
    TooOld,
    SlowReader,
    CredentialExpired,
    CredentialRevoked,
    Draining,
    FeedStopped,
    UpstreamEnded,
    /// Its events have to come from somewhere else, which a resume will see to.
    Rerouted,
}

impl Ending {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::ClientGone => "client_gone",
            Self::ScopeChanged => "scope_changed",
            Self::Relisted => "relisted",
            Self::TooOld => "too_old",
            Self::SlowReader => "slow_reader",
            Self::CredentialExpired => "credential_expired",
            Self::CredentialRevoked => "credential_revoked",
            Self::Draining => "draining",
            Self::FeedStopped => "feed_stopped",
            Self::UpstreamEnded => "upstream_ended",
            Self::Rerouted => "rerouted",
        }
    }

    /// The error that tells a watcher to list again. After any other ending it can resume.
    pub fn status(self) -> Option<Status> {
        Some(Status::expired(match self {
            Self::ScopeChanged => "what you may see of this resource has changed; list again",
            Self::Relisted => "the proxy missed changes to this resource; list again",
            Self::TooOld => "too old resource version; list again",
            Self::FeedStopped => "the proxy's watch of this resource has stopped; list again",
            _ => return None,
        }))
    }

    /// Whether the events that are already queued may still be sent.
    pub fn is_orderly(self) -> bool {
        matches!(self, Self::Timeout | Self::Draining | Self::Relisted | Self::FeedStopped | Self::Rerouted)
    }
}

#[derive(Default)]
pub struct Control {
    ending: OnceLock<Ending>,
    /// Set by an ending that forbids more data, which may follow an orderly one.
    stopped: OnceLock<()>,
    /// Set while the stream's credential or permission cannot be confirmed.
    held: AtomicBool,
    activity: AtomicU8,
    view: AtomicU8,
    waker: AtomicWaker,
}

/// What a response's body did last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Waiting,
    /// It has data but must not send it.
    Held,
    Sent,
    /// It sent data before the last look, and has not been asked for more.
    Stalled,
}

/// Where a cluster-wide watch stands with its share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ViewState {
    Same,
    /// The share is another, and nothing may be sent until a transition to it is ready.
    Changing,
    /// A transition is ready, and the body has not seen it yet.
    Changed,
}

impl Control {
    pub fn set_view(&self, view: ViewState) {
        self.view.store(view as u8, SeqCst);
        if view == ViewState::Changed {
            self.waker.wake();
        }
    }

    pub fn view(&self) -> ViewState {
        [ViewState::Same, ViewState::Changing, ViewState::Changed][usize::from(self.view.load(SeqCst))]
    }

    /// For the body, which is told of each `Changed` once.
    pub fn take_view(&self) -> ViewState {
        let view = self.view();
        let note = || self.view.compare_exchange(view as u8, ViewState::Same as u8, SeqCst, SeqCst);
        if view == ViewState::Changed && note().is_err() { ViewState::Changing } else { view }
    }

    /// The first ending is the one that is reported.
    pub fn end(&self, ending: Ending) {
        if !ending.is_orderly() {
            let _ = self.stopped.set(());
        }
        let _ = self.ending.set(ending);
        self.waker.wake();
    }

    pub fn ending(&self) -> Option<Ending> {
        self.ending.get().copied()
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.get().is_some()
    }

    pub fn set_held(&self, held: bool) {
        self.held.store(held, Relaxed);
    }

    pub fn is_held(&self) -> bool {
        self.held.load(Relaxed)
    }

    pub fn note(&self, activity: Activity) {
        self.activity.store(activity as u8, Relaxed);
    }

    /// For the one task that looks at every stream in turn.
    pub fn look(&self) -> Activity {
        let swapped = self.activity.compare_exchange(Activity::Sent as u8, Activity::Stalled as u8, Relaxed, Relaxed);
        let (Ok(last) | Err(last)) = swapped;
        [Activity::Waiting, Activity::Held, Activity::Sent, Activity::Stalled][usize::from(last)]
    }

    pub fn register(&self, waker: &Waker) {
        self.waker.register(waker);
    }

    pub fn wake(&self) {
        self.waker.wake();
    }
}
