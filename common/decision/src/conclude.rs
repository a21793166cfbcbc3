//! How the policies' results for one image become findings. A new override is a new step here.

use std::sync::Arc;

use countersign_workload::{ImageRef, Spellings};

use crate::cluster::{NoMatch, OnOutage};
use crate::exception::Exception;
use crate::reason::{Cause, Class, Reason};
use crate::request::Request;
use crate::staging::Mode;
use crate::verdict::{Finding, Outcome};

/// All that is known of one image.
pub struct Results<'a> {
    /// With its digest, if the tag was resolved.
    pub image: &'a ImageRef,
    pub policies: Vec<JudgedPolicy<'a>>,
    /// Whether its digest, or one that its index lists, is revoked.
    pub digest: RevocationCheck,
    /// Whether any policy covers it, or else what keeps us from knowing that.
    pub is_covered: Result<bool, Cause>,
}

/// One applicable policy.
pub struct JudgedPolicy<'a> {
    pub policy: &'a str,
    pub help: Option<&'a str>,
    /// Under warn, this sentence says from when a wave will enforce it here.
    pub outlook: Option<String>,
    pub mode: Mode,
    pub result: PolicyResult,
    /// Whether a signer that this policy trusts has signed the image, and is revoked.
    pub signers: RevocationCheck,
    /// All exceptions to this policy, whatever they cover.
    pub exceptions: &'a [Arc<Exception>],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PolicyResult {
    Passed,
    Failed(Cause),
    /// A fault kept the image from being checked.
    Unknown(Cause),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RevocationCheck {
    Clear,
    Revoked(Cause),
    /// Something is revoked, and this fault hides whether the image is hit.
    Unknown(Cause),
}

pub struct Conclusion<'a> {
    pub findings: Vec<Finding>,
    /// For each policy in order, its result as it stands, and the exception that lets a failure through.
    pub policies: Vec<(PolicyResult, Option<&'a Arc<Exception>>)>,
}

pub fn conclude<'a>(
    request: &Request<'_>,
    results: &Results<'a>,
    no_match: NoMatch,
    on_outage: OnOutage,
) -> Conclusion<'a> {
    let image = results.image.to_string();
    let mut conclusion = Conclusion { findings: Vec::new(), policies: Vec::new() };
    for judged in &results.policies {
        let mut result = doubt_pass(&judged.result, &results.digest);
        let mut exception = None;
        if result != PolicyResult::Passed {
            (result, exception) = apply_exception(request, results, judged, result);
        }
        if let Some(cause) = result.cause() {
            let outcome = if exception.is_some() { Outcome::Allow } else { judged.mode.into() };
            let has_revoked_signer = matches!(judged.signers, RevocationCheck::Revoked(_));
            let mut cause = cause.clone();
            // It comes before the detail, since clients cut warnings short.
            if let Some(outlook) = judged.outlook.as_ref().filter(|_| outcome == Outcome::Warn) {
                cause.detail = format!("{outlook} {}", cause.detail);
            }
            let finding = Finding::new(&image, Some(judged.policy), outcome, &cause).with_help(judged.help);
            let finding = Finding { has_revoked_signer, ..finding };
            conclusion.findings.push(finding.excepted_by(exception.map(Arc::as_ref), request.now));
        }
        conclusion.policies.push((result, exception));
    }
    conclusion.findings.extend(revoked_digest(&image, results));
    conclusion.findings.extend(uncovered(request, &image, results, no_match));
    soften_outage(&mut conclusion.findings, on_outage);
    conclusion
}

/// Step 1: a pass does not stand while a fault may hide a revoked digest.
fn doubt_pass(result: &PolicyResult, digest: &RevocationCheck) -> PolicyResult {
    match (result, digest) {
        (PolicyResult::Passed, RevocationCheck::Unknown(fault)) => PolicyResult::Unknown(fault.clone()),
        _ => result.clone(),
    }
}

/// Step 2: an exception covers any failure or fault, unless a revocation may be involved.
fn apply_exception<'a>(
    request: &Request<'_>,
    results: &Results<'a>,
    judged: &JudgedPolicy<'a>,
    result: PolicyResult,
) -> (PolicyResult, Option<&'a Arc<Exception>>) {
    if let RevocationCheck::Revoked(revoked) = &judged.signers {
        // A fault stays a fault, since the authority that met it might have passed.
        let is_fault = matches!(result, PolicyResult::Unknown(_));
        return (if is_fault { result } else { PolicyResult::Failed(revoked.clone()) }, None);
    }
    let spellings = Spellings::from(results.image);
    let Some(exception) = request.place.exception(judged.exceptions, Some(&spellings), request.now) else {
        return (result, None);
    };
    let transient_fault =
        [&results.digest, &judged.signers].into_iter().find_map(RevocationCheck::transient_fault);
    match transient_fault {
        // The fault is then the reason, so that a shim can look for a remembered result.
        Some(fault) if judged.mode == Mode::Enforce => (PolicyResult::Unknown(fault.clone()), None),
        _ => (result, Some(exception)),
    }
}

/// Step 3: a revoked digest is denied in any mode, and under no policy.
fn revoked_digest(image: &str, results: &Results<'_>) -> Option<Finding> {
    match &results.digest {
        RevocationCheck::Revoked(cause) => Some(Finding::new(image, None, Outcome::Deny, cause)),
        // Each policy reports the fault in its own mode. With none, nothing enforces, so it is a warning.
        RevocationCheck::Unknown(fault) if results.policies.is_empty() => {
            Some(Finding::new(image, None, Outcome::Warn, fault))
        }
        RevocationCheck::Unknown(_) | RevocationCheck::Clear => None,
    }
}

/// Step 4: `noMatch` says what becomes of an image that no policy covers.
fn uncovered(
    request: &Request<'_>,
    image: &str,
    results: &Results<'_>,
    no_match: NoMatch,
) -> Option<Finding> {
    let (outcome, setting) = match no_match {
        NoMatch::Allow => return None,
        NoMatch::Warn => (Outcome::Warn, "warn"),
        NoMatch::Deny => (Outcome::Deny, "deny"),
    };
    if !request.subject.has_new_image() {
        return None;
    }
    let cause = match &results.is_covered {
        Ok(true) => return None,
        Ok(false) => {
            Cause::new(Reason::NoMatchingPolicy, format!("This cluster's settings say noMatch: {setting}"))
        }
        Err(fault) => fault.clone(),
    };
    Some(Finding::new(image, None, outcome, &cause))
}

/// Step 5: under `onOutage: warn`, nothing is denied only because the service is away.
fn soften_outage(findings: &mut [Finding], on_outage: OnOutage) {
    for finding in findings {
        let is_for_outage = finding.outcome == Outcome::Deny && finding.reason == Reason::ServiceUnreachable;
        if is_for_outage && on_outage == OnOutage::Warn {
            finding.outcome = Outcome::Warn;
        }
    }
}

impl PolicyResult {
    /// The result of a policy that did not pass.
    pub fn not_passed(cause: Cause) -> Self {
        match cause.reason.class() {
            Class::Failure => Self::Failed(cause),
            Class::Fault | Class::Outage => Self::Unknown(cause),
        }
    }

    /// None for a pass.
    pub fn cause(&self) -> Option<&Cause> {
        match self {
            Self::Passed => None,
            Self::Failed(cause) | Self::Unknown(cause) => Some(cause),
        }
    }
}

impl RevocationCheck {
    /// An outage must not hide a revocation. A registry that never lets us in is what exceptions are for.
    fn transient_fault(&self) -> Option<&Cause> {
        match self {
            Self::Unknown(fault) if fault.reason.is_transient() => Some(fault),
            _ => None,
        }
    }
}
