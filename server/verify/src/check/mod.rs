//! Turns fetched signatures into evidence. No I/O.

mod bundle;
mod key;
mod legacy;

use countersign_policy::{Check, Evidence, Fault, Reason, Rejection, Signature, SignatureFormat};
use countersign_workload::Digest;

use crate::fetch::{Attached, Layer};

type Verify = fn(&Layer, &Digest, &Check) -> Result<Signature, Rejection>;

/// Fails if no signature is valid and a fault may have hidden one that is.
pub fn check(attached: &Attached, check: &Check) -> Result<Evidence, Fault> {
    let formats = [
        (SignatureFormat::Legacy, &attached.legacy, legacy::verify as Verify),
        (SignatureFormat::Bundle, &attached.bundles, bundle::verify),
    ];
    let mut evidence = Evidence::default();
    let mut fault = None;
    for (format, found, verify) in formats {
        if check.format.is_some_and(|wanted| wanted != format) {
            if !found.layers.is_empty() {
                let detail = "There is one in the other format, which the policy's signatureFormat rules out";
                evidence.rejections.push(Rejection::new(Reason::NoSignature, detail));
            }
            continue;
        }
        for layer in &found.layers {
            match verify(layer, &attached.digest, check) {
                Ok(signature) => evidence.signatures.push(signature),
                Err(rejection) => evidence.rejections.push(rejection),
            }
        }
        evidence.rejections.extend(found.malformed.iter().map(malformed));
        fault = fault.or(found.fault.as_ref());
    }
    if let Some(fault) = fault.filter(|_| !evidence.passes()) {
        return Err(fault.clone());
    }
    evidence.signatures.sort();
    evidence.signatures.dedup();
    evidence.rejections.sort();
    evidence.rejections.dedup();
    Ok(evidence)
}

fn malformed(detail: impl std::fmt::Display) -> Rejection {
    Rejection::new(Reason::MalformedSignature, detail)
}

fn wrong_digest(signed: &str) -> Rejection {
    Rejection::new(Reason::WrongDigest, format!("The signature is valid but was made for {signed}"))
}

/// The `id` that policy-controller gives a signature.
fn identify(signature: &[u8]) -> Signature {
    Signature { id: Digest::sha256(signature).hex().to_owned() }
}
