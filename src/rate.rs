//! A token bucket on tokio's clock, which tests can pause.

use std::{num::NonZeroU32, time::Instant};

use governor::{
    Quota, RateLimiter,
    clock::Clock,
    middleware::NoOpMiddleware,
    state::{InMemoryState, NotKeyed},
};

struct TokioClock;

impl Clock for TokioClock {
    type Instant = Instant;

    fn now(&self) -> Instant {
        tokio::time::Instant::now().into_std()
    }
}

pub struct RateLimit(RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<Instant>>);

impl RateLimit {
    pub fn new(per_second: NonZeroU32, burst: NonZeroU32) -> Self {
        Self(RateLimiter::direct_with_clock(Quota::per_second(per_second).allow_burst(burst), TokioClock))
    }

    /// Twice as many may be taken at once.
    pub fn per_second(tokens: u32) -> Self {
        let [rate, burst] = [tokens, 2 * tokens].map(|count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN));
        Self::new(rate, burst)
    }

    /// Takes all of the tokens or none.
    pub fn take(&self, tokens: u32) -> bool {
        NonZeroU32::new(tokens).is_none_or(|tokens| matches!(self.0.check_n(tokens), Ok(Ok(()))))
    }
}
