//! A layer of a `.sig` or `.att` manifest, whose annotations hold what a bundle would.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_policy::{Criteria, Rejection, SignatureFormat, Signer};
use countersign_workload::Digest;
use serde::Deserialize;
use sigstore_verify::types::{DsseEnvelope, TimestampToken};

use super::certificate::Certificate;
use super::legacy_log::{self, Logged};
use super::signed::{Signed, Stamps, Verified};
use super::trusted::SigstoreTrust;
use super::{annotations, malformed, wrong_digest};
use crate::found::Layer;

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
    #[serde(default, alias = "Optional")]
    optional: serde_json::Value,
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

/// A signature by a trusted signer that carries no log entry.
pub(crate) struct Unlogged {
    layer: Layer,
    pub rejection: Rejection,
    pub entry_ids: Vec<String>,
}

impl Unlogged {
    /// None for anyone else's, so that a stranger cannot have us call the log.
    pub(super) fn of(
        layer: &Layer,
        rejection: &Rejection,
        criteria: &Criteria,
        trusted: &SigstoreTrust,
    ) -> Option<Self> {
        if annotation(layer, LOG_ENTRY).is_some() {
            return None;
        }
        let envelope = if criteria.attestations.is_empty() { None } else { Some(envelope(layer).ok()?) };
        let signature = match &envelope {
            Some(envelope) => envelope.signature.sig.as_bytes().to_vec(),
            None => read_signature(layer).ok()?,
        };
        let signed = read_signed(layer, &signature).ok()?;
        let pae = envelope.as_ref().map(DsseEnvelope::pae);
        let key =
            signed.signer_key(pae.as_deref().unwrap_or(&layer.content), &criteria.signer, trusted).ok()?;
        // Only the log can tell when it was made. Any time at which its certificate was valid will do here.
        let times = Vec::from_iter(signed.certificate.as_ref().map(|certificate| certificate.not_after));
        signed.accept(key, &times, &criteria.signer, trusted).ok()?;
        let certificate = signed.certificate.as_ref();
        let logged = Logged {
            layer: &layer.content,
            envelope: envelope.as_ref(),
            signature: &signature,
            key,
            certificate,
        };
        Some(Self { layer: layer.clone(), rejection: rejection.clone(), entry_ids: logged.possible_ids() })
    }

    pub fn with_entry(mut self, entry: &str) -> Layer {
        self.layer.annotations.insert(LOG_ENTRY.to_owned(), entry.to_owned());
        self.layer
    }
}

pub(super) fn verify_signature(
    layer: &Layer,
    digest: &Digest,
    signer: &Signer,
    trusted: &SigstoreTrust,
) -> Result<Verified, Rejection> {
    let mut verified = verify(layer, &read_signature(layer)?, None, signer, trusted)?;
    let why = match serde_json::from_slice::<Payload>(&layer.content) {
        Ok(payload) if payload.critical.image.digest == digest.to_string() => {
            verified.details.annotations = annotations::read(&payload.optional);
            return Ok(verified);
        }
        Ok(payload) => wrong_digest(&payload.critical.image.digest),
        Err(error) => malformed(format!("The signed payload names no image: {error}")),
    };
    Err(Rejection { signature: Some(verified.signature.into()), ..why })
}

pub(super) fn envelope(layer: &Layer) -> Result<DsseEnvelope, Rejection> {
    serde_json::from_slice(&layer.content)
        .map_err(|error| malformed(format!("An attestation cannot be read: {error}")))
}

pub(super) fn verify_attestation(
    layer: &Layer,
    envelope: &DsseEnvelope,
    signer: &Signer,
    trusted: &SigstoreTrust,
) -> Result<Verified, Rejection> {
    verify(layer, envelope.signature.sig.as_bytes(), Some(envelope), signer, trusted)
}

fn verify(
    layer: &Layer,
    signature: &[u8],
    envelope: Option<&DsseEnvelope>,
    signer: &Signer,
    trusted: &SigstoreTrust,
) -> Result<Verified, Rejection> {
    let signed = read_signed(layer, signature)?;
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

fn read_signature(layer: &Layer) -> Result<Vec<u8>, Rejection> {
    let encoded = annotation(layer, SIGNATURE).ok_or_else(|| malformed("A layer has no signature"))?;
    BASE64_STANDARD.decode(encoded).map_err(|_| malformed("A signature is not base64"))
}

fn read_signed<'a>(layer: &Layer, signature: &'a [u8]) -> Result<Signed<'a>, Rejection> {
    let certificates = |name| {
        let blocks = pem::parse_many(annotation(layer, name).unwrap_or_default())
            .map_err(|_| malformed("A certificate is not PEM"))?;
        Ok::<Vec<_>, Rejection>(blocks.into_iter().map(pem::Pem::into_contents).collect())
    };
    let certificate = certificates(CERTIFICATE)?.first().map(|der| Certificate::parse(der)).transpose()?;
    Ok(Signed {
        format: SignatureFormat::Legacy,
        signature,
        certificate,
        intermediates: certificates(CHAIN)?,
    })
}

fn annotation<'a>(layer: &'a Layer, name: &str) -> Option<&'a str> {
    layer.annotations.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}
