//! A workload that a change affects, as a command lists it.

use countersign_policy::Outcome;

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
    pub findings: Vec<AffectedFinding>,
}

#[derive(PartialEq, Eq)]
pub struct AffectedFinding {
    pub policy: Option<String>,
    /// A CEL policy's finding has no image.
    pub image: Option<String>,
    /// The code of an image's reason, or of a CEL policy's failure.
    pub reason: String,
    pub message: String,
    pub outcome: Outcome,
    pub exception: Option<String>,
}

impl Affected {
    pub(in crate::app) fn of(Comparison { item, before, after }: &Comparison<'_>) -> Self {
        let mut findings = Vec::new();
        for judged in after {
            for finding in &judged.verdict.findings {
                findings.push(AffectedFinding {
                    policy: finding.policy.clone(),
                    image: Some(judged.image()),
                    reason: finding.reason.code().to_owned(),
                    message: finding.message.clone(),
                    outcome: finding.outcome(),
                    exception: finding.exception.as_ref().map(|exception| exception.name.clone()),
                });
            }
        }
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
