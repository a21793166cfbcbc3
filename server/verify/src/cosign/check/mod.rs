//! Turns fetched signatures into evidence. No I/O.

mod annotations;
mod bundle;
mod certificate;
mod chain;
mod key;
mod legacy;
mod legacy_log;
mod rsa_timestamp;
mod sct;
mod signed;
mod statement;
mod trusted;

use std::sync::Arc;

use countersign_decision::Reason;
use countersign_policy::{
    Attestation, Check, Criteria, Details, Evidence, Rejection, Signature, SignatureFormat,
};
use countersign_workload::Digest;

pub use bundle::{Artifact, verify_bundle};
use legacy::Unlogged;
use signed::Verified;
use statement::Statement;
pub use trusted::{SigstoreTrust, check_root};

use crate::cosign::fetch::SIGNATURE_PREDICATE;
use crate::found::merge;
use crate::found::{Found, Layer};
use crate::limits;

pub(crate) struct Checked {
    pub evidence: Evidence,
    /// Some of the signatures that would do, if a log turned out to have them.
    pub unlogged: Vec<Unlogged>,
}

pub(crate) fn check(
    found: &[(SignatureFormat, Arc<Found>)],
    digest: &Digest,
    check: &Check,
    trusted: &SigstoreTrust,
) -> Checked {
    let mut evidence = Evidence::default();
    let mut unlogged = Vec::new();
    for (format, found) in found {
        evidence.rejections.extend(found.unread.iter().cloned());
        for layer in &found.layers {
            let Err(why) = check_layer(&mut evidence, *format, layer, digest, &check.criteria, trusted)
            else {
                continue;
            };
            if why.reason == Reason::BadLogEntry
                && *format == SignatureFormat::Legacy
                && unlogged.len() < limits::PROOFS
            {
                unlogged.extend(Unlogged::of(layer, &why, &check.criteria, trusted));
            }
            evidence.rejections.push(why);
        }
    }
    merge(&mut evidence, Evidence::default(), check);
    Checked { evidence, unlogged }
}

fn check_layer(
    evidence: &mut Evidence,
    format: SignatureFormat,
    layer: &Layer,
    digest: &Digest,
    criteria: &Criteria,
    trusted: &SigstoreTrust,
) -> Result<(), Rejection> {
    let wants_signature = criteria.attestations.is_empty();
    if wants_signature && format == SignatureFormat::Legacy {
        let verified = legacy::verify_signature(layer, digest, &criteria.signer, trusted)?;
        let signature = keep_details(evidence, verified);
        evidence.signatures.push(signature);
        return Ok(());
    }
    let bundle = (format == SignatureFormat::Bundle).then(|| bundle::parse(&layer.content)).transpose()?;
    let envelope = bundle.as_ref().map_or_else(|| legacy::envelope(layer), bundle::envelope)?;
    let statement = Statement::read(&envelope)?;
    let kind = &statement.predicate_type;
    let of_its_type =
        |why| Rejection { predicate_type: (kind != SIGNATURE_PREDICATE).then(|| kind.clone()), ..why };
    let mut wanted = criteria.attestations.iter().filter(|wanted| wanted.predicate_type == *kind).peekable();
    if wants_signature && kind != SIGNATURE_PREDICATE {
        let detail = format!("It has an attestation of type {kind}, which is not a signature");
        return Err(of_its_type(Rejection::new(Reason::AttestationOnly, detail)));
    }
    if !wants_signature && wanted.peek().is_none() {
        return Err(of_its_type(Rejection::new(
            Reason::NoAttestation,
            format!("Its type, {kind}, is not one that is asked for"),
        )));
    }
    statement.must_be_about(digest).map_err(of_its_type)?;
    let verified = match bundle {
        Some(bundle) => bundle::verify(bundle, Artifact::Digest(digest), &criteria.signer, trusted),
        None => legacy::verify_attestation(layer, &envelope, &criteria.signer, trusted),
    };
    let mut verified = verified.map_err(of_its_type)?;
    verified.details.annotations = statement.annotations_of(digest);
    let signature = keep_details(evidence, verified);
    if wants_signature {
        evidence.signatures.push(signature);
        return Ok(());
    }
    let text = || Arc::new(String::from_utf8_lossy(envelope.payload.as_bytes()).into_owned().into());
    evidence.attestations.push(Attestation {
        signature,
        statement: wanted.any(|wanted| wanted.keep_statement).then(text),
        predicate_type: kind.clone(),
        digest: Digest::sha256(&layer.content).to_string(),
    });
    Ok(())
}

fn keep_details(evidence: &mut Evidence, Verified { signature, details }: Verified) -> Signature {
    if details != Details::default() {
        evidence.details.insert(signature.id.clone(), details);
    }
    signature
}

fn malformed(detail: impl std::fmt::Display) -> Rejection {
    Rejection::new(Reason::MalformedSignature, detail)
}

fn wrong_digest(signed: &str) -> Rejection {
    Rejection::new(Reason::WrongDigest, format!("The signature was made for {signed}"))
}

fn bad_log_entry(detail: impl std::fmt::Display) -> Rejection {
    Rejection::new(Reason::BadLogEntry, detail)
}

fn untrusted(detail: impl std::fmt::Display) -> Rejection {
    Rejection::new(Reason::UntrustedCertificate, detail)
}
