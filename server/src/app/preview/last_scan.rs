//! What a change to a CEL policy means for a cluster that is not asked, going by what its last scan found.

use countersign_decision::{Mode, Outcome, Place, WorkloadName};
use countersign_policy::PolicySet;
use countersign_store::{Cluster, OpenResult};
use jiff::Timestamp;

use super::Affected;
use crate::app::{App, Result};

impl App {
    /// Lists what failed the policy at the last scan, and comes to be denied for that. The cluster has the
    /// labels that it would have.
    pub(super) async fn denied_by_last_scan(
        &self,
        cluster: &Cluster,
        after: &PolicySet,
        policy: &str,
    ) -> Result<Vec<Affected>> {
        let mut denied = Vec::new();
        for result in self.store.open_results(&[cluster.id], policy).await? {
            let findings = Vec::from_iter(&result.outcome.findings);
            let is_own = result.outcome.policy.as_deref() == Some(policy);
            if is_own && !findings.is_empty() && is_enforced_on(&result, cluster, after, policy) {
                denied.push(Affected::of_stored(cluster, &result, &findings));
            }
        }
        denied.retain(|affected| affected.before != Outcome::Deny);
        Ok(denied)
    }
}

fn is_enforced_on(result: &OpenResult, cluster: &Cluster, policies: &PolicySet, policy: &str) -> bool {
    let Some(bound) = policies.cel_policy(policy) else { return false };
    let namespace = &result.workload.namespace;
    let namespace_labels = result.namespace_labels.as_ref();
    let workload = &WorkloadName { kind: result.workload.kind.clone(), name: result.workload.name.clone() };
    let place = Place {
        cluster: &cluster.name,
        cluster_labels: &cluster.labels,
        namespace,
        namespace_labels,
        workload,
    };

    let stagings = policies.stagings(bound, &cluster.labels);
    let is_judged = namespace.is_empty()
        || policies.settings(&cluster.labels).namespaces.covers(namespace, namespace_labels);
    is_judged
        && stagings.iter().any(|staging| staging.mode(namespace_labels) == Some(Mode::Enforce))
        && place.exception(policies.exceptions(policy), None, Timestamp::now()).is_none()
}
