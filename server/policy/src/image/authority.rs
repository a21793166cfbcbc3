//! Holds an image against one authority.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::assessment::{AttestationMatch, AuthorityMatch, AuthorityReport, last_end};
use super::walk::Walk;
use crate::check::{Check, SignatureFormat};
use crate::documents::{Authority, RequiredAttestation, Signed, Trust};
use crate::evidence::{Evidence, Rejection, Signature};
use countersign_decision::Reason;

pub(super) fn assess(walk: &mut Walk<'_>, Authority { name, trust }: &Authority) -> AuthorityReport {
    let (result, evidence) = match trust {
        Trust::Pass => (Ok(AuthorityMatch { is_static: true, ..AuthorityMatch::default() }), None),
        Trust::Fail { message } => (
            Err(Rejection::new(Reason::StaticFail, message.as_deref().unwrap_or("The policy refuses it"))),
            None,
        ),
        Trust::Signed(signed) => match gather(walk, signed) {
            Ok(Gathered { evidence, outage: Some(outage) }) => (Err(outage), Some(evidence)),
            Ok(Gathered { evidence, outage: None }) => (weigh(walk, signed, &evidence), Some(evidence)),
            Err(why) => (Err(why), None),
        },
    };
    AuthorityReport { name: name.clone(), result, evidence }
}

struct Gathered {
    evidence: Arc<Evidence>,
    /// What cut short the search for a signature beside the revoked one in `evidence`.
    outage: Option<Rejection>,
}

fn gather(walk: &mut Walk<'_>, signed: &Signed) -> Result<Gathered, Rejection> {
    // Both are asked for before either can fail, so that they are fetched together.
    let digest = walk.digest();
    let anchors = signed.anchors.try_map(|supply| walk.material(supply));
    let digest = digest?;
    let check = Check::with_fingerprint(signed.fingerprint, Arc::clone(&signed.criteria), anchors?);
    let policies = walk.question.policies;
    if !signed.criteria.has_several_places(walk.image.repository(), policies.registries()) {
        return Ok(Gathered { evidence: walk.evidence(digest, check)?, outage: None });
    }
    let mut gathered = Gathered { evidence: walk.evidence(digest.clone(), check.clone())?, outage: None };
    let revocations: Vec<_> = policies.revocations().collect();
    if let Some(further) = check.past_revoked(&gathered.evidence, &revocations) {
        // The first evidence stays unless a good signature turns up, so that no exception admits the image.
        match walk.evidence(digest, further) {
            Ok(more) if more.is_complete => gathered.evidence = more,
            Err(fault) if fault.reason.is_transient() => gathered.outage = Some(fault),
            Ok(_) | Err(_) => {}
        }
    }
    Ok(gathered)
}

fn weigh(walk: &mut Walk<'_>, signed: &Signed, evidence: &Evidence) -> Result<AuthorityMatch, Rejection> {
    if signed.attestations.is_empty() {
        weigh_signatures(walk, evidence)
    } else {
        weigh_attestations(walk, signed, evidence)
    }
}

fn weigh_signatures(walk: &Walk<'_>, evidence: &Evidence) -> Result<AuthorityMatch, Rejection> {
    let mut signatures = Vec::new();
    let mut lapses = Vec::new();
    for signature in &evidence.signatures {
        match standing(walk, signature) {
            Ok(()) => signatures.push(signature),
            Err(lapse) => lapses.push(lapse),
        }
    }
    if !signatures.is_empty() {
        // cosign's certificates may last minutes, and their end is no date to plan for.
        let end_of = |signature: &&Signature| {
            signature.expires.filter(|_| signature.format == Some(SignatureFormat::Notation))
        };
        let expires = last_end(signatures.iter().map(end_of));
        let signatures = signatures.into_iter().map(Signature::stated).collect();
        return Ok(AuthorityMatch { signatures, expires, ..AuthorityMatch::default() });
    }
    let why = lapses.iter().max().or(evidence.rejections.iter().max()).cloned();
    Err(why.unwrap_or_else(|| Rejection::new(Reason::NoSignature, "The registry has none for this digest")))
}

fn weigh_attestations(
    walk: &mut Walk<'_>,
    signed: &Signed,
    evidence: &Evidence,
) -> Result<AuthorityMatch, Rejection> {
    let mut attestations = BTreeMap::new();
    let mut failures = Vec::new();
    for required in &signed.attestations {
        match find_attestations(walk, required, evidence) {
            Ok(found) => {
                attestations.insert(required.name.clone(), found);
            }
            Err(why) => failures.push(why),
        }
    }
    // One that is surely missing settles it, whatever faults the others met.
    let Some(why) = failures.into_iter().min_by_key(|why| why.reason.is_fault()) else {
        return Ok(AuthorityMatch { attestations, ..AuthorityMatch::default() });
    };
    if why.reason == Reason::Timeout {
        return Err(why);
    }
    // No other failure may hide a revoked signer from an exception.
    let lapses = evidence.attestations.iter().map(|attestation| standing(walk, &attestation.signature));
    let revoked = lapses.filter_map(Result::err).find(|lapse| lapse.reason == Reason::Revoked);
    Err(revoked.unwrap_or(why))
}

/// Those of the required type that pass its rule. There must be one.
fn find_attestations(
    walk: &mut Walk<'_>,
    required: &RequiredAttestation,
    evidence: &Evidence,
) -> Result<Vec<AttestationMatch>, Rejection> {
    let (mut found, mut failures) = (Vec::new(), Vec::new());
    for attestation in evidence
        .attestations
        .iter()
        .filter(|attestation| attestation.predicate_type == required.predicate_type)
    {
        let result = standing(walk, &attestation.signature).and_then(|()| {
            match (&required.rule, &attestation.statement) {
                (None, _) => Ok(()),
                (Some(rule), Some(statement)) => {
                    walk.apply(rule, Arc::clone(statement), &format!("The attestation {:?}", required.name))
                }
                (Some(_), None) => {
                    Err(Rejection::new(Reason::RuleError, "The attestation's statement was not kept"))
                }
            }
        });
        match result {
            Ok(()) => found.push(AttestationMatch {
                signature: attestation.signature.stated(),
                predicate_type: required.written_type.clone(),
                digest: attestation.digest.clone(),
            }),
            Err(why) => failures.push(why),
        }
    }
    // A rule that is still running could add one, which would change the annotation.
    let is_settled = failures.iter().all(|why| why.reason != Reason::Timeout);
    if !found.is_empty() && is_settled {
        return Ok(found);
    }
    Err(failures.into_iter().max().unwrap_or_else(|| missing(required, evidence)))
}

fn missing(required: &RequiredAttestation, evidence: &Evidence) -> Rejection {
    let is_relevant =
        |why: &&Rejection| why.predicate_type.as_ref().is_none_or(|kind| *kind == required.predicate_type);
    if let Some(why) = evidence.rejections.iter().filter(is_relevant).max() {
        return why.clone();
    }
    let valid = evidence.attestations.iter().map(|attestation| attestation.predicate_type.as_str());
    let mut others: Vec<&str> =
        valid.chain(evidence.rejections.iter().filter_map(|why| why.predicate_type.as_deref())).collect();
    others.sort_unstable();
    others.dedup();
    let instead = if others.is_empty() { String::new() } else { format!(", only {}", others.join(", ")) };
    Rejection::new(Reason::NoAttestation, format!("It has none of type {}{instead}", required.predicate_type))
}

/// Whether a signature that was valid when it was verified still is.
fn standing(walk: &Walk<'_>, signature: &Signature) -> Result<(), Rejection> {
    if let Some(revocation) =
        walk.question.policies.revocations().find(|revocation| revocation.covers(signature))
    {
        return Err(Rejection::new(Reason::Revoked, format!("Its signer is revoked by {}", revocation.name)));
    }
    if signature.holds_at(walk.question.now) { Ok(()) } else { Err(expired(signature)) }
}

fn expired(signature: &Signature) -> Rejection {
    if signature.format == Some(SignatureFormat::Notation) {
        return Rejection::new(Reason::ExpiredSignature, "The signature or its certificate has expired");
    }
    Rejection::new(
        Reason::UntrustedCertificate,
        "The certificate has expired, and no log entry or timestamp shows when it was used",
    )
}
