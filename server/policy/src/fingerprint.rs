//! Hashes that stand for what an answer depends on.

use std::fmt;

use serde::Serialize;
use sha2::{Digest as _, Sha256};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub(crate) const NONE: Self = Self([0; 32]);
    /// Raise this when the rules of verification change, so that stored evidence is made again.
    const RULES_VERSION: u8 = 2;

    /// Hashes the serialised form, so a field added later cannot be left out by mistake.
    #[expect(clippy::expect_used, reason = "only maps with keys that are not text fail to serialise")]
    pub fn of(value: &impl Serialize) -> Self {
        Self::of_bytes(&serde_json::to_vec(&(Self::RULES_VERSION, value)).expect("plain data serialises"))
    }

    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn join(parts: impl IntoIterator<Item = Self>) -> Self {
        Self(parts.into_iter().fold(Sha256::new(), |hash, part| hash.chain_update(part.0)).finalize().into())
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
