//! Noticing that the process stood still, as under SIGSTOP or in a frozen container.
//!
//! Each feed then has its own backlog, so an object's event can overtake the revocation that came before it.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};

const BEAT: Duration = Duration::from_millis(250);
/// Between two beats. A busy moment of less than a second stays below it.
const PAUSE: Duration = Duration::from_millis(1250);
/// How long after a pause new reads wait for the proof. A barrier takes a second or two.
const PATIENCE: Duration = Duration::from_secs(6);

/// Its times are in microseconds since `born`, as every delivery reads them.
pub(super) struct Pulse {
    born: Instant,
    last_beat: AtomicU64,
    /// When the last pause was over.
    resumed: AtomicU64,
    /// RBAC holds every change from before this.
    proven: AtomicU64,
    paused: Notify,
    proof: Notify,
}

impl Pulse {
    pub fn new() -> Self {
        let (last_beat, resumed, proven, paused, proof) = Default::default();
        Self { born: Instant::now(), last_beat, resumed, proven, paused, proof }
    }

    fn count(&self, moment: Instant) -> u64 {
        u64::try_from((moment - self.born).as_micros()).unwrap_or(u64::MAX)
    }

    fn moment(&self, count: &AtomicU64) -> Instant {
        self.born + Duration::from_micros(count.load(SeqCst))
    }

    /// Whoever runs first after a pause sees this, without waiting for the next beat.
    fn has_stopped(&self, now: Instant) -> bool {
        now > self.moment(&self.last_beat) + PAUSE
    }

    pub async fn run(&self) {
        loop {
            self.beat();
            sleep(BEAT).await;
        }
    }

    /// Returns the time of the beat.
    pub fn beat(&self) -> Instant {
        let now = Instant::now();
        if self.has_stopped(now) {
            self.resumed.fetch_max(self.count(now), SeqCst);
            self.paused.notify_one();
        }
        self.last_beat.fetch_max(self.count(now), SeqCst);
        now
    }

    pub fn needs_proof(&self, now: Instant) -> bool {
        self.has_stopped(now) || self.resumed.load(SeqCst) > self.proven.load(SeqCst)
    }

    pub fn has_paused_since(&self, moment: Instant) -> bool {
        self.has_stopped(Instant::now()) || self.resumed.load(SeqCst) > self.count(moment)
    }

    /// Notes that the RBAC feeds have caught up with a probe that was sent after `asked`.
    pub fn prove(&self, asked: Instant) {
        self.proven.fetch_max(self.count(asked), SeqCst);
        self.proof.notify_waiters();
    }

    pub async fn next_pause(&self) {
        self.paused.notified().await;
    }

    /// Returns at once unless there has just been a pause. The proof may still be missing afterwards.
    pub async fn await_proof(&self) {
        if self.needs_proof(Instant::now()) {
            let proven = async {
                loop {
                    let proof = self.proof.notified();
                    if !self.needs_proof(Instant::now()) {
                        return;
                    }
                    proof.await;
                }
            };
            self.beat();
            let _ = Box::pin(timeout_at(self.moment(&self.resumed) + PATIENCE, proven)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_proof_from_after_a_pause_ends_it() {
        let pulse = Pulse::new();
        advance(BEAT + Duration::from_millis(900)).await;
        assert!(!pulse.needs_proof(Instant::now()), "a busy moment");
        let before = pulse.beat();

        advance(Duration::from_secs(2)).await;
        assert!(pulse.needs_proof(Instant::now()) && pulse.has_paused_since(before));
        let after = pulse.beat();
        pulse.prove(before);
        assert!(pulse.needs_proof(after));
        pulse.prove(after);
        assert!(!pulse.needs_proof(after) && pulse.has_paused_since(before) && !pulse.has_paused_since(after));
    }
}
