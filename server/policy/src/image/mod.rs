//! Judges one image. [`plan`] and [`decide`] take the same walk over the policies, so they cannot
//! disagree about what is needed. A fact that is missing is a fault, never a pass.

mod authority;
mod facts;
mod policy;
mod question;
mod revoked_digest;
mod verdict;
mod walk;

use std::sync::Arc;

use countersign_workload::{ImageRefError, Spellings};

pub use facts::{Fact, Facts, Need, Ruling};
pub use question::{Place, Question, Selection, Subject};
use revoked_digest::DigestStatus;
pub use verdict::{
    AttestationMatch, AuthorityMatch, AuthorityReport, Finding, Outcome, PolicyReport, PolicyResult, Verdict,
};
use walk::Walk;

use crate::documents::{Exception, ImagePolicy, NoMatch};
use crate::evidence::Rejection;
use countersign_decision::Mode;
use countersign_decision::Reason;

/// The needs that can be met now. Meet them and ask again, until there are none.
pub fn plan(question: &Question<'_>, facts: &Facts) -> Vec<Need> {
    advance(question, facts).err().unwrap_or_default()
}

/// Every policy that matches the image must pass; within a policy, any authority will do.
pub fn decide(question: &Question<'_>, facts: &Facts) -> Verdict {
    match question.image.parse() {
        Ok(written) => {
            let mut walk = Walk::new(question, facts, written);
            let assessed = assess(&mut walk);
            conclude(walk, assessed)
        }
        Err(error) => {
            Verdict { findings: Vec::from_iter(unreadable(question, &error)), ..Verdict::default() }
        }
    }
}

/// The verdict if nothing is needed, and else the needs. It is [`plan`] and [`decide`] in one walk.
pub fn advance(question: &Question<'_>, facts: &Facts) -> Result<Verdict, Vec<Need>> {
    let Ok(written) = question.image.parse() else { return Ok(decide(question, facts)) };
    let mut walk = Walk::new(question, facts, written);
    let assessed = assess(&mut walk);
    if walk.needs.is_empty() { Ok(conclude(walk, assessed)) } else { Err(walk.needs) }
}

/// What one walk found.
struct Assessment {
    reports: Vec<PolicyReport>,
    /// Whether any policy covers the image. One that is off does, or turning it off could deny.
    is_covered: bool,
    digest_status: DigestStatus,
}

fn conclude(walk: Walk<'_>, Assessment { reports, is_covered, digest_status }: Assessment) -> Verdict {
    let question = walk.question;
    let shown = walk.image.to_string();
    let finding = |report: &PolicyReport| {
        let finding = Finding::new(&shown, Some(&report.name), report.mode, report.result.as_ref().err()?);
        Some(Finding { exception: report.exception.clone(), ..finding })
    };
    let mut findings: Vec<Finding> = reports.iter().filter_map(finding).collect();
    match digest_status {
        DigestStatus::Revoked(why) => findings.push(Finding::new(&shown, None, Mode::Enforce, &why)),
        // Each policy reports the fault in its own mode. With none, nothing enforces, so it is a warning.
        DigestStatus::Unknown(why) if reports.is_empty() => {
            findings.push(Finding::new(&shown, None, Mode::Warn, &why));
        }
        DigestStatus::Unknown(_) | DigestStatus::Clear => {}
    }
    if !is_covered && !matches!(question.selection, Selection::Named(_)) {
        findings.extend(uncovered(question, &shown));
    }
    Verdict { pinned: walk.is_resolved.then_some(walk.image), policies: reports, findings }
}

fn assess(walk: &mut Walk<'_>) -> Assessment {
    let question = walk.question;
    let spellings = Spellings::from(&walk.image);
    let is_pinned = walk.image.digest().is_some();
    let digest_status = revoked_digest::status(walk);
    let mut reports = Vec::new();
    let mut is_covered = false;
    for policy in question.policies.policies_for(&spellings) {
        let matches = policy.globs.iter().any(|glob| glob.matches(&spellings));
        let may_match =
            !matches && !is_pinned && policy.globs.iter().any(|glob| glob.awaits_digest(&spellings));
        if !(matches || may_match)
            || !question.subject.concerns(policy)
            || !question.policies.rollout(&policy.name).reaches(question.place.cluster_labels)
        {
            continue;
        }
        is_covered = true;
        let Some(mode) = question.mode_of(policy) else { continue };
        let mut report = report_on(walk, policy, mode, may_match);
        let fault = fault_hiding_digests(walk, mode, &digest_status);
        apply_overrides(walk, &mut report, &spellings, fault);
        reports.push(report);
    }
    Assessment { reports, is_covered, digest_status }
}

/// `awaits_digest` is set where only the digest will show whether the policy covers the image.
fn report_on(walk: &mut Walk<'_>, policy: &ImagePolicy, mode: Mode, awaits_digest: bool) -> PolicyReport {
    let (result, authorities) = match awaits_digest.then(|| walk.digest()) {
        Some(Err(why)) => (Err(why), Vec::new()),
        _ => policy::assess(walk, policy),
    };
    let fingerprint = policy.fingerprint(|source| walk.known_material(source));
    PolicyReport { name: policy.name.clone(), mode, result, authorities, exception: None, fingerprint }
}

/// What keeps us from knowing that the image is free of revoked digests.
fn fault_hiding_digests(walk: &mut Walk<'_>, mode: Mode, status: &DigestStatus) -> Option<Rejection> {
    if let DigestStatus::Unknown(fault) = status {
        return Some(fault.clone());
    }
    // Under enforce a tag must not hide a revoked digest, even from a static authority.
    if mode == Mode::Enforce && walk.question.policies.has_revoked_digests() {
        return walk.digest().err();
    }
    None
}

/// Fails a pass where `fault` may hide a revoked digest, and excepts a failure unless a revocation may be involved.
fn apply_overrides(
    walk: &mut Walk<'_>,
    report: &mut PolicyReport,
    image: &Spellings,
    fault: Option<Rejection>,
) {
    if let (Ok(_), Some(fault)) = (&report.result, &fault) {
        report.result = Err(fault.clone());
    }
    let is_revoked = |authority: &AuthorityReport| {
        authority.result.as_ref().is_err_and(|why| why.reason == Reason::Revoked)
    };
    if report.result.is_ok() || report.authorities.iter().any(is_revoked) {
        return;
    }
    let Some(exception) = find_exception(walk, &report.name, image) else { return };
    // Where only the outage withholds an exception, it is the reason, and a shim may recall the digest.
    if let Some(outage) = fault.filter(may_hide_revocation) {
        report.result = Err(outage);
    }
    let may_be_revoked = report.mode == Mode::Enforce
        && walk.question.policies.revocations().next().is_some()
        && report.result.as_ref().is_err_and(may_hide_revocation);
    if !may_be_revoked {
        report.exception = Some(exception);
    }
}

/// An outage must not hide a revocation. A registry that never lets us in is what exceptions are for.
fn may_hide_revocation(why: &Rejection) -> bool {
    matches!(
        why.reason,
        Reason::NotPinned
            | Reason::RegistryUnreachable
            | Reason::RegistryError
            | Reason::Timeout
            | Reason::TrustUnavailable
    )
}

/// Of several, the one that lasts longest.
fn find_exception(walk: &mut Walk<'_>, policy: &str, image: &Spellings) -> Option<Arc<Exception>> {
    let question = walk.question;
    let mut covers = |exception: &&Arc<Exception>| {
        if exception.scope.images.iter().any(|glob| glob.awaits_digest(image)) {
            // Asked for here, since a static authority would not have the tag resolved.
            walk.digest().ok();
        }
        exception.scope.covers_image(image)
    };
    question
        .place
        .exceptions(question.policies, policy, question.now)
        .filter(&mut covers)
        .max_by_key(|exception| exception.expires)
        .cloned()
}

/// No glob can be held against such a name, so it is treated as strictly as any image could be.
fn unreadable(question: &Question<'_>, error: &ImageRefError) -> Option<Finding> {
    let mut policies = question.policies.policies().filter(|policy| question.subject.concerns(policy));
    let enforced = question.settings.no_match == NoMatch::Deny
        || policies.any(|policy| question.mode_of(policy) == Some(Mode::Enforce));
    let why = Rejection::new(Reason::InvalidReference, format!("It cannot be checked: {error}"));
    let mode = if enforced { Mode::Enforce } else { Mode::Warn };
    question.subject.admitted_as.is_none().then(|| Finding::new(question.image, None, mode, &why))
}

fn uncovered(question: &Question<'_>, image: &str) -> Option<Finding> {
    let (mode, setting) = match question.settings.no_match {
        NoMatch::Allow => return None,
        NoMatch::Warn => (Mode::Warn, "warn"),
        NoMatch::Deny => (Mode::Enforce, "deny"),
    };
    let why =
        Rejection::new(Reason::NoMatchingPolicy, format!("This cluster's settings say noMatch: {setting}"));
    question.subject.admitted_as.is_none().then(|| Finding::new(image, None, mode, &why))
}
