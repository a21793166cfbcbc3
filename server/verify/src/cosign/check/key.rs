//! Checks a signature against one key.

use aws_lc_rs::signature::UnparsedPublicKey;
use countersign_policy::{HashAlgorithm, KeyType, PublicKey};
use sigstore_verify::crypto::{SigningScheme, verify_signature};
use sigstore_verify::types::{DerPublicKey, SignatureBytes};

use crate::x509::algorithm;

pub(super) fn signed_by(
    key: &PublicKey,
    hash: Option<HashAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    // cosign 2 hashes with SHA-256 whatever the curve; cosign 3 goes by the curve.
    let hashes: &[HashAlgorithm] = match (&hash, key.key_type()) {
        (Some(hash), _) => std::slice::from_ref(hash),
        (None, KeyType::P384) => &[HashAlgorithm::Sha384, HashAlgorithm::Sha256],
        (None, KeyType::P521) => &[HashAlgorithm::Sha512, HashAlgorithm::Sha256],
        (None, _) => &[HashAlgorithm::Sha256],
    };
    let verifies = |&hash: &HashAlgorithm| {
        UnparsedPublicKey::new(algorithm(key.key_type(), hash), key.spki()).verify(message, signature).is_ok()
    };
    hashes.iter().any(verifies)
        || (key.key_type() == KeyType::Ed25519 && signed_prehashed(key, message, signature))
}

/// cosign 3 uses Ed25519 keys as Ed25519ph.
fn signed_prehashed(key: &PublicKey, message: &[u8], signature: &[u8]) -> bool {
    let (key, signature) = (DerPublicKey::new(key.spki().to_vec()), SignatureBytes::new(signature.to_vec()));
    verify_signature(&key, message, &signature, SigningScheme::Ed25519Ph).is_ok()
}
