//! The steps of verification that need no network, in the specification's order.

use std::collections::BTreeMap;

use countersign_decision::Reason;
use countersign_policy::{Details, NotationStores, NotationTerms, Rejection, Signature, SignatureFormat};
use countersign_workload::text::one_line;
use jiff::Timestamp;
use serde::Deserialize;

use super::certificate::Certificate;
use super::envelope::{AwsJob, Envelope, EnvelopeType, Scheme};
use super::{Target, chain, identity};
use crate::limits;

/// Holds envelopes against one authority, for one image.
pub struct Verifier<'a> {
    pub terms: &'a NotationTerms,
    pub stores: &'a NotationStores,
    pub target: &'a Target,
    pub now: Timestamp,
}

/// A signature that is valid unless it has been revoked.
pub struct Checked {
    pub signature: Signature,
    pub details: Details,
    pub(super) check_again_at: Option<Timestamp>,
    pub(super) chain: Vec<Vec<u8>>,
    pub(super) timestamp_chain: Vec<Vec<u8>>,
    pub(super) aws: Option<AwsJob>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Payload {
    target_artifact: Artifact,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Artifact {
    media_type: String,
    digest: String,
    size: usize,
    annotations: Option<BTreeMap<String, String>>,
}

impl Verifier<'_> {
    /// `id` is what the signature is to be known by.
    pub fn check(&self, id: &str, kind: EnvelopeType, content: &[u8]) -> Result<Checked, Rejection> {
        let unread =
            Signature { id: id.to_owned(), format: Some(SignatureFormat::Notation), ..Signature::default() };
        let malformed = |detail| about(&unread, Rejection::new(Reason::MalformedSignature, detail));
        let envelope = Envelope::read(kind, content).map_err(malformed)?;
        chain::check_length(&envelope.chain).map_err(malformed)?;
        let chain = Certificate::read_all(&envelope.chain).map_err(malformed)?;
        let leaf = chain.first().ok_or_else(|| malformed("It has no certificate".to_owned()))?;
        let claimed = identity::describe(id, leaf, &chain, envelope.header.aws.as_ref());
        // A revocation must find a trusted signer whatever else is wrong, and nobody who only claims to be one.
        let unproven = Signature { signers: Vec::new(), ..claimed.clone() };
        let annotations = self
            .check_authenticity(&envelope, leaf, &chain)
            .map_err(|rejection| about(&unproven, rejection))?;
        self.check_times(&envelope, &chain, claimed.clone(), annotations)
            .map_err(|rejection| about(&claimed, rejection))
    }

    /// Returns the annotations that the signer has added.
    fn check_authenticity(
        &self,
        envelope: &Envelope,
        leaf: &Certificate<'_>,
        chain: &[Certificate<'_>],
    ) -> Result<BTreeMap<String, String>, Rejection> {
        let header = &envelope.header;
        check_integrity(envelope, leaf).map_err(because(Reason::MalformedSignature))?;
        let annotations = self.check_payload(&envelope.payload)?;
        chain::check_signer(leaf, chain).map_err(because(Reason::UntrustedCertificate))?;
        self.check_trust_store(header.scheme, chain).map_err(because(Reason::UntrustedCertificate))?;
        identity::check(leaf, header.aws.as_ref(), &self.terms.identities)
            .map_err(because(Reason::WrongIdentity))?;
        Ok(annotations)
    }

    fn check_times(
        &self,
        envelope: &Envelope,
        chain: &[Certificate<'_>],
        claimed: Signature,
        annotations: BTreeMap<String, String>,
    ) -> Result<Checked, Rejection> {
        let header = &envelope.header;
        self.check_expiry(header.expiry).map_err(because(Reason::ExpiredSignature))?;
        let time = self.check_signing_time(envelope, chain)?;

        let expires = header.expiry.into_iter().chain(time.chain_end).min();
        let mut claims = BTreeMap::new();
        if let Some(job) = &header.aws {
            claims.insert("signingProfileVersion".to_owned(), job.profile_version_arn.clone());
            claims.insert("signingJob".to_owned(), one_line(&job.job_arn));
        }
        Ok(Checked {
            signature: Signature { expires, signed_at: time.proven, ..claimed },
            details: Details { claims, annotations },
            check_again_at: time.check_again_at,
            chain: envelope.chain.clone(),
            timestamp_chain: time.timestamp_chain,
            aws: header.aws.clone(),
        })
    }

    fn check_payload(&self, payload: &[u8]) -> Result<BTreeMap<String, String>, Rejection> {
        let unreadable = |error| {
            Rejection::new(Reason::MalformedSignature, format!("Its payload cannot be read: {error}"))
        };
        let Payload { target_artifact: named } = serde_json::from_slice(payload).map_err(unreadable)?;
        let Target { digest, media_type, size } = self.target;
        let comparisons = [
            ("digest", named.digest, digest.to_string()),
            ("size", named.size.to_string(), size.to_string()),
            ("media type", named.media_type, media_type.clone()),
        ];
        if let Some((part, named, own)) = comparisons.into_iter().find(|(_, named, own)| named != own) {
            return Err(Rejection::new(
                Reason::WrongDigest,
                format!("It signs a manifest with the {part} {named}, and this one has {own}"),
            ));
        }
        let details = Details { annotations: named.annotations.unwrap_or_default(), ..Details::default() };
        let is_storable = details.text_bytes() <= limits::ANNOTATION_BYTES;
        Ok(if is_storable { details.annotations } else { BTreeMap::new() })
    }

    /// The scheme says which store counts.
    fn check_trust_store(&self, scheme: Scheme, chain: &[Certificate<'_>]) -> Result<(), String> {
        let (store, field) = match scheme {
            Scheme::X509 => (&self.stores.certificate_authorities, "trustStore"),
            Scheme::SigningAuthority { .. } => (&self.stores.signing_authorities, "signingAuthorityStore"),
        };
        if chain.iter().any(|certificate| store.iter().any(|trusted| trusted == certificate.der)) {
            return Ok(());
        }
        Err(format!("No certificate of its chain is in the {field}"))
    }

    fn check_expiry(&self, expiry: Option<Timestamp>) -> Result<(), String> {
        match expiry {
            Some(expiry) if expiry <= self.now => Err(format!("It expired at {expiry:.0}")),
            _ => Ok(()),
        }
    }
}

/// The certificate's key decides the algorithm, so that the header cannot choose a weaker one.
fn check_integrity(envelope: &Envelope, leaf: &Certificate<'_>) -> Result<(), String> {
    let wanted = leaf
        .algorithm()
        .ok_or("Its key is neither RSA of 2048, 3072 or 4096 bits, nor ECDSA P-256, P-384 or P-521")?;
    let named = envelope.header.algorithm;
    if named != wanted {
        return Err(format!(
            "It names the algorithm {}, and its key goes with {}",
            named.name(),
            wanted.name()
        ));
    }
    if !envelope.is_signed_by(&leaf.key) {
        return Err("It does not verify with its certificate's key".to_owned());
    }
    Ok(())
}

fn because(reason: Reason) -> impl Fn(String) -> Rejection {
    move |detail| Rejection::new(reason, detail)
}

pub(super) fn about(signature: &Signature, rejection: Rejection) -> Rejection {
    Rejection { signature: Some(Box::new(signature.clone())), ..rejection }
}
