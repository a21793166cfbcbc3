//! Gets each applicable policy's result for one image from facts, and hands them to the one decision.
//!
//! [`advance`] and [`decide`] take the same walk over the policies, so they cannot disagree about what is
//! needed. A fact that is missing is a fault, never a pass.

mod assessment;
mod authority;
mod context;
mod facts;
mod policy;
mod question;
mod revocations;
mod walk;

use countersign_decision::{
    Applicable, Applies, Cause, JudgedPolicy, NoMatch, OnOutage, PolicyResult, Results, RevocationCheck,
    applicable, conclude, invalid_reference,
};
use countersign_workload::{Coverage, ImageRef, ImageRefError, Spellings};

pub use assessment::{
    Assessment, AttestationMatch, AuthorityMatch, AuthorityReport, PolicyMatches, PolicyReport,
};
pub use facts::{Fact, Facts, Need, Ruling};
pub use question::{Question, Selection};
use walk::Walk;

use crate::documents::ImagePolicy;
use crate::evidence::Rejection;

/// Decides with the facts that have arrived.
pub fn decide(question: &Question<'_>, facts: &Facts) -> Assessment {
    assess(question, facts).0
}

/// The assessment if nothing is needed, and else the needs that can be met now. Meet them and ask again.
pub fn advance(question: &Question<'_>, facts: &Facts) -> Result<Assessment, Vec<Need>> {
    let (assessment, needs) = assess(question, facts);
    if needs.is_empty() { Ok(assessment) } else { Err(needs) }
}

fn assess<'a>(question: &'a Question<'a>, facts: &'a Facts) -> (Assessment, Vec<Need>) {
    let written: ImageRef = match question.image.parse() {
        Ok(written) => written,
        Err(error) => return (assess_invalid_reference(question, &error), Vec::new()),
    };
    let mut applicable = applicable_to(question, &written);
    let may_keep_tag = applicable.may_keep_tag(question.settings.no_match);
    let mut walk = Walk::new(question, facts, written, may_keep_tag);
    let request = question.request();
    let image = walk.image.clone();
    if walk.is_resolved {
        applicable = applicable_to(question, &image);
    }

    let mut digest = RevocationCheck::Clear;
    if question.policies.has_revoked_digests() && applicable.must_check_digest(&request, &image) {
        digest = revocations::check_digest(&mut walk);
    }
    let mut reports = Vec::new();
    let mut policies = Vec::new();
    for applies in &applicable.policies {
        let (report, judged) = judge(&mut walk, applies);
        reports.push(report);
        policies.push(judged);
    }
    let no_match = question.no_match();
    let is_covered = is_covered(&mut walk, applicable.coverage, no_match);

    let results = Results { image: &image, policies, digest, is_covered };
    // `onOutage` is for when the service is away, which it is not.
    let conclusion = conclude(&request, &results, no_match, OnOutage::Deny);
    for (report, (result, exception)) in reports.iter_mut().zip(conclusion.policies) {
        if let Some(cause) = result.cause() {
            report.result = Err(Rejection::new(cause.reason, &cause.detail));
        }
        report.exception = exception.cloned();
    }
    let pinned = walk.is_resolved.then(|| image.clone());
    (Assessment { pinned, may_keep_tag, policies: reports, findings: conclusion.findings }, walk.needs)
}

fn applicable_to<'a>(question: &Question<'a>, image: &ImageRef) -> Applicable<&'a ImagePolicy> {
    let candidates = question.policies.policies_for(&Spellings::from(image));
    let scopes = candidates.filter_map(|policy| Some((policy, question.scope_of(policy)?)));
    let mut applicable = applicable(scopes, &question.request(), image);
    applicable.policies.retain(|applies| question.asks(applies.policy));
    applicable
}

fn judge<'a>(walk: &mut Walk<'a>, applies: &Applies<&'a ImagePolicy>) -> (PolicyReport, JudgedPolicy<'a>) {
    let Applies { policy, mode, awaits_digest } = *applies;
    let unresolved = if awaits_digest { walk.digest().err() } else { None };
    let (result, authorities) = match &unresolved {
        Some(fault) => (Err(fault.clone()), Vec::new()),
        None => policy::assess(walk, policy),
    };
    let signers = match &unresolved {
        Some(fault) if walk.question.policies.has_revoked_signers() => RevocationCheck::Unknown(fault.into()),
        _ => revocations::check_signers(walk, &authorities),
    };
    if result.is_err() {
        resolve_for_exceptions(walk, policy);
    }
    let judged = JudgedPolicy {
        policy: &policy.name,
        help: policy.help.as_deref(),
        outlook: result.as_ref().err().and_then(|_| walk.question.outlook(policy)),
        mode,
        result: result.as_ref().map_or_else(
            |why| PolicyResult::not_passed(Cause { tool: policy.signing_tool(), ..why.into() }),
            |_| PolicyResult::Passed,
        ),
        signers,
        exceptions: walk.question.policies.exceptions(&policy.name),
    };
    let fingerprint = policy.fingerprint(|source| walk.known_material(source));
    let report =
        PolicyReport { name: policy.name.clone(), mode, result, authorities, exception: None, fingerprint };
    (report, judged)
}

/// An exception may name a digest, where a static authority would not have the tag resolved.
fn resolve_for_exceptions(walk: &mut Walk<'_>, policy: &ImagePolicy) {
    if walk.image.digest().is_some() {
        return;
    }
    let question = walk.question;
    let spellings = Spellings::from(&walk.image);
    let live = question.place.exceptions(question.policies.exceptions(&policy.name), question.now);
    if live.flat_map(|exception| &exception.scope.images).any(|glob| glob.awaits_digest(&spellings)) {
        walk.digest().ok();
    }
}

/// A tag is resolved for this only where `noMatch` makes the answer matter.
fn is_covered(walk: &mut Walk<'_>, coverage: Coverage, no_match: NoMatch) -> Result<bool, Cause> {
    let matters = no_match != NoMatch::Allow && walk.question.subject.has_new_image();
    match coverage {
        Coverage::Covered => Ok(true),
        Coverage::AwaitsDigest if matters => {
            walk.digest().map(|_| false).map_err(|fault| Cause::from(&fault))
        }
        Coverage::AwaitsDigest | Coverage::Uncovered => Ok(false),
    }
}

fn assess_invalid_reference(question: &Question<'_>, error: &ImageRefError) -> Assessment {
    let asked = question.policies.policies().filter(|policy| question.asks(policy));
    let scopes = asked.filter_map(|policy| question.scope_of(policy));
    let finding = invalid_reference(scopes, &question.request(), question.no_match(), error);
    Assessment { findings: Vec::from_iter(finding), ..Assessment::default() }
}
