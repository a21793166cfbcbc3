//! How much of a fleet's workloads was not judged. A list of workloads is whole only if nothing was left.

use countersign_decision::Reason;

use super::{Judged, findings};

/// Each number counts workloads, and one workload may be in several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unjudged {
    /// These have an image that was still being verified when time ran out.
    pub timed_out: usize,
    /// These have an image that a fault kept from being judged. A timeout is a fault too.
    pub faulted: usize,
    /// A policy selects these by labels that were not collected.
    pub lacking_labels: usize,
    /// The work ended early, so an unknown number of workloads was never looked at.
    pub is_cut_short: bool,
}

impl Unjudged {
    pub fn cut_short() -> Self {
        Self { is_cut_short: true, ..Self::default() }
    }

    /// Counts what was left open about one workload.
    pub fn of(judged: &[Judged]) -> Self {
        Self {
            timed_out: findings(judged).any(|finding| finding.reason == Reason::Timeout).into(),
            faulted: findings(judged).any(|finding| finding.reason.is_fault()).into(),
            lacking_labels: judged.iter().any(|judged| !judged.undecided.is_empty()).into(),
            is_cut_short: false,
        }
    }

    pub fn is_nothing(self) -> bool {
        self == Self::default()
    }
}

impl std::ops::AddAssign for Unjudged {
    fn add_assign(&mut self, other: Self) {
        self.timed_out += other.timed_out;
        self.faulted += other.faulted;
        self.lacking_labels += other.lacking_labels;
        self.is_cut_short |= other.is_cut_short;
    }
}
