//! One certificate of a chain.

use countersign_policy::{DistinguishedName, KeyType, PublicKey};
use jiff::Timestamp;
use x509_cert::der::Decode;
use x509_cert::der::asn1::ObjectIdentifier;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::X509Extension;
use x509_parser::time::ASN1Time;
use x509_parser::x509::AlgorithmIdentifier;

use super::envelope::Algorithm;
use crate::x509;

pub(super) struct Certificate<'a> {
    pub der: &'a [u8],
    pub read: X509Certificate<'a>,
    pub key: PublicKey,
}

pub(super) struct Extension<T> {
    pub value: T,
    pub is_critical: bool,
}

impl<'a> Certificate<'a> {
    pub fn read(der: &'a [u8]) -> Result<Self, String> {
        let Ok(([], read)) = x509_parser::parse_x509_certificate(der) else {
            return Err("A certificate of its chain cannot be read".to_owned());
        };
        let key = PublicKey::from_spki(read.public_key().raw)
            .map_err(|_| "A certificate of its chain has a key that is not supported")?;
        if read.extensions_map().is_err() {
            return Err("A certificate of its chain has one extension twice".to_owned());
        }
        Ok(Self { der, read, key })
    }

    pub fn read_all(chain: &'a [Vec<u8>]) -> Result<Vec<Self>, String> {
        chain.iter().map(|der| Self::read(der)).collect()
    }

    pub fn subject(&self) -> DistinguishedName {
        DistinguishedName::of(self.read.subject())
    }

    pub fn is_issued_by(&self, issuer: &Certificate<'_>) -> bool {
        let signed = self.read.tbs_certificate.as_ref();
        self.read.issuer().as_raw() == issuer.read.subject().as_raw()
            && issuer.has_signed(&self.read.signature_algorithm, signed, &self.read.signature_value.data)
    }

    pub fn has_signed(&self, algorithm: &AlgorithmIdentifier<'_>, message: &[u8], signature: &[u8]) -> bool {
        let named = ObjectIdentifier::from_bytes(algorithm.algorithm.as_bytes());
        named.is_ok_and(|named| x509::is_signed_by(&self.key, named, message, signature))
    }

    pub fn not_before(&self) -> Timestamp {
        time_of(self.read.validity().not_before)
    }

    pub fn not_after(&self) -> Timestamp {
        time_of(self.read.validity().not_after)
    }

    pub fn is_valid_at(&self, time: Timestamp) -> bool {
        (self.not_before()..=self.not_after()).contains(&time)
    }

    /// The one algorithm that the specification pairs with its key.
    pub fn algorithm(&self) -> Option<Algorithm> {
        let bits = || Some(self.read.public_key().parsed().ok()?.key_size());
        match self.key.key_type() {
            KeyType::P256 => Some(Algorithm::Es256),
            KeyType::P384 => Some(Algorithm::Es384),
            KeyType::P521 => Some(Algorithm::Es512),
            KeyType::Rsa if bits() == Some(2048) => Some(Algorithm::Ps256),
            KeyType::Rsa if bits() == Some(3072) => Some(Algorithm::Ps384),
            KeyType::Rsa if bits() == Some(4096) => Some(Algorithm::Ps512),
            KeyType::Rsa | KeyType::Ed25519 => None,
        }
    }

    pub fn constraints(&self) -> Result<Option<Extension<BasicConstraints>>, String> {
        extension(self.read.extensions())
    }

    pub fn key_usage(&self) -> Result<Option<Extension<KeyUsage>>, String> {
        extension(self.read.extensions())
    }

    pub fn purposes(&self) -> Result<Option<Extension<ExtendedKeyUsage>>, String> {
        extension(self.read.extensions())
    }
}

/// One that cannot be read is an error, so that it is never taken for absent.
pub(super) fn extension<'a, T: AssociatedOid + Decode<'a>>(
    among: &[X509Extension<'a>],
) -> Result<Option<Extension<T>>, String> {
    let Some(found) = among.iter().find(|extension| extension.oid.as_bytes() == T::OID.as_bytes()) else {
        return Ok(None);
    };
    let value = T::from_der(found.value).map_err(|_| format!("The extension {} cannot be read", T::OID))?;
    Ok(Some(Extension { value, is_critical: found.critical }))
}

/// A certificate with no end has the last second of the year 9999, which is a little past what `jiff` holds.
pub(super) fn time_of(time: ASN1Time) -> Timestamp {
    let seconds = time.timestamp();
    Timestamp::from_second(seconds).unwrap_or(if seconds < 0 { Timestamp::MIN } else { Timestamp::MAX })
}
