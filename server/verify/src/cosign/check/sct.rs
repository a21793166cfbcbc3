//! The signed certificate timestamp in a certificate (RFC 6962, section 3.2). `sigstore-verify`
//! checks one only as part of a whole bundle, which a `.sig` layer cannot always be made into.

use jiff::Timestamp;
use sha2::{Digest as _, Sha256};
use sigstore_verify::crypto::SigningScheme;
use sigstore_verify::trust_root::TrustedRoot;
use sigstore_verify::types::{Sha256Hash, SignatureBytes};
use x509_cert::der::oid::AssociatedOid as _;
use x509_cert::der::{Decode as _, Encode as _};
use x509_cert::ext::pkix::sct::{HashAlgorithm, SignatureAlgorithm};
use x509_cert::ext::pkix::{SignedCertificateTimestamp, SignedCertificateTimestampList};

use super::certificate::Certificate;

const V1_CERTIFICATE_TIMESTAMP: [u8; 2] = [0, 0];
const PRECERTIFICATE_ENTRY: [u8; 2] = [0, 1];

pub(super) fn verify(
    certificate: &Certificate,
    issuer_key: &[u8],
    root: &TrustedRoot,
) -> Result<(), &'static str> {
    let (stamps, precertificate) = split(&certificate.der)
        .ok_or("The certificate has no SCT; for a CA with no CT log, set insecureIgnoreSCT")?;
    let valid = stamps.iter().any(|stamp| verify_one(stamp, &precertificate, issuer_key, root).is_some());
    valid.then_some(()).ok_or("The certificate's SCT is not from a CT log that the policy trusts")
}

/// Its SCTs, and what the log saw: the certificate without them.
fn split(der: &[u8]) -> Option<(Vec<SignedCertificateTimestamp>, Vec<u8>)> {
    let mut content = x509_cert::Certificate::from_der(der).ok()?.tbs_certificate;
    let (_, list) = content.get::<SignedCertificateTimestampList>().ok()??;
    let stamps =
        list.parse_timestamps().ok()?.iter().filter_map(|stamp| stamp.parse_timestamp().ok()).collect();
    content.extensions.as_mut()?.retain(|extension| extension.extn_id != SignedCertificateTimestampList::OID);
    Some((stamps, content.to_der().ok()?))
}

fn verify_one(
    stamp: &SignedCertificateTimestamp,
    precertificate: &[u8],
    issuer_key: &[u8],
    root: &TrustedRoot,
) -> Option<()> {
    let scheme = match (&stamp.signature.algorithm.signature, &stamp.signature.algorithm.hash) {
        (SignatureAlgorithm::Ecdsa, HashAlgorithm::Sha256) => SigningScheme::EcdsaP256Sha256,
        (SignatureAlgorithm::Ecdsa, HashAlgorithm::Sha384) => SigningScheme::EcdsaP384Sha384,
        (SignatureAlgorithm::Rsa, HashAlgorithm::Sha256) => SigningScheme::RsaPkcs1Sha256,
        _ => return None,
    };
    let [0, length @ ..] = u32::try_from(precertificate.len()).ok()?.to_be_bytes() else { return None };
    let extensions = stamp.extensions.as_slice();
    let message = [
        &V1_CERTIFICATE_TIMESTAMP[..],
        &stamp.timestamp.to_be_bytes(),
        &PRECERTIFICATE_ENTRY,
        &Sha256::digest(issuer_key),
        &length,
        precertificate,
        &u16::try_from(extensions.len()).ok()?.to_be_bytes(),
        extensions,
    ];
    let time = Timestamp::from_millisecond(stamp.timestamp.try_into().ok()?).ok()?;
    let (log, signature) = (
        Sha256Hash::new(stamp.log_id.key_id),
        SignatureBytes::from_bytes(stamp.signature.signature.as_slice()),
    );
    root.ctfe_keys(scheme).ok()?.verify_with_key_id_at(&log, time, message.concat(), &signature).ok()
}
