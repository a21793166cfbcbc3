//! Gathers findings by policy, and joins those that say the same.

use std::collections::BTreeMap;

use countersign_decision::{Exception, Finding, Mode};
use countersign_store::{Moment, PolicyOutcome, ScanFinding, State};
use countersign_workload::ImageRef;

#[derive(Default)]
pub(super) struct Outcomes(BTreeMap<Option<String>, PolicyOutcome>);

impl Outcomes {
    /// Notes that a policy applies. Of several modes, enforce counts.
    pub fn cover(&mut self, policy: Option<&str>, mode: &str) -> &mut PolicyOutcome {
        let policy = policy.map(str::to_owned);
        let passing = PolicyOutcome {
            policy: policy.clone(),
            mode: mode.to_owned(),
            state: State::Passing,
            findings: Vec::new(),
        };
        let outcome = self.0.entry(policy).or_insert(passing);
        if mode == Mode::Enforce.as_str() {
            mode.clone_into(&mut outcome.mode);
        }
        outcome
    }

    pub fn add(&mut self, policy: Option<&str>, finding: ScanFinding) {
        let outcome = self.cover(policy, &finding.mode);
        outcome.state = outcome.state.max(finding.state);
        match outcome.findings.iter_mut().find(|known| says_the_same(known, &finding)) {
            Some(known) => join(known, finding),
            None => outcome.findings.push(finding),
        }
    }

    pub fn into_list(self) -> Vec<PolicyOutcome> {
        self.0.into_values().collect()
    }
}

/// Makes a finding as it is stored, with no image and no container yet.
pub(super) fn scan_finding(finding: &Finding, mode: Mode, exception: Option<&Exception>) -> ScanFinding {
    let found = ScanFinding {
        reason: finding.code().to_owned(),
        message: finding.message.clone(),
        mode: mode.as_str().to_owned(),
        ..ScanFinding::default()
    };
    match exception {
        Some(Exception { name, expires, .. }) => ScanFinding {
            state: State::Excepted,
            exception: name.clone(),
            exception_ends: Some(*expires),
            ..found
        },
        None => ScanFinding {
            state: if finding.reason.is_fault() { State::Unknown } else { State::Failing },
            blocks: Vec::from_iter(finding.policy.clone()),
            ..found
        },
    }
}

/// Whether two references may name one image. A tag with no digest may be any of its digests.
pub(super) fn is_same_image(a: &str, b: &str) -> bool {
    let (Ok(a), Ok(b)) = (a.parse::<ImageRef>(), b.parse::<ImageRef>()) else { return a == b };
    let has_same_target = match (a.digest(), b.digest()) {
        (Some(first), Some(second)) => first == second,
        _ => a.tag().unwrap_or("latest") == b.tag().unwrap_or("latest"),
    };
    a.repository() == b.repository() && has_same_target
}

fn says_the_same(a: &ScanFinding, b: &ScanFinding) -> bool {
    let has_same_subject =
        if a.image.is_empty() { a.message == b.message } else { is_same_image(&a.image, &b.image) };
    a.state == b.state && a.reason == b.reason && has_same_subject
}

fn join(known: &mut ScanFinding, other: ScanFinding) {
    if known.verdict != other.verdict {
        known.verdict = Moment::Both;
    }
    if other.mode == Mode::Enforce.as_str() {
        known.mode = other.mode;
    }
    known.denies_restart |= other.denies_restart;
    known.unchecked_since = known.unchecked_since.or(other.unchecked_since);
    for policy in other.blocks {
        if !known.blocks.contains(&policy) {
            known.blocks.push(policy);
        }
    }
    if !known.container.split(',').any(|name| name == other.container) {
        known.container = format!("{},{}", known.container, other.container);
    }
}
