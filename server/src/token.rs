//! Bearer tokens. Only their hashes are stored.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use countersign_store::TokenHash;
use sha2::{Digest as _, Sha256};

/// The prefix lets secret scanners recognise a leaked token.
pub fn generate() -> String {
    format!("countersign_{}", random_text())
}

/// Returns 256 random bits, in characters that need no escaping in a URL or a cookie.
pub fn random_text() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())
}

pub fn hash(token: &str) -> TokenHash {
    TokenHash(Sha256::digest(token).into())
}
