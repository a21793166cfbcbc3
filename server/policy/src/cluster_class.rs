//! Sorts clusters by what the documents' selectors make of them. A large fleet has few such classes.

use std::collections::HashSet;

use countersign_workload::{LabelSelector, Labels};

use crate::set::PolicySet;

/// Two clusters of one class have the same settings, modes and waves. They have the same Exceptions too,
/// but for those that list clusters by name. A class means nothing under other documents.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ClusterClass(Vec<bool>);

impl PolicySet {
    pub fn class_of(&self, cluster: &Labels) -> ClusterClass {
        let selectors = self.cluster_selectors.get_or_init(|| self.distinct_cluster_selectors());
        ClusterClass(selectors.iter().map(|selector| selector.matches(cluster)).collect())
    }

    fn distinct_cluster_selectors(&self) -> Vec<LabelSelector> {
        let of_settings = self.settings.iter().map(|settings| &settings.cluster_selector);
        let of_rollouts = self.rollouts.values().flat_map(|rollout| rollout.cluster_selectors());
        let of_exceptions = self.all_exceptions().map(|exception| &exception.cluster_selector);
        let all = of_settings.chain(of_rollouts).chain(of_exceptions);
        let distinct: HashSet<&LabelSelector> = all.filter(|selector| !selector.0.is_empty()).collect();
        distinct.into_iter().cloned().collect()
    }
}
