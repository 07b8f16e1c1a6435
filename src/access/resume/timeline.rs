//! Relating the cluster's revisions to those of a type that is in an etcd of its own.

use std::collections::VecDeque;

use parking_lot::Mutex;

/// About one a second while RBAC keeps changing. Losing the oldest only refuses more resumes.
const MAX_SAMPLES: usize = 1024;

/// Pairs of a revision that the cluster had reached, and the type's own revision as read after that. Both rise.
#[derive(Default)]
pub struct Timeline(Mutex<VecDeque<(u64, u64)>>);

impl Timeline {
    pub fn record(&self, cluster: u64, own: u64) {
        let mut samples = self.0.lock();
        match samples.back_mut() {
            Some((last, _)) if *last >= cluster => return,
            Some((last, same)) if *same == own => return *last = cluster,
            // Its etcd has been restored, or an earlier probe was overtaken.
            _ => samples.retain(|(_, earlier)| *earlier < own),
        }
        if samples.len() == MAX_SAMPLES {
            samples.pop_front();
        }
        samples.push_back((cluster, own));
    }

    /// No revision of the type that existed when the cluster reached `cluster` is above this one.
    pub fn own_at(&self, cluster: u64) -> Option<u64> {
        let samples = self.0.lock();
        samples.get(samples.partition_point(|(reached, _)| *reached < cluster)).map(|(_, own)| *own)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_maps_to_the_first_sample_after_it() {
        let timeline = Timeline::default();
        for (cluster, own) in [(100, 5), (110, 5), (120, 9), (115, 7)] {
            timeline.record(cluster, own);
        }
        let at = |revisions: [u64; 5]| revisions.map(|cluster| timeline.own_at(cluster));
        assert_eq!(at([1, 110, 111, 120, 121]), [Some(5), Some(5), Some(9), Some(9), None]);
        timeline.record(130, 2);
        assert_eq!(at([1, 110, 120, 130, 131]), [Some(2), Some(2), Some(2), Some(2), None]);
    }
}
