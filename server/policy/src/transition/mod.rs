//! What a change can do to a cluster, as far as the documents alone tell.

mod endings;
mod tightening;

use std::cell::RefCell;
use std::collections::HashMap;

use countersign_decision::Staging;
use countersign_workload::Labels;

pub use endings::Ending;
pub use tightening::Tightening;

use crate::cluster_class::ClusterClass;
use crate::documents::{ClusterSettings, ImagePolicy};
use crate::set::PolicySet;
use crate::vap::{Binding, Bound};

/// A change from one set of policies to another.
pub struct Transition<'a> {
    before: &'a PolicySet,
    after: &'a PolicySet,
    lost_exceptions: tightening::LostExceptions<'a>,
    /// Most clusters have the same stages, and comparing many of them is slow.
    compared: RefCell<Vec<(Staging, Staging, bool)>>,
    /// The key also names the policies that lose an exception.
    tightenings: RefCell<HashMap<(Classes, Vec<&'a str>), Tightening>>,
    endings: RefCell<HashMap<Classes, Vec<Ending>>>,
}

/// A cluster's class before the change, and after it.
type Classes = [ClusterClass; 2];

/// A cluster, whose labels may change too.
#[derive(Clone, Copy)]
pub struct ClusterChange<'a> {
    pub name: &'a str,
    pub labels_before: &'a Labels,
    pub labels_after: &'a Labels,
}

/// One cluster, before the change or after it.
#[derive(Clone, Copy)]
struct Side<'a> {
    policies: &'a PolicySet,
    labels: &'a Labels,
}

impl<'a> Transition<'a> {
    pub fn new(before: &'a PolicySet, after: &'a PolicySet, now: jiff::Timestamp) -> Self {
        let lost_exceptions = tightening::LostExceptions::between(before, after, now);
        Self {
            before,
            after,
            lost_exceptions,
            compared: RefCell::default(),
            tightenings: RefCell::default(),
            endings: RefCell::default(),
        }
    }

    fn classes_of(&self, cluster: ClusterChange<'_>) -> Classes {
        [self.before.class_of(cluster.labels_before), self.after.class_of(cluster.labels_after)]
    }

    fn sides(&self, cluster: ClusterChange<'a>) -> (Side<'a>, Side<'a>) {
        let before = Side { policies: self.before, labels: cluster.labels_before };
        (before, Side { policies: self.after, labels: cluster.labels_after })
    }

    fn enforces_beyond(&self, staging: &Staging, other: &Staging) -> bool {
        if staging == other {
            return false;
        }
        let mut compared = self.compared.borrow_mut();
        if let Some((.., known)) = compared.iter().find(|(a, b, _)| a == staging && b == other) {
            return *known;
        }
        let found = staging.enforces_beyond(other);
        compared.push((staging.clone(), other.clone(), found));
        found
    }
}

impl<'a> Side<'a> {
    fn settings(self) -> &'a ClusterSettings {
        self.policies.settings(self.labels)
    }

    /// None where the policy does not exist in this cluster.
    fn policy(self, name: &str) -> Option<&'a ImagePolicy> {
        self.policies.policy(name).filter(|_| self.policies.rollout(name).reaches(self.labels))
    }

    fn staging(self, policy: &ImagePolicy) -> Staging {
        self.policies.staging(policy, self.labels)
    }

    fn binding_staging(self, binding: &Binding) -> Staging {
        self.policies.rollout(&binding.policy).staging(binding.mode(), self.labels)
    }

    /// Finds this side's bindings that are for the same requests as one of the other side's.
    fn counterparts(self, binding: &'a Binding) -> impl Iterator<Item = (&'a Bound, &'a Binding)> {
        let bound = self.policies.cel_policy(&binding.policy).into_iter();
        let all = bound.flat_map(|bound| bound.bindings.iter().map(move |own| (bound, own.as_ref())));
        all.filter(move |(_, own)| own.selects_as(binding))
    }
}
