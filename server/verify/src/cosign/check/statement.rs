//! An in-toto statement in a DSSE envelope.

use std::collections::BTreeMap;

use countersign_policy::Rejection;
use countersign_workload::Digest;
use serde::Deserialize;
use sigstore_verify::types::DsseEnvelope;

use super::{annotations, malformed, wrong_digest};

const IN_TOTO: &str = "application/vnd.in-toto+json";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Statement {
    subject: Vec<Subject>,
    pub predicate_type: String,
}

#[derive(Deserialize)]
struct Subject {
    #[serde(default)]
    digest: BTreeMap<String, String>,
    #[serde(default)]
    annotations: serde_json::Value,
}

impl Statement {
    pub fn read(envelope: &DsseEnvelope) -> Result<Self, Rejection> {
        if envelope.payload_type != IN_TOTO {
            return Err(malformed("An envelope holds no in-toto statement"));
        }
        serde_json::from_slice(envelope.payload.as_bytes())
            .map_err(|error| malformed(format!("A statement cannot be read: {error}")))
    }

    /// Returns the annotations of the subject that has this digest.
    pub fn annotations_of(&self, digest: &Digest) -> BTreeMap<String, String> {
        let is_it = |subject: &&Subject| {
            subject.digest.get(digest.algorithm()).is_some_and(|hex| hex == digest.hex())
        };
        self.subject
            .iter()
            .find(is_it)
            .map(|subject| annotations::read(&subject.annotations))
            .unwrap_or_default()
    }

    pub fn must_be_about(&self, digest: &Digest) -> Result<(), Rejection> {
        let mut subjects = self.subject.iter().filter_map(|subject| subject.digest.get(digest.algorithm()));
        if subjects.clone().any(|hex| hex == digest.hex()) {
            return Ok(());
        }
        let signed = subjects.next().map(|hex| format!("{}:{hex}", digest.algorithm()));
        Err(wrong_digest(signed.as_deref().unwrap_or("no image")))
    }
}
