//! Fair turns at something that all tenants share, such as the API server's reviews.
//!
//! A caller first waits in its tenant's own line. Only the first of each such line stands in the common one, and both
//! are served in order of arrival, so tenants take turns however many callers each has waiting.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep_until},
};

#[derive(Clone, Copy)]
pub struct Pace {
    /// Turns held at once. One tenant gets half at most, so that its slow calls cannot hold them all.
    pub concurrency: usize,
    pub per_second: u32,
    /// Turns that may start at once after a quiet time.
    pub burst: u32,
}

type Lines = parking_lot::Mutex<HashMap<Arc<str>, Weak<Line>>>;

pub struct Pacer {
    pace: Pace,
    lines: Arc<Lines>,
    /// The common line. It guards the time at which the turns given so far would end if they were evenly spaced.
    paid_until: Mutex<Instant>,
    running: Arc<Semaphore>,
}

/// Exists only while its tenant holds a turn or waits for one.
struct Line {
    tenant: Arc<str>,
    lines: Arc<Lines>,
    first: Mutex<()>,
    running: Arc<Semaphore>,
}

impl Drop for Line {
    fn drop(&mut self) {
        let mut lines = self.lines.lock();
        // A new caller may already have replaced this line.
        if lines.get(&self.tenant).is_some_and(|line| line.strong_count() == 0) {
            lines.remove(&self.tenant);
        }
    }
}

/// Counts toward the concurrency until it is dropped.
#[must_use]
pub struct Turn {
    _permits: [OwnedSemaphorePermit; 2],
    _line: Arc<Line>,
}

impl Pacer {
    pub fn new(pace: Pace) -> Self {
        let running = Arc::new(Semaphore::new(pace.concurrency));
        Self { pace, lines: Arc::default(), paid_until: Mutex::new(Instant::now()), running }
    }

    /// Waits for as long as it takes. A caller that gives up leaves the line and has spent nothing.
    pub async fn turn(&self, tenant: &str) -> Turn {
        let line = self.line_of(tenant);
        let permits = {
            let _first = line.first.lock().await;
            let own = permit(&line.running).await;
            let mut paid_until = self.paid_until.lock().await;
            let common = permit(&self.running).await;
            let spacing = Duration::from_secs(1) / self.pace.per_second;
            let credit = spacing * self.pace.burst.saturating_sub(1);
            if let Some(start) = paid_until.checked_sub(credit).filter(|start| *start > Instant::now()) {
                sleep_until(start).await;
            }
            *paid_until = Instant::now().max(*paid_until) + spacing;
            [own, common]
        };
        Turn { _permits: permits, _line: line }
    }

    fn line_of(&self, tenant: &str) -> Arc<Line> {
        let mut lines = self.lines.lock();
        lines.get(tenant).and_then(Weak::upgrade).unwrap_or_else(|| {
            let running = Arc::new(Semaphore::new(self.pace.concurrency.div_ceil(2)));
            let line =
                Arc::new(Line { tenant: tenant.into(), lines: self.lines.clone(), first: Mutex::new(()), running });
            lines.insert(line.tenant.clone(), Arc::downgrade(&line));
            line
        })
    }
}

async fn permit(semaphore: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    semaphore.clone().acquire_owned().await.expect("the semaphore is never closed")
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, future::join_all};
    use tokio::time::timeout;

    use super::*;

    const PACE: Pace = Pace { concurrency: 4, per_second: 10, burst: 1 };

    /// When each of the callers, who arrive in this order, got its turn, in milliseconds.
    async fn starts(pacer: &Pacer, tenants: &[&str]) -> Vec<u128> {
        let began = Instant::now();
        let start = async |tenant| {
            let _turn = pacer.turn(tenant).await;
            began.elapsed().as_millis()
        };
        join_all(tenants.iter().copied().map(start)).await
    }

    #[tokio::test(start_paused = true)]
    async fn tenants_take_turns_however_many_callers_each_has() {
        let starts = starts(&Pacer::new(PACE), &["a", "a", "a", "a", "a", "b", "b", "c"]).await;
        assert_eq!(starts, [0, 100, 400, 600, 700, 200, 500, 300]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_quiet_time_earns_one_burst_and_no_more() {
        let pacer = Pacer::new(Pace { burst: 3, ..PACE });
        for _ in 0..2 {
            assert_eq!(starts(&pacer, &["a"; 5]).await, [0, 0, 0, 100, 200]);
            tokio::time::sleep(Duration::from_secs(60)).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn one_tenant_holds_half_of_the_turns_at_most() {
        let pacer = Pacer::new(Pace { burst: 100, ..PACE });
        let try_turn = |tenant| pacer.turn(tenant).now_or_never();
        let mut held = Vec::from(["a", "a", "a", "b", "c", "d"].map(try_turn));
        assert_eq!(held.iter().map(Option::is_some).collect::<Vec<_>>(), [true, true, false, true, true, false]);
        held.remove(0);
        assert!(try_turn("d").is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn callers_that_give_up_cost_nothing_and_leave_nothing() {
        let pacer = Pacer::new(PACE);
        drop(pacer.turn("a").await);
        let impatient = ["a", "a", "b"].map(|tenant| timeout(Duration::from_millis(40), pacer.turn(tenant)));
        assert!(join_all(impatient).await.iter().all(Result::is_err));
        assert_eq!(starts(&pacer, &["b"]).await, [60]);
        assert!(pacer.lines.lock().is_empty());
    }
}
