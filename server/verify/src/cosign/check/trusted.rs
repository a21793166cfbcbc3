//! An authority's trust material, parsed once.

use std::sync::Arc;

use countersign_decision::Reason;
use countersign_policy::{Anchors, Fault, Material, PublicKey, RootParts};
use sha2::{Digest as _, Sha256};
use sigstore_verify::Verifier;
use sigstore_verify::trust_root::{TransparencyLog, TrustedRoot};
use url::Url;

pub struct SigstoreTrust {
    pub(super) keys: Vec<PublicKey>,
    /// Made of the parts that the authority takes from each of its roots.
    pub(super) root: TrustedRoot,
    pub(super) verifier: Verifier,
    pub(super) requires_sct: bool,
    pub(super) requires_log: bool,
    pub(super) requires_timestamp: bool,
}

impl SigstoreTrust {
    pub fn new(anchors: &Anchors<Arc<Material>>) -> Result<Self, Fault> {
        let unusable = |cause: String| {
            Fault::new(Reason::TrustUnavailable, format!("The trust material is unusable: {cause}"))
        };
        let root_of = |part: Option<&Arc<Material>>| {
            let json =
                part.map_or_else(|| RootParts::default().to_json(), |material| material.text().to_owned());
            TrustedRoot::from_json(&json).map_err(|error| unusable(error.to_string()))
        };
        let keys = anchors.keys.as_ref().map(|pem| PublicKey::from_pem(pem.text())).transpose();
        // Logs and timestamps that are not required can still show when a certificate was used.
        let mut root = root_of(anchors.certificate_authorities.as_ref())?;
        root.ctlogs = root_of(anchors.certificate_logs.as_ref())?.ctlogs;
        if anchors.logs.is_some() {
            let logs = root_of(anchors.logs.as_ref())?;
            root.tlogs = logs.tlogs;
            root.timestamp_authorities.extend(logs.timestamp_authorities);
        }
        if anchors.timestamp_authorities.is_some() {
            root.timestamp_authorities =
                root_of(anchors.timestamp_authorities.as_ref())?.timestamp_authorities;
        }
        Ok(Self {
            keys: keys.map_err(|cause| unusable(cause.to_owned()))?.unwrap_or_default(),
            verifier: Verifier::new(&root).map_err(|error| unusable(error.to_string()))?,
            root,
            requires_sct: anchors.certificate_logs.is_some(),
            requires_log: anchors.logs.is_some(),
            requires_timestamp: anchors.timestamp_authorities.is_some(),
        })
    }

    /// Only Rekor v1 can be asked for an entry. Its id is the hash of its key, which that of v2 is not.
    pub(crate) fn searchable_logs(&self) -> Vec<Url> {
        let is_v1 = |log: &&TransparencyLog| {
            Sha256::digest(log.public_key.raw_bytes.as_bytes()).as_slice() == log.log_id.key_id.as_bytes()
        };
        self.root.tlogs.iter().filter(is_v1).filter_map(|log| log.base_url.parse().ok()).collect()
    }
}

/// Whether the content of a `trusted_root.json` can be verified against.
pub fn check_root(json: &str) -> Result<(), String> {
    let unusable = |error: &dyn std::error::Error| format!("the trusted root is unusable: {error}");
    let root = TrustedRoot::from_json(json).map_err(|error| unusable(&error))?;
    Verifier::new(&root).map(drop).map_err(|error| unusable(&error))
}
