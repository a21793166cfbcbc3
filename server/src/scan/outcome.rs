//! Sums up a workload's verdicts by policy.

use std::collections::BTreeMap;

use countersign_decision::{Mode, Reason};
use countersign_policy::{Finding, Reviewed};
use countersign_store::{PolicyOutcome, ScanFinding, State};
use countersign_workload::text::{one_line, shorten};

use crate::workload::{Judged, Undecided};

pub(super) fn by_policy(judged: &[Judged]) -> Vec<PolicyOutcome> {
    let mut outcomes = BTreeMap::new();
    for judged in judged {
        for report in &judged.verdict.policies {
            outcomes.entry(report.name.as_str()).or_insert_with(|| passing(&report.name, report.mode));
        }
        // Whatever `noMatch` says, such a workload counts as uncovered.
        for finding in
            judged.verdict.findings.iter().filter(|finding| finding.reason != Reason::NoMatchingPolicy)
        {
            let policy = finding.policy.as_deref().unwrap_or_default();
            let (outcome, image, state) = (
                outcomes.entry(policy).or_insert_with(|| passing(policy, finding.mode)),
                one_line(&judged.image()),
                state(finding),
            );
            outcome.state = outcome.state.max(state);
            if !outcome.findings.iter().any(|known| known.image == image && known.state == state) {
                outcome.findings.push(ScanFinding {
                    image,
                    container: one_line(&judged.containers),
                    reason: finding.reason.code().to_owned(),
                    message: finding.message.clone(),
                    state,
                    exception: finding
                        .exception
                        .as_ref()
                        .map(|exception| exception.name.clone())
                        .unwrap_or_default(),
                });
            }
        }
        for Undecided { policy, mode } in &judged.undecided {
            let outcome = outcomes.entry(policy.as_str()).or_insert_with(|| passing(policy, *mode));
            add_lack_of_labels(outcome, judged);
        }
    }
    outcomes.into_values().collect()
}

/// The shim sends the labels once it hears of the policy, and then the workload is scanned again.
fn add_lack_of_labels(outcome: &mut PolicyOutcome, judged: &Judged) {
    let image = one_line(&judged.image());
    outcome.state = outcome.state.max(State::Unknown);
    if outcome.findings.iter().any(|known| known.image == image && known.state == State::Unknown) {
        return;
    }
    outcome.findings.push(ScanFinding {
        image,
        container: one_line(&judged.containers),
        reason: Reason::RuleError.code().to_owned(),
        message: format!(
            "The policy {} selects by labels, which the shim has not reported yet",
            outcome.policy
        ),
        state: State::Unknown,
        exception: String::new(),
    });
}

pub fn of_objects(reviewed: &[Reviewed]) -> Vec<PolicyOutcome> {
    const MESSAGE_LENGTH: usize = 2000;
    let mut outcomes = BTreeMap::new();
    for reviewed in reviewed {
        let outcome =
            outcomes.entry(&reviewed.policy).or_insert_with(|| passing(&reviewed.policy, reviewed.mode));
        let exception =
            reviewed.exception.as_ref().map(|exception| exception.name.clone()).unwrap_or_default();
        for failure in &reviewed.failures {
            let (state, message) = (
                match failure.kind {
                    _ if !exception.is_empty() => State::Excepted,
                    countersign_policy::FailureKind::NamespaceUnknown => State::Unknown,
                    _ => State::Failing,
                },
                one_line(&shorten(&failure.message, MESSAGE_LENGTH)),
            );
            outcome.state = outcome.state.max(state);
            if !outcome.findings.iter().any(|known| known.message == message) {
                let reason = failure.kind.code().to_owned();
                outcome.findings.push(ScanFinding {
                    image: String::new(),
                    container: String::new(),
                    reason,
                    message,
                    state,
                    exception: exception.clone(),
                });
            }
        }
    }
    outcomes.into_values().collect()
}

fn passing(policy: &str, mode: Mode) -> PolicyOutcome {
    PolicyOutcome {
        policy: policy.to_owned(),
        mode: mode.as_str(),
        state: State::Passing,
        findings: Vec::new(),
    }
}

fn state(finding: &Finding) -> State {
    match finding.exception {
        Some(_) => State::Excepted,
        None if finding.reason.is_fault() => State::Unknown,
        None => State::Failing,
    }
}
