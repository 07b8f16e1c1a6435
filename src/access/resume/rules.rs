//! The rules for resumes, as a pure function.

/// What is known of a view's past. Each number is the lowest revision that one source lets a watch resume from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    /// This replica last listed RBAC then, and knows nothing of rights that came and went before.
    pub listed: u64,
    /// The boundary of the last change to the view.
    pub changed: u64,
    /// Whether some replica may not have applied such a change yet, so that even a later revision may be of the old view.
    pub unsettled: bool,
    /// Above all that this replica handed the user under its earlier views.
    pub earlier_views: u64,
    /// Above all that it handed the same user name with other groups, whose view is another and still in use.
    pub other_groups: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accept,
    /// Served until the change settles, and then ended with one 410.
    Doubt,
    Refuse,
    /// Refused, although a list may have carried this very revision. The next list must carry a later one.
    Ambiguous,
}

impl Facts {
    /// No list may carry a lower revision, or its client would go round in circles.
    ///
    /// `other_groups` is left out, since two such clients would make each other's every list wait.
    pub fn floor(&self) -> u64 {
        self.earlier_views.max(self.listed).max(self.changed)
    }

    /// For a type in an etcd of its own. `own_at` gives its revision from just after one of the cluster's, if that is known.
    ///
    /// That etcd may have stood still, so this very revision may be from before too. It passes only where the resume is
    /// doubted anyway, or where no change is known and this replica has `handed_out` that revision under the present view.
    pub fn in_own_revisions(self, own_at: impl Fn(u64) -> Option<u64>, handed_out: impl Fn(u64) -> bool) -> Self {
        let floor = |revision: u64, passes: &dyn Fn(u64) -> bool| match own_at(revision) {
            _ if revision == 0 => 0,
            Some(own) => own + u64::from(!passes(own)),
            None => u64::MAX,
        };
        Self { listed: floor(self.listed, &handed_out), changed: floor(self.changed, &|_| self.unsettled), ..self }
    }

    /// `vouched` says that this client is known to have got `revision` under the present view.
    pub fn judge(&self, revision: u64, vouched: bool) -> Verdict {
        if vouched {
            Verdict::Accept
        } else if revision < self.floor() {
            Verdict::Refuse
        } else if revision < self.other_groups {
            Verdict::Ambiguous
        } else if self.unsettled {
            Verdict::Doubt
        } else {
            Verdict::Accept
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    #[test]
    fn each_fact_decides_below_its_revision_unless_a_voucher_speaks() {
        let none = Facts::default();
        // The other etcd was at 49 after the cluster's 700, and at 50 after its 800.
        let own_at = |revision| [(700, 49), (800, 50)].into_iter().find(|at| at.0 >= revision).map(|at| at.1);
        let apart = |facts: Facts, handed_out: bool| facts.in_own_revisions(own_at, |_| handed_out);
        // The facts, the verdicts on 49 and on 50, and the floor for lists.
        let cases = [
            (none, [Accept, Accept], 0),
            (Facts { listed: 50, ..none }, [Refuse, Accept], 50),
            (Facts { changed: 50, ..none }, [Refuse, Accept], 50),
            (Facts { changed: 50, unsettled: true, ..none }, [Refuse, Doubt], 50),
            (Facts { earlier_views: 50, changed: 20, ..none }, [Refuse, Accept], 50),
            (Facts { other_groups: 50, ..none }, [Ambiguous, Accept], 0),
            (Facts { other_groups: 50, unsettled: true, ..none }, [Ambiguous, Doubt], 0),
            (Facts { other_groups: 60, changed: 50, ..none }, [Refuse, Ambiguous], 50),
            (apart(none, false), [Accept, Accept], 0),
            (apart(Facts { listed: 700, ..none }, false), [Refuse, Accept], 50),
            (apart(Facts { listed: 700, ..none }, true), [Accept, Accept], 49),
            (apart(Facts { changed: 700, ..none }, true), [Refuse, Accept], 50),
            (apart(Facts { changed: 800, ..none }, true), [Refuse, Refuse], 51),
            (apart(Facts { changed: 800, unsettled: true, ..none }, false), [Refuse, Doubt], 50),
            (apart(Facts { changed: 900, ..none }, true), [Refuse, Refuse], u64::MAX),
            (apart(Facts { earlier_views: 50, ..none }, true), [Refuse, Accept], 50),
        ];
        for (facts, verdicts, floor) in cases {
            assert_eq!([49, 50].map(|revision| facts.judge(revision, false)), verdicts, "{facts:?}");
            assert_eq!([49, 50].map(|revision| facts.judge(revision, true)), [Accept; 2], "{facts:?}");
            assert_eq!(facts.floor(), floor, "{facts:?}");
        }
    }
}
