//! Decides which log lines are written, when callers choose how many there are and what they are about.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

const LINES_PER_SOURCE: usize = 5;

/// In each period a source gets a few lines, each on another subject. It remembers only the lines that it allowed.
pub(super) struct Throttle {
    period: Duration,
    max_sources: usize,
    current: Mutex<Period>,
}

struct Period {
    began: Instant,
    subjects_by_source: HashMap<String, Vec<String>>,
}

impl Period {
    fn new() -> Self {
        Self { began: Instant::now(), subjects_by_source: HashMap::new() }
    }
}

impl Throttle {
    pub fn new(period: Duration, max_sources: usize) -> Self {
        Self { period, max_sources, current: Mutex::new(Period::new()) }
    }

    pub fn allows(&self, source: &str, subject: &str) -> bool {
        let mut current = self.current.lock();
        if current.began.elapsed() >= self.period {
            *current = Period::new();
        }
        let sources = &mut current.subjects_by_source;
        if sources.len() >= self.max_sources && !sources.contains_key(source) {
            return false;
        }
        let subjects = sources.entry(source.to_owned()).or_default();
        let is_allowed = subjects.len() < LINES_PER_SOURCE && !subjects.iter().any(|known| known == subject);
        subjects.extend(is_allowed.then(|| subject.to_owned()));
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_takes_only_its_own_lines_and_only_for_a_period() {
        let throttle = Throttle::new(Duration::from_secs(60), 3);
        assert_eq!((0..1000).filter(|n| throttle.allows("flood", &n.to_string())).count(), LINES_PER_SOURCE);
        assert!(throttle.allows("quiet", "0") && !throttle.allows("quiet", "0") && throttle.allows("quiet", "1"));

        assert_eq!((0..1000).filter(|n| throttle.allows(&n.to_string(), "0")).count(), 1);
        assert_eq!(throttle.current.lock().subjects_by_source.len(), 3);

        tokio::time::advance(Duration::from_secs(60)).await;
        assert!(throttle.allows("999", "0") && throttle.allows("quiet", "0"));
    }
}
