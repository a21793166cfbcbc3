//! Sums up a workload's verdicts by policy.

use std::collections::BTreeMap;

use countersign_decision::{Finding, Mode, Outcome, Reason};
use countersign_policy::Reviewed;
use countersign_store::{PolicyOutcome, ScanFinding, State};
use countersign_workload::text::{one_line, shorten};

use crate::workload::{Judged, Undecided};

pub(super) fn by_policy(judged: &[Judged]) -> Vec<PolicyOutcome> {
    let mut outcomes = BTreeMap::new();
    for judged in judged {
        for report in &judged.verdict.policies {
            let policy = Some(report.name.as_str());
            outcomes.entry(policy).or_insert_with(|| passing(policy, report.mode));
        }
        for finding in &judged.verdict.findings {
            // Whatever `noMatch` says, such a workload counts as uncovered.
            if finding.reason == Reason::NoMatchingPolicy {
                continue;
            }
            let policy = finding.policy.as_deref();
            // A finding that is no policy's has no mode but the one that its outcome shows.
            let mode = if finding.denies() { Mode::Enforce } else { Mode::Warn };
            add_finding(outcomes.entry(policy).or_insert_with(|| passing(policy, mode)), judged, finding);
        }
        for Undecided { policy, mode } in &judged.undecided {
            let outcome = outcomes.entry(Some(policy)).or_insert_with(|| passing(Some(policy), *mode));
            add_finding(outcome, judged, &lack_of_labels(policy));
        }
    }
    outcomes.into_values().collect()
}

fn add_finding(outcome: &mut PolicyOutcome, judged: &Judged, finding: &Finding) {
    let image = one_line(&judged.image());
    let state = state(finding.reason, finding.exception().is_some());
    outcome.state = outcome.state.max(state);
    if outcome.findings.iter().any(|known| known.image == image && known.state == state) {
        return;
    }
    outcome.findings.push(ScanFinding {
        image,
        container: one_line(&judged.containers),
        reason: finding.code().to_owned(),
        message: finding.message.clone(),
        state,
        exception: finding.exception().unwrap_or_default().to_owned(),
    });
}

/// The shim sends the labels once it hears of the policy, and then the workload is scanned again.
fn lack_of_labels(policy: &str) -> Finding {
    let message = format!("The policy {policy} selects by labels, which the shim has not reported yet");
    Finding::about_object(None, Outcome::Warn, Reason::LabelsUnknown, message)
}

pub fn of_objects(reviewed: &[Reviewed]) -> Vec<PolicyOutcome> {
    const MESSAGE_LENGTH: usize = 2000;
    let mut outcomes = BTreeMap::new();
    for reviewed in reviewed {
        let outcome = outcomes
            .entry(&reviewed.policy)
            .or_insert_with(|| passing(Some(&reviewed.policy), reviewed.mode));
        let exception =
            reviewed.exception.as_ref().map(|exception| exception.name.clone()).unwrap_or_default();
        for failure in &reviewed.failures {
            let state = state(failure.kind.reason(), reviewed.exception.is_some());
            let message = one_line(&shorten(&failure.message, MESSAGE_LENGTH));
            outcome.state = outcome.state.max(state);
            if !outcome.findings.iter().any(|known| known.message == message) {
                let reason = failure.kind.reason().code().to_owned();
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

fn passing(policy: Option<&str>, mode: Mode) -> PolicyOutcome {
    PolicyOutcome {
        policy: policy.map(str::to_owned),
        mode: mode.as_str(),
        state: State::Passing,
        findings: Vec::new(),
    }
}

fn state(reason: Reason, is_excepted: bool) -> State {
    if is_excepted {
        State::Excepted
    } else if reason.is_fault() {
        State::Unknown
    } else {
        State::Failing
    }
}
