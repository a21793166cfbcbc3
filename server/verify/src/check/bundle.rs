//! A Sigstore bundle: an in-toto statement about the image, in a DSSE envelope.

use std::collections::BTreeMap;

use countersign_policy::{Check, Reason, Rejection, Signature};
use countersign_workload::Digest;
use serde::Deserialize;
use sigstore_verify::types::{Bundle, SignatureContent};

use super::{identify, key, malformed, wrong_digest};
use crate::fetch::Layer;

const IN_TOTO: &str = "application/vnd.in-toto+json";
const SIGNATURE_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Statement {
    subject: Vec<Subject>,
    predicate_type: String,
}

#[derive(Deserialize)]
struct Subject {
    digest: BTreeMap<String, String>,
}

pub(super) fn verify(layer: &Layer, digest: &Digest, check: &Check) -> Result<Signature, Rejection> {
    let bundle: Bundle = serde_json::from_slice(&layer.content)
        .map_err(|error| malformed(format!("A bundle cannot be read: {error}")))?;
    let envelope = match &bundle.content {
        SignatureContent::DsseEnvelope(envelope) if envelope.payload_type == IN_TOTO => envelope,
        _ => return Err(malformed("A bundle holds no in-toto statement")),
    };
    let statement: Statement = serde_json::from_slice(envelope.payload.as_bytes())
        .map_err(|error| malformed(format!("A bundle's statement cannot be read: {error}")))?;
    if statement.predicate_type != SIGNATURE_PREDICATE {
        let detail =
            format!("It has an attestation of type {}, which is not a signature", statement.predicate_type);
        return Err(Rejection::new(Reason::AttestationOnly, detail));
    }
    let signature = envelope.signature.sig.as_bytes();
    key::verify(check, &envelope.pae(), signature)?;
    let mut subjects = statement.subject.iter().filter_map(|subject| subject.digest.get(digest.algorithm()));
    if !subjects.clone().any(|hex| hex == digest.hex()) {
        let signed = subjects.next().map(|hex| format!("{}:{hex}", digest.algorithm()));
        return Err(wrong_digest(signed.as_deref().unwrap_or("no image")));
    }
    Ok(identify(signature))
}
