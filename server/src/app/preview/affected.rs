//! A workload that a change affects, as a command lists it.

use std::collections::BTreeMap;

use countersign_decision::{Finding, Outcome, Reason};
use countersign_store::{Cluster, OpenResult, ScanFinding, WorkloadKey};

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

    /// Makes the workload of a stored result one that is denied afterwards, for these findings.
    pub(in crate::app) fn of_stored(
        cluster: &Cluster,
        result: &OpenResult,
        findings: &[&ScanFinding],
    ) -> Self {
        let denial = |found: &&ScanFinding| {
            let policy = result.outcome.policy.as_deref();
            let reason = Reason::from_code(&found.reason);
            let finding = Finding::about_object(policy, Outcome::Deny, reason, found.message.clone());
            Finding { image: found.image.clone(), ..finding }
        };
        let outcome = |found: &ScanFinding| match (found.denies_restart, found.exception.is_empty()) {
            (true, _) => Outcome::Deny,
            (false, true) => Outcome::Warn,
            (false, false) => Outcome::Allow,
        };
        let WorkloadKey { namespace, kind, name } = result.workload.clone();
        Self {
            cluster: cluster.name.clone(),
            namespace,
            kind,
            name,
            team: result.team.clone(),
            before: Outcome::worst(result.outcome.findings.iter().map(outcome)),
            after: Outcome::Deny,
            findings: findings.iter().map(denial).collect(),
        }
    }

    /// Returns its cluster, namespace, kind and name.
    pub fn scope(&self) -> [&str; 4] {
        [&self.cluster, &self.namespace, &self.kind, &self.name]
    }

    /// Lists each workload once, in order, with the worst of its outcomes and all its findings.
    pub(in crate::app) fn merged(all: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut merged = BTreeMap::<[String; 4], Self>::new();
        for affected in all {
            let key = affected.scope().map(str::to_owned);
            let Some(known) = merged.get_mut(&key) else {
                merged.insert(key, affected);
                continue;
            };
            known.before = Outcome::worst([known.before, affected.before]);
            known.after = Outcome::worst([known.after, affected.after]);
            for finding in affected.findings {
                if !known.findings.contains(&finding) {
                    known.findings.push(finding);
                }
            }
        }
        merged.into_values().collect()
    }
}
