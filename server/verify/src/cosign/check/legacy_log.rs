//! The Rekor v1 entry of a `.sig` or `.att` layer: the log's promise, and what the entry is about.
//! `sigstore-verify` cannot read the kinds that older versions of cosign wrote.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use countersign_policy::{PublicKey, Rejection};
use countersign_workload::Digest;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sigstore_verify::types::{DsseEnvelope, LogKeyId, SignatureBytes};

use super::certificate::Certificate;
use super::trusted::SigstoreTrust;
use super::{bad_log_entry, key};

/// What the entry must be about.
pub(super) struct Logged<'a> {
    pub layer: &'a [u8],
    pub envelope: Option<&'a DsseEnvelope>,
    pub signature: &'a [u8],
    pub key: &'a PublicKey,
    pub certificate: Option<&'a Certificate>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Promise {
    signed_entry_timestamp: SignatureBytes,
    payload: Entry,
}

/// In this order, it serialises as the canonical JSON that the log signed.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    body: String,
    integrated_time: i64,
    #[serde(rename = "logID")]
    log_id: String,
    log_index: u64,
}

/// Gives the time at which a trusted log took the entry.
pub(super) fn verify(
    annotation: Option<&str>,
    logged: &Logged<'_>,
    trusted: &SigstoreTrust,
) -> Result<Option<Timestamp>, Rejection> {
    let lacking = |detail| if trusted.requires_log { Err(bad_log_entry(detail)) } else { Ok(None) };
    let Some(annotation) = annotation else { return lacking("The signature has no log entry") };
    let Ok(Promise { signed_entry_timestamp, payload: entry }) = serde_json::from_str(annotation) else {
        return lacking("The log entry cannot be read");
    };
    let log = LogKeyId::new(hex::decode(&entry.log_id).unwrap_or_default());
    if !trusted.root.tlogs.iter().any(|known| known.log_id.key_id == log) {
        return lacking("It is not in a log that the policy trusts");
    }
    let time = Timestamp::from_second(entry.integrated_time).ok().filter(|time| *time <= Timestamp::now());
    let time = time.ok_or_else(|| bad_log_entry("The log entry is dated in the future"))?;
    let log_key = trusted
        .root
        .rekor_key_for_log_at(&log, time)
        .ok()
        .and_then(|der| PublicKey::from_spki(der.as_bytes()).ok());
    let log_key =
        log_key.ok_or_else(|| bad_log_entry(format!("The log's key was not valid at {time:.0}")))?;
    if !key::signed_by(
        &log_key,
        None,
        &serde_json::to_vec(&entry).map_err(bad_log_entry)?,
        signed_entry_timestamp.as_bytes(),
    ) {
        return Err(bad_log_entry("The log did not sign the entry"));
    }
    let body = BASE64_STANDARD.decode(&entry.body).ok().and_then(|json| serde_json::from_slice(&json).ok());
    match body.and_then(|body| logged.is_in(&body)) {
        Some(true) => Ok(Some(time)),
        _ => Err(bad_log_entry("The log entry belongs to another signature")),
    }
}

impl Logged<'_> {
    /// The ids that its entry may have. An id is the hash of the entry as a leaf of the log, so asking for
    /// one tells the log nothing of a statement that was never meant to be published.
    pub fn possible_ids(&self) -> Vec<String> {
        let leaf_hash = |body: Value| Digest::sha256(format!("\0{body}").as_bytes()).hex().to_owned();
        self.possible_bodies().into_iter().map(leaf_hash).collect()
    }

    /// Rekor sorts a body's keys, as they are here.
    fn possible_bodies(&self) -> Vec<Value> {
        let verifier = self.certificate.map_or_else(|| self.key.to_pem(), Certificate::to_pem);
        let verifier = BASE64_STANDARD.encode(verifier);
        let signature = BASE64_STANDARD.encode(self.signature);
        let hash = |content: &[u8]| json!({"algorithm": "sha256", "value": Digest::sha256(content).hex()});
        let body = |kind: &str, spec: Value| json!({"apiVersion": "0.0.1", "kind": kind, "spec": spec});
        let layer = hash(self.layer);
        let Some(envelope) = self.envelope else {
            let signature = json!({"content": signature, "publicKey": {"content": verifier}});
            return vec![body("hashedrekord", json!({"data": {"hash": layer}, "signature": signature}))];
        };
        let payload = hash(envelope.payload.as_bytes());
        let signatures = json!([{"signature": signature, "verifier": verifier}]);
        vec![
            body("dsse", json!({"envelopeHash": layer, "payloadHash": payload, "signatures": signatures})),
            body(
                "intoto",
                json!({"content": {"hash": layer, "payloadHash": payload}, "publicKey": verifier}),
            ),
        ]
    }

    fn is_in(&self, body: &Value) -> Option<bool> {
        let text = |pointer: &str| body.pointer(pointer)?.as_str();
        let bytes = |pointer: &str| BASE64_STANDARD.decode(text(pointer)?).ok();
        let covers = |hash: &str, content: &[u8]| {
            let digest =
                format!("{}:{}", text(&format!("{hash}/algorithm"))?, text(&format!("{hash}/value"))?);
            Some(digest.parse::<Digest>().ok()?.covers(content))
        };
        let (is_ours, verifier) = match (text("/kind")?, text("/apiVersion")?, self.envelope) {
            ("hashedrekord" | "rekord", "0.0.1", None) => (
                covers("/spec/data/hash", self.layer)? && bytes("/spec/signature/content")? == self.signature,
                "/spec/signature/publicKey/content",
            ),
            ("dsse", "0.0.1", Some(envelope)) => (
                covers("/spec/payloadHash", envelope.payload.as_bytes())?
                    && bytes("/spec/signatures/0/signature")? == self.signature,
                "/spec/signatures/0/verifier",
            ),
            // The envelope holds the signature.
            ("intoto", "0.0.1", Some(_)) => (covers("/spec/content/hash", self.layer)?, "/spec/publicKey"),
            ("intoto", "0.0.2", Some(envelope)) => (
                covers("/spec/content/payloadHash", envelope.payload.as_bytes())?
                    && BASE64_STANDARD.decode(bytes("/spec/content/envelope/signatures/0/sig")?).ok()?
                        == self.signature,
                "/spec/content/envelope/signatures/0/publicKey",
            ),
            _ => return None,
        };
        let verifier = pem::parse(bytes(verifier)?).ok()?.into_contents();
        let is_our_signer = match self.certificate {
            Some(certificate) => verifier == certificate.der,
            None => {
                verifier == self.key.spki()
                    || Certificate::parse(&verifier).is_ok_and(|logged| logged.key == *self.key)
            }
        };
        Some(is_ours && is_our_signer)
    }
}
