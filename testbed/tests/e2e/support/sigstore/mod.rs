//! A private Sigstore. cosign signs with its certificates; it then adds the log entries and
//! timestamps that the real services would have.

mod ca;
mod der;
mod rekor;
mod tsa;

use std::sync::LazyLock;

use jiff::{SignedDuration, Timestamp};
use rcgen::{KeyPair, PublicKeyData as _};

pub use ca::{Ca, ISSUER, Leaf, SUBJECT};
pub use rekor::Log;
use rekor::{Entry, Rekor};
use tsa::Tsa;

use super::*;

/// The one that the tests' policies trust, and one that they do not.
pub static SIGSTORE: LazyLock<Sigstore> = LazyLock::new(Sigstore::new);
pub static ELSEWHERE: LazyLock<Sigstore> = LazyLock::new(Sigstore::new);

pub struct Sigstore {
    pub ca: Ca,
    rekor: Rekor,
    tsa: Tsa,
}

/// What to add to a signature.
#[derive(Clone, Copy)]
pub struct Proofs {
    pub log: Option<Log>,
    pub timestamp: bool,
    pub time: Timestamp,
}

impl Proofs {
    pub fn logged() -> Self {
        Self { log: Some(Log::V1), timestamp: false, time: Timestamp::now() }
    }

    pub fn stamped() -> Self {
        Self { log: None, timestamp: true, ..Self::logged() }
    }
}

pub fn hours_ago(hours: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_hours(hours)
}

impl Sigstore {
    pub fn new() -> Self {
        Self::with(Ca::new(hours_ago(-1000)))
    }

    pub fn with(ca: Ca) -> Self {
        Self { ca, rekor: Rekor::new(), tsa: Tsa::new(p256()) }
    }

    pub fn with_rsa_timestamps() -> Self {
        Self { tsa: Tsa::new(KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap()), ..Self::new() }
    }

    /// Adds proofs to everything that `signer` has attached to the image.
    pub fn notarise(&self, store: &Store, image: &Image, signer: &Signer, proofs: Proofs) {
        let verifier = signer.certificate.as_ref().unwrap_or(&signer.public_key);
        store.edit_attachments(image, |attached| {
            let (signature, envelope) = (attached.signature(), attached.envelope());
            let entry = Entry {
                verifier,
                signature: &signature,
                envelope: envelope.as_ref(),
                content: &attached.content,
            };
            let logged = proofs.log.map(|log| self.rekor.enter(log, &entry, proofs.time));
            let stamp = |stamped: &[u8]| base64(self.tsa.stamp(stamped, proofs.time));
            if attached.format == Bundle {
                let mut bundle = attached.json();
                let material = &mut bundle["verificationMaterial"];
                material["tlogEntries"] = logged.into_iter().collect();
                if proofs.timestamp {
                    material["timestampVerificationData"] =
                        json!({"rfc3161Timestamps": [{"signedTimestamp": stamp(&signature)}]});
                }
                attached.content = bundle.to_string().into_bytes();
                return;
            }
            if let Some(logged) = logged {
                attached.annotations["dev.sigstore.cosign/bundle"] =
                    rekor::as_annotation(&logged).to_string().into();
            }
            if proofs.timestamp {
                let token = stamp(if envelope.is_some() { &attached.content } else { &signature });
                attached.annotations["dev.sigstore.cosign/rfc3161timestamp"] =
                    json!({"SignedRFC3161Timestamp": token}).to_string().into();
            }
        });
    }

    /// Enters what `signer` has attached in the log, and attaches no entry, as Tekton Chains does.
    pub fn log_only(&self, store: &Store, image: &Image, signer: &Signer, log: Log, time: Timestamp) {
        let verifier = signer.certificate.as_ref().unwrap_or(&signer.public_key);
        for attached in store.attachments(image) {
            let (signature, envelope) = (attached.signature(), attached.envelope());
            let entry = Entry {
                verifier,
                signature: &signature,
                envelope: envelope.as_ref(),
                content: &attached.content,
            };
            self.rekor.publish(&self.rekor.enter(log, &entry, time));
        }
    }

    pub fn stop_log(&self) {
        self.rekor.stop();
    }

    /// The content of its `trusted_root.json`.
    pub fn trusted_root(&self) -> Value {
        let valid = json!({"start": "2020-01-01T00:00:00Z"});
        let authority = |chain: &str| {
            let certificates = pem::parse_many(chain).unwrap();
            let certificates: Value =
                certificates.iter().map(|block| json!({"rawBytes": base64(block.contents())})).collect();
            json!([{"uri": "https://ca.test", "certChain": {"certificates": certificates}, "validFor": valid}])
        };
        let log = |url: &str, key: &KeyPair, id: Vec<u8>, details: &str| {
            json!({
                "baseUrl": url, "hashAlgorithm": "SHA2_256", "logId": {"keyId": base64(id)},
                "publicKey": {"rawBytes": base64(key.subject_public_key_info()), "keyDetails": details, "validFor": valid},
            })
        };
        let rekor = |which: Log, details| {
            log(&self.rekor.url(which), self.rekor.key(which), self.rekor.id(which), details)
        };
        json!({
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "certificateAuthorities": authority(&self.ca.chain),
            "timestampAuthorities": authority(&self.tsa.chain),
            "ctlogs": [log("https://ct.test", &self.ca.log_key, key_id(&self.ca.log_key), "PKIX_ECDSA_P256_SHA_256")],
            "tlogs": [rekor(Log::V1, "PKIX_ECDSA_P256_SHA_256"), rekor(Log::V2, "PKIX_ED25519")],
        })
    }

    /// A `TrustRoot` named `private`, in the form `sigstoreKeys`.
    pub fn document(&self) -> Value {
        let authority = |chain: &str| json!([{"subject": {"organization": "test", "commonName": "test"}, "uri": "https://ca.test", "certChain": base64(chain)}]);
        let log = |url: &str, key: &KeyPair| json!({"baseURL": url, "hashAlgorithm": "sha-256", "publicKey": base64(key.public_key_pem())});
        trust_root(json!({"sigstoreKeys": {
            "certificateAuthorities": authority(&self.ca.chain),
            "timestampAuthorities": authority(&self.tsa.chain),
            "ctLogs": [log("https://ct.test", &self.ca.log_key)],
            "tLogs": ([Log::V1, Log::V2].map(|which| log(&self.rekor.url(which), self.rekor.key(which)))),
        }}))
    }
}

fn key_id(key: &KeyPair) -> Vec<u8> {
    sha256(key.subject_public_key_info())
}
