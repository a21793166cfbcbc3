//! A Sigstore bundle. `sigstore-verify` checks its log entries and that they are about this signature.

use countersign_decision::Reason;
use countersign_policy::{PublicKey, Rejection, Signature, SignatureFormat, Signer};
use countersign_workload::Digest;
use jiff::Timestamp;
use sigstore_verify::types::bundle::{Rfc3161Timestamp, VerificationMaterialContent};
use sigstore_verify::types::{
    self, ArtifactDigest, Bundle, DerPublicKey, DsseEnvelope, HashAlgorithm, SignatureContent,
};
use sigstore_verify::{Error, PublicKeyVerificationPolicy, VerificationPolicy};

use super::certificate::Certificate;
use super::signed::{Signed, Stamps, Verified, wrong_key};
use super::trusted::SigstoreTrust;
use super::{bad_log_entry, malformed};
use crate::limits;

/// What a bundle must be about.
#[derive(Clone, Copy)]
pub enum Artifact<'a> {
    Digest(&'a Digest),
    Content(&'a [u8]),
}

/// Verifies a bundle that is not attached to an image. It must be in a log.
pub fn verify_bundle(
    json: &[u8],
    artifact: Artifact<'_>,
    signer: &Signer,
    trusted: &SigstoreTrust,
) -> Result<Signature, Rejection> {
    if !trusted.requires_log {
        return Err(bad_log_entry("No log is trusted"));
    }
    Ok(verify(parse(json)?, artifact, signer, trusted)?.signature)
}

pub(super) fn parse(json: &[u8]) -> Result<Bundle, Rejection> {
    serde_json::from_slice(json).map_err(|error| malformed(format!("A bundle cannot be read: {error}")))
}

pub(super) fn envelope(bundle: &Bundle) -> Result<DsseEnvelope, Rejection> {
    match &bundle.content {
        SignatureContent::DsseEnvelope(envelope) => Ok(envelope.clone()),
        _ => Err(malformed("A bundle holds no in-toto statement")),
    }
}

/// Where no log is required, the caller must have checked that it is a statement about `artifact`.
pub(super) fn verify(
    mut bundle: Bundle,
    artifact: Artifact<'_>,
    signer: &Signer,
    trusted: &SigstoreTrust,
) -> Result<Verified, Rejection> {
    let (signature, message) = match &bundle.content {
        SignatureContent::DsseEnvelope(envelope) => (envelope.signature.sig.clone(), Some(envelope.pae())),
        SignatureContent::MessageSignature(content) if trusted.requires_log => {
            (content.signature.clone(), None)
        }
        _ => return Err(malformed("A bundle holds no in-toto statement")),
    };
    let intermediates = match &bundle.verification_material.content {
        VerificationMaterialContent::X509CertificateChain { certificates } => {
            certificates.iter().skip(1).map(|entry| entry.raw_bytes.as_bytes().to_vec()).collect()
        }
        _ => Vec::new(),
    };
    let certificate =
        bundle.signing_certificate().map(|der| Certificate::parse(der.as_bytes())).transpose()?;
    let signed = Signed {
        format: SignatureFormat::Bundle,
        signature: signature.as_bytes(),
        certificate,
        intermediates,
    };
    let mut steps = || {
        let key = match (&message, signer) {
            (Some(message), _) => signed.signer_key(message, signer, trusted)?,
            // A signature over the artifact itself is checked along with its log entry.
            (None, Signer::Key { .. }) => trusted.keys.first().ok_or_else(wrong_key)?,
            (None, Signer::Notation(_)) => return Err(wrong_key()),
            (None, Signer::Keyless { .. }) => &signed.certificate()?.key,
        };
        let tokens =
            std::mem::take(&mut bundle.verification_material.timestamp_verification_data.rfc3161_timestamps);
        let stamps = Stamps::verify(
            tokens.into_iter().map(|token| token.signed_timestamp),
            signed.signature,
            trusted,
        )?;
        let times = verify_log(&mut bundle, artifact, key, signer, stamps, trusted)?;
        signed.accept(key, &times, signer, trusted)
    };
    steps().map_err(|why| signed.blame(why))
}

/// Gives every time that is proven. Entries in logs that are not trusted count for nothing.
fn verify_log(
    bundle: &mut Bundle,
    artifact: Artifact<'_>,
    key: &PublicKey,
    signer: &Signer,
    stamps: Stamps,
    trusted: &SigstoreTrust,
) -> Result<Vec<Timestamp>, Rejection> {
    let material = &mut bundle.verification_material;
    let had_entries = !material.tlog_entries.is_empty();
    material.tlog_entries.retain(|entry| trusted.root.tlogs.iter().any(|log| log.log_id == entry.log_id));
    material.tlog_entries.truncate(limits::PROOFS);
    match (material.tlog_entries.is_empty(), trusted.requires_log) {
        (true, false) => return Ok(stamps.times()),
        (true, true) if had_entries => {
            return Err(bad_log_entry("It is not in a log that the policy trusts"));
        }
        (true, true) => return Err(bad_log_entry("The signature has no log entry")),
        (false, _) => {}
    }
    // An entry with no time of its own, as in Rekor v2, is held to the timestamps.
    for entry in material.tlog_entries.iter().filter(|entry| entry.inclusion_promise.is_none()) {
        if let Some(time) = stamps
            .times()
            .into_iter()
            .find(|&time| trusted.root.rekor_key_for_log_at(&entry.log_id.key_id, time).is_err())
        {
            return Err(bad_log_entry(format!("The log's key was not valid at {time:.0}")));
        }
    }
    let mut times = stamps.times();
    let has_rsa_stamp = stamps.valid.iter().any(|stamp| stamp.is_rsa);
    let for_library = stamps.valid.into_iter().filter(|stamp| !stamp.is_rsa);
    material.timestamp_verification_data.rfc3161_timestamps =
        for_library.map(|stamp| Rfc3161Timestamp::new(stamp.token)).collect();
    let artifact = convert(artifact)?;
    let is_by_key = matches!(signer, Signer::Key { .. });
    let result = if is_by_key {
        let policy = PublicKeyVerificationPolicy::new(DerPublicKey::from_bytes(key.spki()));
        trusted.verifier.verify(artifact, bundle, &policy)
    } else {
        // `Signed::accept` checks the chain, and more strictly: here any CA's certificate is an anchor.
        trusted.verifier.verify(
            artifact,
            bundle,
            &VerificationPolicy::any_identity().skip_certificate_chain(),
        )
    };
    let result = result.map_err(|error| match &error {
        Error::Timestamp(_) if has_rsa_stamp => Rejection::new(
            Reason::BadTimestamp,
            "Beside a Rekor v2 entry, a certificate needs a timestamp from an authority with an ECDSA key",
        ),
        Error::Timestamp(_) => stamps.flaw.unwrap_or_else(|| {
            Rejection::new(Reason::BadTimestamp, "Its log entry has no time, and it has no timestamp")
        }),
        Error::TransparencyLog(_) | Error::Bundle(_) => {
            bad_log_entry(format!("The log entry does not verify: {error}"))
        }
        Error::ArtifactMismatch { .. } => {
            Rejection::new(Reason::WrongDigest, "The signature was made for something else")
        }
        Error::SignatureInvalid { .. } if is_by_key => Rejection::new(
            Reason::WrongKey,
            "It is not signed by a key that the policy trusts, with that key's usual hash",
        ),
        _ => malformed(format!("A bundle does not verify: {error}")),
    })?;
    times.extend(result.verified_timestamps());
    Ok(times)
}

fn convert(artifact: Artifact<'_>) -> Result<types::Artifact<'_>, Rejection> {
    match artifact {
        Artifact::Content(content) => Ok(types::Artifact::from_blob(content)),
        Artifact::Digest(digest) => {
            let algorithm = match digest.algorithm() {
                "sha256" => HashAlgorithm::Sha2256,
                "sha384" => HashAlgorithm::Sha2384,
                _ => HashAlgorithm::Sha2512,
            };
            let digest = ArtifactDigest::new(algorithm, hex::decode(digest.hex()).map_err(malformed)?);
            Ok(digest.map_err(malformed)?.into())
        }
    }
}
