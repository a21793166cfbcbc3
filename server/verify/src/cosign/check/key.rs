//! Checks a signature against one key.

use aws_lc_rs::signature::{self as lc, UnparsedPublicKey, VerificationAlgorithm};
use countersign_policy::{HashAlgorithm, KeyType, PublicKey};
use sigstore_verify::crypto::{SigningScheme, verify_signature};
use sigstore_verify::types::{DerPublicKey, SignatureBytes};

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

fn algorithm(key_type: KeyType, hash: HashAlgorithm) -> &'static dyn VerificationAlgorithm {
    use HashAlgorithm::{Sha256, Sha384, Sha512};
    match (key_type, hash) {
        (KeyType::P256, Sha256) => &lc::ECDSA_P256_SHA256_ASN1,
        (KeyType::P256, Sha384) => &lc::ECDSA_P256_SHA384_ASN1,
        (KeyType::P256, Sha512) => &lc::ECDSA_P256_SHA512_ASN1,
        (KeyType::P384, Sha256) => &lc::ECDSA_P384_SHA256_ASN1,
        (KeyType::P384, Sha384) => &lc::ECDSA_P384_SHA384_ASN1,
        (KeyType::P384, Sha512) => &lc::ECDSA_P384_SHA512_ASN1,
        (KeyType::P521, Sha256) => &lc::ECDSA_P521_SHA256_ASN1,
        (KeyType::P521, Sha384) => &lc::ECDSA_P521_SHA384_ASN1,
        (KeyType::P521, Sha512) => &lc::ECDSA_P521_SHA512_ASN1,
        (KeyType::Rsa, Sha256) => &lc::RSA_PKCS1_2048_8192_SHA256,
        (KeyType::Rsa, Sha384) => &lc::RSA_PKCS1_2048_8192_SHA384,
        (KeyType::Rsa, Sha512) => &lc::RSA_PKCS1_2048_8192_SHA512,
        (KeyType::Ed25519, _) => &lc::ED25519,
    }
}
