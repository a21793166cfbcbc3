//! A verdict with all that led to it.

use countersign_decision::Outcome;
use countersign_policy::{Assessment, AuthorityReport, Evidence, PolicyReport, Rejection, Signature};
use countersign_proto::v1::{AuthorityExplanation, Explanation, PolicyExplanation, SignatureExplanation};

/// Explains one image by its verdicts in each object of a workload. A policy that fails in any has failed.
pub fn explanation<'a>(verdicts: impl IntoIterator<Item = &'a Assessment>) -> Explanation {
    let mut explanation = Explanation::default();
    let mut worst = Outcome::Allow;
    for verdict in verdicts {
        worst = Outcome::worst([worst, verdict.outcome()]);
        let brief = super::verdict(verdict);
        if explanation.digest.is_empty() {
            explanation.digest = brief.digest;
        }
        for finding in brief.findings {
            if !explanation.findings.contains(&finding) {
                explanation.findings.push(finding);
            }
        }
        for report in &verdict.policies {
            match explanation.policies.iter_mut().find(|known| known.name == report.name) {
                None => explanation.policies.push(policy(report)),
                Some(known) if known.passed && report.result.is_err() => *known = policy(report),
                Some(_) => {}
            }
        }
    }
    Explanation { outcome: countersign_client::to_outcome(worst).into(), ..explanation }
}

fn policy(report: &PolicyReport) -> PolicyExplanation {
    let (passed, reason, detail) = result(report.result.as_ref().err());
    let authorities = report.authorities.iter().map(authority).collect();
    PolicyExplanation {
        name: report.name.clone(),
        mode: report.mode.as_str().to_owned(),
        passed,
        reason,
        detail,
        authorities,
    }
}

fn authority(report: &AuthorityReport) -> AuthorityExplanation {
    let (passed, reason, detail) = result(report.result.as_ref().err());
    let signatures = report.evidence.as_deref().map(signatures).unwrap_or_default();
    AuthorityExplanation { name: report.name.clone(), passed, reason, detail, signatures }
}

fn signatures(evidence: &Evidence) -> Vec<SignatureExplanation> {
    let explain = |signature: Option<&Signature>, predicate_type: Option<&String>, why| {
        let (signature, (passed, reason, detail)) = (signature.cloned().unwrap_or_default(), result(why));
        let claim = |name| signature.claims.get(name).cloned().unwrap_or_default();
        let details = evidence.details.get(&signature.id).filter(|_| passed).cloned().unwrap_or_default();
        SignatureExplanation {
            claims: details.claims,
            annotations: details.annotations,
            format: signature.format.map(|format| format.as_str().to_owned()).unwrap_or_default(),
            predicate_type: predicate_type.cloned().unwrap_or_default(),
            subject: claim("subject"),
            issuer: claim("issuer"),
            id: signature.id,
            passed,
            reason,
            detail,
        }
    };
    let valid = evidence.signatures.iter().map(|signature| explain(Some(signature), None, None));
    let attested = evidence
        .attestations
        .iter()
        .map(|found| explain(Some(&found.signature), Some(&found.predicate_type), None));
    let rejected = evidence
        .rejections
        .iter()
        .map(|why| explain(why.signature.as_deref(), why.predicate_type.as_ref(), Some(why)));
    valid.chain(attested).chain(rejected).collect()
}

fn result(why: Option<&Rejection>) -> (bool, String, String) {
    why.map_or((true, String::new(), String::new()), |why| {
        (false, why.reason.code().to_owned(), why.detail.clone())
    })
}
