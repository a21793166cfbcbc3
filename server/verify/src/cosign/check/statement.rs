//! An in-toto statement in a DSSE envelope.

use std::collections::BTreeMap;

use countersign_policy::Rejection;
use countersign_workload::Digest;
use serde::Deserialize;
use sigstore_verify::types::DsseEnvelope;

use super::{malformed, wrong_digest};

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
}

impl Statement {
    pub fn read(envelope: &DsseEnvelope) -> Result<Self, Rejection> {
        if envelope.payload_type != IN_TOTO {
            return Err(malformed("An envelope holds no in-toto statement"));
        }
        serde_json::from_slice(envelope.payload.as_bytes())
            .map_err(|error| malformed(format!("A statement cannot be read: {error}")))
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
