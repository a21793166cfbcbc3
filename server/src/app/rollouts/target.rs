//! The policy and the clusters whose mode is to change.

use countersign_decision::Mode;
use countersign_policy::{Document, parse_selector};
use countersign_store::Cluster;
use countersign_workload::LabelSelector;

use crate::app::{Error, Result};
use crate::fleet::Snapshot;

pub(super) struct Target<'a> {
    pub snapshot: &'a Snapshot,
    pub policy: &'a str,
    pub is_scanned: bool,
    pub is_cel: bool,
    pub clusters: Vec<&'a Cluster>,
    selector: LabelSelector,
}

impl<'a> Target<'a> {
    pub fn find(snapshot: &'a Snapshot, policy: &'a str, clusters: &str) -> Result<Self> {
        let Some(is_scanned) = snapshot.policies.is_scanned(policy) else {
            return Err(Error::NoPolicy(policy.to_owned()));
        };
        let selector = parse_selector(clusters)
            .map_err(|rule| Error::input(format!("--clusters {clusters:?} is not valid: {rule}")))?;
        let mut selected: Vec<_> =
            snapshot.clusters.values().filter(|cluster| selector.matches(&cluster.labels)).collect();
        let selects_any = !selected.is_empty();
        if !selects_any && !selector.0.is_empty() {
            return Err(Error::NoClusterWithLabels(clusters.to_owned()));
        }
        let rollout = snapshot.policies.rollout(policy);
        selected.retain(|cluster| rollout.reaches(&cluster.labels));
        if selects_any && selected.is_empty() {
            return Err(Error::PolicyNotInClusters(policy.to_owned()));
        }
        let is_cel = snapshot.policies.cel_policies().any(|bound| bound.policy.name == policy);
        Ok(Self { snapshot, policy, is_scanned, is_cel, selector, clusters: selected })
    }

    pub fn has(&self, cluster: &str) -> bool {
        self.clusters.iter().any(|selected| selected.name == cluster)
    }

    /// Returns the policy's Rollout with this mode in the selected clusters.
    pub fn rollout(&self, mode: Mode) -> Result<Document> {
        let rollout = self.snapshot.policies.rollout(self.policy).with_mode(&self.selector, mode);
        Document::from_body(&rollout.to_json(self.policy)).map_err(Error::UnfitDocuments)
    }
}
