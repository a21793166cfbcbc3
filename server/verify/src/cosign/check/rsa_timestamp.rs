//! An RFC 3161 timestamp from an authority with an RSA key, as most public ones have.
//! `sigstore-tsa` takes the same steps for ECDSA, and refuses any other key.

use std::time::Duration;

use cms::content_info::ContentInfo;
use cms::signed_data::SignedData;
use countersign_policy::{HashAlgorithm, KeyType, PublicKey};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rustls_pki_types::{CertificateDer, UnixTime};
use sha2::{Digest as _, Sha256, Sha384, Sha512};
use sigstore_verify::crypto::WEBPKI_VERIFICATION_ALGS;
use sigstore_verify::types::TsaAuthority;
use webpki::{EndEntityCert, KeyUsage};
use x509_cert::attr::Attributes;
use x509_cert::der::asn1::{Any, ObjectIdentifier, OctetString};
use x509_cert::der::oid::db::{rfc5280, rfc5911, rfc5912};
use x509_cert::der::{Decode as _, Encode as _};
use x509_cert::spki::AlgorithmIdentifierOwned;

use super::key;

const TST_INFO: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.16.1.4");

/// An error says why the timestamp does not verify.
type Step<T> = Result<T, &'static str>;

/// The authority's key, if it is an RSA key.
pub(super) fn key_of(authority: &TsaAuthority) -> Option<PublicKey> {
    let (_, leaf) = x509_parser::parse_x509_certificate(authority.leaf.as_bytes()).ok()?;
    PublicKey::from_spki(leaf.public_key().raw).ok().filter(|key| key.key_type() == KeyType::Rsa)
}

/// Gives the time at which the authority was shown `stamped`. No certificate in the token is used.
pub(super) fn verify(
    token: &[u8],
    stamped: &[u8],
    authority: &TsaAuthority,
    key: &PublicKey,
) -> Step<Timestamp> {
    let signed = read_token(token).ok_or("it cannot be read")?;
    let info = signed.encap_content_info.econtent.as_ref().ok_or("it has no content")?.value();
    check_signature(&signed, info, key)?;
    let time = check_imprint(info, stamped)?;
    check_chain(authority, time)
        .ok_or("the authority's certificate was not valid for timestamps at that time")?;
    if authority.valid_for.as_ref().is_some_and(|window| !window.contains(time)) {
        return Err("the authority was not trusted at that time");
    }
    Ok(time)
}

/// Takes a `TimeStampResp`, which is a status and the token, or the token alone.
fn read_token(der: &[u8]) -> Option<SignedData> {
    let in_response = || Vec::<Any>::from_der(der).ok()?.get(1)?.decode_as().ok();
    let token = ContentInfo::from_der(der).ok().or_else(in_response)?;
    let signed: SignedData = token.content.decode_as().ok()?;
    let is_timestamp =
        token.content_type == rfc5911::ID_SIGNED_DATA && signed.encap_content_info.econtent_type == TST_INFO;
    is_timestamp.then_some(signed)
}

/// The key signs a set of attributes, which hold the type and the hash of the content.
fn check_signature(signed: &SignedData, info: &[u8], key: &PublicKey) -> Step<()> {
    let signer = signed.signer_infos.0.get(0).ok_or("it has no signer")?;
    let attributes = signer.signed_attrs.as_ref().ok_or("it has no signed attributes")?;
    let algorithm = hash_algorithm(&signer.digest_alg)?;
    let message = attributes.to_der().map_err(|_| "its attributes cannot be read")?;
    if !key::signed_by(key, Some(algorithm), &message, signer.signature.as_bytes()) {
        return Err("the authority did not sign it");
    }
    let content_type =
        attribute(attributes, rfc5911::ID_CONTENT_TYPE).and_then(|value| value.decode_as().ok());
    let content_hash = attribute(attributes, rfc5911::ID_MESSAGE_DIGEST).map(Any::value);
    if content_type != Some(TST_INFO) || content_hash != Some(&hash(algorithm, info)) {
        return Err("its signature is of something else");
    }
    Ok(())
}

/// A `TSTInfo` begins with its version, policy, message imprint, serial number and time.
fn check_imprint(info: &[u8], stamped: &[u8]) -> Step<Timestamp> {
    const UNREADABLE: &str = "its content cannot be read";
    let fields = Vec::<Any>::from_der(info).map_err(|_| UNREADABLE)?;
    let [_, _, imprint, _, time, ..] = fields.as_slice() else { return Err(UNREADABLE) };
    let imprint: Vec<Any> = imprint.decode_as().map_err(|_| UNREADABLE)?;
    let [algorithm, hashed] = imprint.as_slice() else { return Err(UNREADABLE) };
    let algorithm = hash_algorithm(&algorithm.decode_as().map_err(|_| UNREADABLE)?)?;
    let hashed: OctetString = hashed.decode_as().map_err(|_| UNREADABLE)?;
    if hashed.as_bytes() != hash(algorithm, stamped) {
        return Err("it was made for another signature");
    }
    read_time(time.value()).ok_or(UNREADABLE)
}

/// Many authorities add a fraction of a second, which `der` refuses.
fn read_time(generalized_time: &[u8]) -> Option<Timestamp> {
    let time = jiff::civil::DateTime::strptime("%Y%m%d%H%M%S%.fZ", generalized_time).ok()?;
    TimeZone::UTC.to_timestamp(time).ok()
}

fn check_chain(authority: &TsaAuthority, time: Timestamp) -> Option<()> {
    let leaf = CertificateDer::from(authority.leaf.as_bytes());
    let root = CertificateDer::from(authority.root.as_bytes());
    let intermediates: Vec<_> =
        authority.intermediates.iter().map(|der| CertificateDer::from(der.as_bytes())).collect();
    let anchors = [webpki::anchor_from_trusted_cert(&root).ok()?];
    let at = UnixTime::since_unix_epoch(Duration::from_secs(time.as_second().try_into().ok()?));
    let usage = KeyUsage::required(rfc5280::ID_KP_TIME_STAMPING.as_bytes());
    let leaf = EndEntityCert::try_from(&leaf).ok()?;
    leaf.verify_for_usage(WEBPKI_VERIFICATION_ALGS, &anchors, &intermediates, at, usage, None, None).ok()?;
    Some(())
}

fn attribute(attributes: &Attributes, id: ObjectIdentifier) -> Option<&Any> {
    attributes.iter().find(|attribute| attribute.oid == id)?.values.get(0)
}

fn hash_algorithm(identifier: &AlgorithmIdentifierOwned) -> Step<HashAlgorithm> {
    match identifier.oid {
        rfc5912::ID_SHA_256 => Ok(HashAlgorithm::Sha256),
        rfc5912::ID_SHA_384 => Ok(HashAlgorithm::Sha384),
        rfc5912::ID_SHA_512 => Ok(HashAlgorithm::Sha512),
        _ => Err("its hash is not SHA-256, SHA-384 or SHA-512"),
    }
}

fn hash(algorithm: HashAlgorithm, content: &[u8]) -> Vec<u8> {
    match algorithm {
        HashAlgorithm::Sha256 => Sha256::digest(content).to_vec(),
        HashAlgorithm::Sha384 => Sha384::digest(content).to_vec(),
        HashAlgorithm::Sha512 => Sha512::digest(content).to_vec(),
    }
}
