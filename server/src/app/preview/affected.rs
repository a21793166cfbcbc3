//! A workload that a change affects, as a command lists it.

use countersign_decision::{Finding, Outcome};

use super::Comparison;
use crate::workload;

pub struct Affected {
    pub cluster: String,
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub team: String,
    pub before: Outcome,
    pub after: Outcome,
    /// These are the findings after the change.
    pub findings: Vec<Finding>,
}

impl Affected {
    pub(in crate::app) fn of(Comparison { item, before, after }: &Comparison<'_>) -> Self {
        let mut findings: Vec<Finding> = workload::findings(after).cloned().collect();
        // A Deployment and its Pod mostly have the same findings.
        findings.sort_by(|a, b| (&a.policy, &a.image).cmp(&(&b.policy, &b.image)));
        findings.dedup();
        Self {
            cluster: item.cluster.name.clone(),
            namespace: item.namespace.clone(),
            kind: item.name.kind.clone(),
            name: item.name.name.clone(),
            team: item.reported.team.clone(),
            before: workload::outcome(before),
            after: workload::outcome(after),
            findings,
        }
    }
}
