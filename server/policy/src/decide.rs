//! Judges an image by the facts at hand. A fact that is missing is a fault, never a pass.

use std::collections::BTreeMap;

use countersign_workload::{ImageRef, ImageRefError};

use crate::check::Check;
use crate::documents::{Authority, ImagePolicy, Mode, NoMatch, Trust};
use crate::evidence::{Evidence, Fault, Rejection};
use crate::plan::{Facts, Question, needs_evidence};
use crate::reason::Reason;
use crate::verdict::{AuthorityMatch, Finding, PolicyResult, Verdict};

/// Every policy that matches the image must pass; within a policy, any authority will do.
pub fn decide(question: &Question<'_>, facts: &Facts) -> Verdict {
    let written: ImageRef = match question.image.parse() {
        Ok(image) => image,
        Err(error) => return Verdict { findings: vec![unreadable(question, &error)], ..Verdict::default() },
    };
    let image = facts.settle(written.clone());
    let shown = image.to_string();
    let mut verdict = Verdict { pinned: (image != written).then(|| image.clone()), ..Verdict::default() };
    let policies = question.policies.matching(&image);
    if policies.is_empty() {
        verdict.findings.extend(uncovered(question.settings.no_match, &shown));
    }
    for policy in policies {
        match judge_policy(policy, question, &image, facts) {
            Ok(result) => verdict.passed.push(result),
            Err(why) => verdict.findings.push(Finding::new(&shown, Some(&policy.name), policy.mode, &why)),
        }
    }
    verdict
}

/// No glob can be held against such a name, so it is treated as strictly as any image could be.
fn unreadable(question: &Question<'_>, error: &ImageRefError) -> Finding {
    let enforced = question.settings.no_match == NoMatch::Deny
        || question.policies.policies().any(|policy| policy.mode == Mode::Enforce);
    let why = Rejection::new(Reason::InvalidReference, format!("It cannot be checked: {error}"));
    Finding::new(question.image, None, if enforced { Mode::Enforce } else { Mode::Warn }, &why)
}

fn uncovered(no_match: NoMatch, image: &str) -> Option<Finding> {
    let (mode, setting) = match no_match {
        NoMatch::Allow => return None,
        NoMatch::Warn => (Mode::Warn, "warn"),
        NoMatch::Deny => (Mode::Enforce, "deny"),
    };
    let why =
        Rejection::new(Reason::NoMatchingPolicy, format!("This cluster's settings say noMatch: {setting}"));
    Some(Finding::new(image, None, mode, &why))
}

fn judge_policy(
    policy: &ImagePolicy,
    question: &Question<'_>,
    image: &ImageRef,
    facts: &Facts,
) -> Result<PolicyResult, Rejection> {
    let mut authority_matches = BTreeMap::new();
    let mut failures = Vec::new();
    let with_evidence = needs_evidence(policy);
    for Authority { name, trust } in &policy.authorities {
        let result = match trust {
            Trust::Pass => Ok(AuthorityMatch { is_static: true, ..AuthorityMatch::default() }),
            Trust::Fail { message } => {
                Err(Rejection::new(Reason::StaticFail, message.as_deref().unwrap_or("The policy refuses it")))
            }
            Trust::Signed(check) if with_evidence => {
                evidence_for(check, question, image, facts).and_then(weigh)
            }
            Trust::Signed(_) => continue,
        };
        match result {
            Ok(matched) => drop(authority_matches.insert(name.clone(), matched)),
            Err(why) => failures.push(why),
        }
    }
    if authority_matches.is_empty() {
        return Err(failures.into_iter().max().unwrap_or_else(unsigned));
    }
    Ok(PolicyResult { policy: policy.name.clone(), mode: policy.mode, authority_matches })
}

fn evidence_for<'a>(
    check: &Check,
    question: &Question<'_>,
    image: &ImageRef,
    facts: &'a Facts,
) -> Result<&'a Evidence, Rejection> {
    let failed = |fault: &Fault| Rejection::new(fault.reason, &fault.detail);
    let late = || Rejection::new(Reason::Timeout, "The registry did not answer in time");
    if image.digest().is_none() {
        return Err(match &facts.digest {
            Some(Err(fault)) => failed(fault),
            _ if question.may_resolve_tag => late(),
            _ => Rejection::new(
                Reason::NotPinned,
                "A tag can move after it is checked, and this one was not pinned",
            ),
        });
    }
    facts.evidence.get(&check.fingerprint()).ok_or_else(late)?.as_deref().map_err(failed)
}

fn weigh(evidence: &Evidence) -> Result<AuthorityMatch, Rejection> {
    if evidence.passes() {
        return Ok(AuthorityMatch { signatures: evidence.signatures.clone(), ..AuthorityMatch::default() });
    }
    Err(evidence.rejections.iter().max().cloned().unwrap_or_else(unsigned))
}

fn unsigned() -> Rejection {
    Rejection::new(Reason::NoSignature, "The registry has none for this digest")
}
