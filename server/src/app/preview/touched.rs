//! Narrows a preview to what a change touches.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use countersign_decision::{Exception, Reason};
use countersign_policy::PolicySet;
use countersign_store::{Cluster, WorkloadSearch};
use countersign_workload::ImageRef;

use crate::workload::{Item, Judged};

pub(in crate::app) struct Touched<'a> {
    before: &'a PolicySet,
    after: &'a PolicySet,
    /// These are the exceptions that come, go or change, in each of their versions.
    exceptions: Vec<&'a Exception>,
    /// Where logins or mirrors change, this has the repositories that have been read with the new ones.
    probed: Option<Mutex<HashSet<String>>>,
}

impl<'a> Touched<'a> {
    pub fn new(before: &'a PolicySet, after: &'a PolicySet) -> Self {
        let changed = before.exceptions_beside(after).filter(|(old, new)| old != new);
        let exceptions = changed.flat_map(|(old, new)| old.into_iter().chain(new)).map(Arc::as_ref).collect();
        let probed = (before.access_terms() != after.access_terms()).then(Mutex::default);
        Self { before, after, exceptions, probed }
    }

    /// Where only exceptions change for a cluster, says which of its workloads need to be read at all.
    pub fn search(&self, cluster: &Cluster) -> Option<WorkloadSearch> {
        if self.before.images_basis(&cluster.labels) != self.after.images_basis(&cluster.labels) {
            return None;
        }
        let mut search = WorkloadSearch { clusters: vec![cluster.id], ..WorkloadSearch::default() };
        for exception in self
            .exceptions
            .iter()
            .filter(|exception| exception.is_for_cluster(&cluster.name, &cluster.labels))
        {
            search.add(&exception.scope);
        }
        Some(search)
    }

    /// The cache would hide a login that is wrong, so one workload of each repository is verified anew.
    pub fn is_probe(&self, item: &Item<'_>) -> bool {
        let Some(probed) = &self.probed else { return false };
        let mut probed = probed.lock().unwrap_or_else(PoisonError::into_inner);
        let mut is_first = false;
        for image in
            item.reported.on_restart.iter().filter_map(|container| container.image.parse::<ImageRef>().ok())
        {
            is_first |= probed.insert(image.repository().to_string());
        }
        is_first
    }
}

/// A policy that is not scanned fails here for want of the object, which admission has. That must not pass for
/// a denial, or it would hide every real one.
pub(super) fn drop_uncollected(judged: &mut [Judged], policies: &PolicySet) {
    let reads_uncollected =
        |name: &str| policies.policy(name).is_some_and(|policy| !policy.background && policy.reads().any());
    for Judged { verdict, .. } in judged {
        verdict.findings.retain(|finding| {
            finding.reason != Reason::RuleError || !finding.policy.as_deref().is_some_and(reads_uncollected)
        });
    }
}
