//! What the scan has stored of the workloads that `promote` or `demote` is for.

use std::collections::{HashMap, HashSet};

use countersign_store::{Cluster, ClusterId, OpenResult, ScanFinding, State};
use countersign_workload::Labels;
use jiff::Timestamp;

use super::Target;
use super::breakage::Breakage;
use super::grandfather::exception;
use crate::app::preview::Affected;
use crate::app::{App, Result};
use crate::workload::Item;

/// The results in the target's namespaces that are not passes.
pub(super) struct StoredResults<'a> {
    target: &'a Target<'a>,
    results: Vec<(&'a Cluster, OpenResult)>,
}

impl App {
    pub(super) async fn stored_results<'a>(&self, target: &'a Target<'a>) -> Result<StoredResults<'a>> {
        let namespaces = &target.region.namespaces;
        let mut labels = HashMap::new();
        if !namespaces.0.is_empty() {
            labels = self.namespace_labels(target).await?;
        }
        let mut results = Vec::new();
        for result in self.store.open_results(&target.cluster_ids(), target.policy).await? {
            let reported = labels.get(&(result.cluster_id, result.workload.namespace.clone()));
            // An object with no namespace is in every stage's namespaces.
            let is_inside =
                reported.or(result.namespace_labels.as_ref()).is_none_or(|labels| namespaces.matches(labels));
            if is_inside && let Some(cluster) = target.snapshot.clusters.get(&result.cluster_id) {
                results.push((cluster, result));
            }
        }
        Ok(StoredResults { target, results })
    }

    pub(super) async fn has_workloads_in(&self, target: &Target<'_>) -> Result<bool> {
        let labels = self.namespace_labels(target).await?;
        Ok(labels.values().any(|labels| target.region.namespaces.matches(labels)))
    }

    /// `promote` has judged anew. Where it found otherwise than the last scan, as after a tag has moved, the
    /// workload is scanned again, so that readiness says the same.
    pub(super) async fn correct_readiness(
        &self,
        stored: &StoredResults<'_>,
        breakage: &Breakage,
    ) -> Result<()> {
        if !stored.target.is_scanned {
            return Ok(());
        }
        let blocking = stored.results.iter().filter(|(_, result)| !stored.blocking(result).is_empty());
        let blocking: HashSet<_> =
            blocking.map(|(_, result)| (result.cluster_id, result.workload_id)).collect();
        let mut by_cluster = HashMap::<ClusterId, Vec<i64>>::new();
        for (cluster, workload) in blocking.symmetric_difference(&breakage.blocking) {
            by_cluster.entry(*cluster).or_default().push(*workload);
        }
        for (cluster, workloads) in by_cluster {
            self.store.mark_behind(cluster, &workloads, true).await?;
        }
        Ok(())
    }

    async fn namespace_labels(&self, target: &Target<'_>) -> Result<HashMap<(ClusterId, String), Labels>> {
        let stored = self.store.one_workload_in_each_namespace(&target.cluster_ids()).await?;
        let items = stored.iter().filter_map(|stored| Item::read(target.snapshot, stored));
        Ok(items.map(|item| ((item.cluster.id, item.namespace), item.reported.namespace_labels)).collect())
    }
}

impl StoredResults<'_> {
    /// The service keeps no objects, so for a CEL policy it goes by what the last scan found.
    pub fn failing_objects(&self, expires: Option<Timestamp>) -> Breakage {
        let mut breakage = Breakage::default();
        for (cluster, result) in &self.results {
            let findings = self.blocking(result);
            if findings.is_empty() {
                continue;
            }
            let affected = Affected::of_stored(cluster, result, &findings);
            if let Some(expires) = expires {
                breakage.exceptions.push(exception(self.target.policy, affected.scope(), None, expires));
            }
            breakage.denied.push(affected);
        }
        breakage
    }

    /// Lists the workloads that cannot restart as things are, whatever becomes of this policy.
    pub fn denied_otherwise(&self) -> Vec<Affected> {
        let mut denied = Vec::new();
        for (cluster, result) in &self.results {
            let is_other =
                |finding: &&ScanFinding| finding.denies_restart && !self.is_blocking(result, finding);
            let findings: Vec<_> = result.outcome.findings.iter().filter(is_other).collect();
            if !findings.is_empty() {
                denied.push(Affected::of_stored(cluster, result, &findings));
            }
        }
        denied
    }

    fn blocking<'r>(&self, result: &'r OpenResult) -> Vec<&'r ScanFinding> {
        result.outcome.findings.iter().filter(|finding| self.is_blocking(result, finding)).collect()
    }

    fn is_blocking(&self, result: &OpenResult, finding: &ScanFinding) -> bool {
        let policy = self.target.policy;
        // What the last release stored has no mode, and does not say whom it blocks.
        let is_own_and_old = finding.mode.is_empty() && result.outcome.policy.as_deref() == Some(policy);
        finding.state != State::Excepted
            && (is_own_and_old || finding.blocks.iter().any(|blocked| blocked == policy))
    }
}
