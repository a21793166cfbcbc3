//! A layer of a `.sig` or `.att` manifest, whose annotations hold what a bundle would.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_policy::{Rejection, Signature, SignatureFormat, Signer};
use countersign_workload::Digest;
use serde::Deserialize;
use sigstore_verify::types::{DsseEnvelope, TimestampToken};

use super::certificate::Certificate;
use super::legacy_log::{self, Logged};
use super::signed::{Signed, Stamps};
use super::trusted::Trusted;
use super::{malformed, wrong_digest};
use crate::cosign::fetch::Layer;

const SIGNATURE: &str = "dev.cosignproject.cosign/signature";
const CERTIFICATE: &str = "dev.sigstore.cosign/certificate";
const CHAIN: &str = "dev.sigstore.cosign/chain";
const LOG_ENTRY: &str = "dev.sigstore.cosign/bundle";
const TIMESTAMP: &str = "dev.sigstore.cosign/rfc3161timestamp";

#[derive(Deserialize)]
struct Payload {
    // Early cosign versions capitalised these.
    #[serde(alias = "Critical")]
    critical: Critical,
}

#[derive(Deserialize)]
struct Critical {
    #[serde(alias = "Image")]
    image: Image,
}

#[derive(Deserialize)]
struct Image {
    #[serde(rename = "docker-manifest-digest", alias = "Docker-manifest-digest")]
    digest: String,
}

#[derive(Deserialize)]
struct Timestamped {
    #[serde(rename = "SignedRFC3161Timestamp")]
    token: TimestampToken,
}

pub(super) fn verify_signature(
    layer: &Layer,
    digest: &Digest,
    signer: &Signer,
    trusted: &Trusted,
) -> Result<Signature, Rejection> {
    let encoded = annotation(layer, SIGNATURE).ok_or_else(|| malformed("A layer has no signature"))?;
    let signature = BASE64_STANDARD.decode(encoded).map_err(|_| malformed("A signature is not base64"))?;
    let verified = verify(layer, &signature, None, signer, trusted)?;
    let named =
        serde_json::from_slice::<Payload>(&layer.content).map(|payload| payload.critical.image.digest);
    let why = match named {
        Ok(named) if named == digest.to_string() => return Ok(verified),
        Ok(named) => wrong_digest(&named),
        Err(error) => malformed(format!("The signed payload names no image: {error}")),
    };
    Err(Rejection { signature: Some(verified.into()), ..why })
}

pub(super) fn envelope(layer: &Layer) -> Result<DsseEnvelope, Rejection> {
    serde_json::from_slice(&layer.content)
        .map_err(|error| malformed(format!("An attestation cannot be read: {error}")))
}

pub(super) fn verify_attestation(
    layer: &Layer,
    envelope: &DsseEnvelope,
    signer: &Signer,
    trusted: &Trusted,
) -> Result<Signature, Rejection> {
    verify(layer, envelope.signature.sig.as_bytes(), Some(envelope), signer, trusted)
}

fn verify(
    layer: &Layer,
    signature: &[u8],
    envelope: Option<&DsseEnvelope>,
    signer: &Signer,
    trusted: &Trusted,
) -> Result<Signature, Rejection> {
    let certificates = |name| {
        let blocks = pem::parse_many(annotation(layer, name).unwrap_or_default())
            .map_err(|_| malformed("A certificate is not PEM"))?;
        Ok::<Vec<_>, Rejection>(blocks.into_iter().map(pem::Pem::into_contents).collect())
    };
    let certificate = certificates(CERTIFICATE)?.first().map(|der| Certificate::parse(der)).transpose()?;
    let signed = Signed {
        format: SignatureFormat::Legacy,
        signature,
        certificate,
        intermediates: certificates(CHAIN)?,
    };
    let steps = || {
        let pae = envelope.map(DsseEnvelope::pae);
        let key = signed.signer_key(pae.as_deref().unwrap_or(&layer.content), signer, trusted)?;
        let token =
            annotation(layer, TIMESTAMP).and_then(|json| serde_json::from_str::<Timestamped>(json).ok());
        // For an attestation cosign has the whole envelope stamped.
        let stamped = if envelope.is_some() { &layer.content } else { signature };
        let mut times = Stamps::verify(token.into_iter().map(|found| found.token), stamped, trusted)?.times();
        let certificate = signed.certificate.as_ref().filter(|_| matches!(signer, Signer::Keyless { .. }));
        let logged = Logged { layer: &layer.content, envelope, signature, key, certificate };
        times.extend(legacy_log::verify(annotation(layer, LOG_ENTRY), &logged, trusted)?);
        signed.accept(key, &times, signer, trusted)
    };
    steps().map_err(|why| signed.blame(why))
}

fn annotation<'a>(layer: &'a Layer, name: &str) -> Option<&'a str> {
    layer.annotations.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}
