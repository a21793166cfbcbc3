//! Checks the signatures that certificates, CRLs, OCSP answers and timestamps carry.

use aws_lc_rs::signature::{self as lc, UnparsedPublicKey, VerificationAlgorithm};
use countersign_policy::{HashAlgorithm, KeyType, PublicKey};
use x509_cert::der::asn1::ObjectIdentifier;
use x509_cert::der::oid::db::rfc5912;

/// Each has a salt as long as its hash.
const PSS: [&dyn VerificationAlgorithm; 3] =
    [&lc::RSA_PSS_2048_8192_SHA256, &lc::RSA_PSS_2048_8192_SHA384, &lc::RSA_PSS_2048_8192_SHA512];

/// Takes RSA and ECDSA with SHA-2, and so nothing with SHA-1.
pub(crate) fn is_signed_by(
    key: &PublicKey,
    named: ObjectIdentifier,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let verifies =
        |algorithm| UnparsedPublicKey::new(algorithm, key.spki()).verify(message, signature).is_ok();
    let hash = match (named, key.key_type()) {
        (rfc5912::ID_RSASSA_PSS, KeyType::Rsa) => return PSS.into_iter().any(verifies),
        (_, KeyType::Ed25519) => return false,
        (rfc5912::SHA_256_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_256, _) => HashAlgorithm::Sha256,
        (rfc5912::SHA_384_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_384, _) => HashAlgorithm::Sha384,
        (rfc5912::SHA_512_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_512, _) => HashAlgorithm::Sha512,
        _ => return false,
    };
    verifies(algorithm(key.key_type(), hash))
}

/// RSA is with PKCS #1 v1.5 padding, and an ECDSA signature is in DER.
pub(crate) fn algorithm(key_type: KeyType, hash: HashAlgorithm) -> &'static dyn VerificationAlgorithm {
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
