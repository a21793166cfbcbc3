//! Judges one image. [`plan`] and [`decide`] take the same walk over the policies, so they cannot
//! disagree about what is needed. A fact that is missing is a fault, never a pass.

mod authority;
mod facts;
mod policy;
mod question;
mod verdict;
mod walk;

use std::sync::Arc;

use countersign_workload::{ImageRefError, Spellings};

pub use facts::{Fact, Facts, Need, Ruling};
pub use question::{Place, Question, Selection, Subject};
pub use verdict::{
    AttestationMatch, AuthorityMatch, AuthorityReport, Finding, Outcome, PolicyReport, PolicyResult, Verdict,
};
use walk::Walk;

use crate::documents::{Exception, Mode, NoMatch, Revoked};
use crate::evidence::Rejection;
use crate::reason::Reason;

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

fn conclude(walk: Walk<'_>, (policies, is_covered): (Vec<PolicyReport>, bool)) -> Verdict {
    let question = walk.question;
    let shown = walk.image.to_string();
    let finding = |report: &PolicyReport| {
        let finding = Finding::new(&shown, Some(&report.name), report.mode, report.result.as_ref().err()?);
        Some(Finding { exception: report.exception.clone(), ..finding })
    };
    let mut findings: Vec<Finding> = policies.iter().filter_map(finding).collect();
    findings.extend(revoked_digest(&walk).map(|why| Finding::new(&shown, None, Mode::Enforce, &why)));
    if !is_covered && !matches!(question.selection, Selection::Named(_)) {
        findings.extend(uncovered(question, &shown));
    }
    Verdict { pinned: walk.is_resolved.then_some(walk.image), policies, findings }
}

/// Also says whether any policy covers the image. One that is off does, or turning it off could deny.
fn assess(walk: &mut Walk<'_>) -> (Vec<PolicyReport>, bool) {
    let mut is_covered = false;
    let (question, spellings) = (walk.question, Spellings::from(&walk.image));
    let is_pinned = walk.image.digest().is_some();
    let reports = question.policies.policies_for(&spellings).filter_map(|policy| {
        let matches = policy.globs.iter().any(|glob| glob.matches(&spellings));
        let may_match =
            !matches && !is_pinned && policy.globs.iter().any(|glob| glob.awaits_digest(&spellings));
        if !(matches || may_match)
            || !question.subject.concerns(policy)
            || !question.policies.rollout(&policy.name).reaches(question.place.cluster_labels)
        {
            return None;
        }
        is_covered = true;
        let mode = question.mode_of(policy)?;
        let (result, authorities) = match may_match.then(|| walk.digest()) {
            Some(Err(why)) => (Err(why), Vec::new()),
            _ => policy::assess(walk, policy),
        };
        // Under enforce a tag must not hide a revoked digest, even from a static authority.
        let unresolved = (mode == Mode::Enforce && question.policies.has_revoked_digests())
            .then(|| walk.digest().err())
            .flatten();
        let result = result.and_then(|result| unresolved.clone().map_or(Ok(result), Err));
        let is_revoked = authorities.iter().any(|authority: &AuthorityReport| {
            authority.result.as_ref().is_err_and(|why| why.reason == Reason::Revoked)
        });
        let fingerprint = policy.fingerprint(|source| walk.known_material(source));
        // An outage must not hide a revocation. A registry that never lets us in is what exceptions are for.
        let is_unseen = |why: &Rejection| {
            matches!(
                why.reason,
                Reason::NotPinned
                    | Reason::RegistryUnreachable
                    | Reason::RegistryError
                    | Reason::Timeout
                    | Reason::TrustUnavailable
            )
        };
        let may_be_revoked = mode == Mode::Enforce
            && question.policies.revocations().next().is_some()
            && result.as_ref().err().into_iter().chain(&unresolved).any(is_unseen);
        let exception = (result.is_err() && !is_revoked)
            .then(|| find_exception(walk, &policy.name, &spellings))
            .flatten();
        // Where only the outage withholds an exception, it is the reason, and a shim may recall the digest.
        let result = unresolved.filter(|why| exception.is_some() && is_unseen(why)).map_or(result, Err);
        let exception = exception.filter(|_| !may_be_revoked);
        Some(PolicyReport { name: policy.name.clone(), mode, result, authorities, exception, fingerprint })
    });
    (reports.collect(), is_covered)
}

/// It is denied whatever the policies say, wherever its digest is known.
fn revoked_digest(walk: &Walk<'_>) -> Option<Rejection> {
    let (digest, mut revocations) = (
        walk.image.digest().filter(|_| walk.question.subject.admitted_as.is_none())?,
        walk.question.policies.revocations(),
    );
    let revocation = revocations
        .find(|revocation| matches!(&revocation.revoked, Revoked::Digest(revoked) if revoked == digest))?;
    Some(Rejection::new(Reason::Revoked, format!("Its digest is revoked by {}", revocation.name)))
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
