//! Sums up what CEL policies made of a workload's objects.

use countersign_decision::Outcome;
use countersign_policy::Reviewed;
use countersign_store::{PolicyOutcome, ScanFinding};
use countersign_workload::text::{one_line, shorten};

use super::outcomes::{Outcomes, scan_finding};

const MESSAGE_LENGTH: usize = 2000;

pub fn by_policy(reviewed: &[Reviewed]) -> Vec<PolicyOutcome> {
    let mut outcomes = Outcomes::default();
    for reviewed in reviewed {
        let policy = Some(reviewed.policy.as_str());
        outcomes.cover(policy, reviewed.mode.as_str());
        for failure in &reviewed.failures {
            let outcome = reviewed.outcome(failure);
            let message = one_line(&shorten(&failure.message, MESSAGE_LENGTH));
            let finding = reviewed.finding(failure, message);
            let found = scan_finding(&finding, reviewed.mode, reviewed.exception.as_deref());
            outcomes.add(policy, ScanFinding { denies_restart: outcome == Outcome::Deny, ..found });
        }
    }
    outcomes.into_list()
}
