//! An RFC 3161 timestamp from an authority with an RSA key, as most public ones have.
//! `sigstore-tsa` takes the same steps for ECDSA, and refuses any other key.

use std::time::Duration;

use countersign_policy::{KeyType, PublicKey};
use jiff::Timestamp;
use rustls_pki_types::{CertificateDer, UnixTime};
use sigstore_verify::crypto::WEBPKI_VERIFICATION_ALGS;
use sigstore_verify::types::TsaAuthority;
use webpki::{EndEntityCert, KeyUsage};
use x509_cert::der::oid::db::rfc5280;

use crate::timestamp::{Step, Token};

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
    let time = Token::read(token).ok_or("it cannot be read")?.verify(key, stamped)?.time;
    check_chain(authority, time)
        .ok_or("the authority's certificate was not valid for timestamps at that time")?;
    if authority.valid_for.as_ref().is_some_and(|window| !window.contains(time)) {
        return Err("the authority was not trusted at that time");
    }
    Ok(time)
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
