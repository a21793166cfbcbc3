//! What an authority asks of an image's signatures.

use std::fmt;

use serde::Serialize;
use sha2::{Digest as _, Sha256};

use crate::key::{HashAlgorithm, PublicKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum SignatureFormat {
    /// Layers of the manifest tagged `sha256-HEX.sig`.
    Legacy,
    /// Sigstore bundles attached as referrers.
    Bundle,
}

/// Stands for everything in a [`Check`], and nothing else: not the policy's name or mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; 32]);

#[derive(Debug, Serialize)]
pub struct Check {
    pub keys: Vec<PublicKey>,
    /// Where not given, SHA-256 and the hash that goes with the key's curve are both accepted.
    pub hash: Option<HashAlgorithm>,
    /// Where not given, both formats are accepted.
    pub format: Option<SignatureFormat>,
    #[serde(skip)]
    fingerprint: Fingerprint,
}

impl Check {
    pub fn new(keys: Vec<PublicKey>, hash: Option<HashAlgorithm>, format: Option<SignatureFormat>) -> Self {
        let check = Self { keys, hash, format, fingerprint: Fingerprint::default() };
        Self { fingerprint: Fingerprint::of(&check), ..check }
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }
}

impl Fingerprint {
    /// Raise this when the rules of verification change, so that stored evidence is made again.
    const RULES_VERSION: u8 = 1;

    /// Hashes the serialised form, so a field added later cannot be left out by mistake.
    #[expect(clippy::expect_used, reason = "only maps with keys that are not text fail to serialise")]
    pub(crate) fn of(value: &impl Serialize) -> Self {
        let bytes = serde_json::to_vec(&(Self::RULES_VERSION, value)).expect("plain data serialises");
        Self(Sha256::digest(bytes).into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}
