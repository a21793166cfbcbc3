//! An RFC 3161 timestamp token. Whether its signer is trusted is for the caller to say.

use aws_lc_rs::signature::UnparsedPublicKey;
use cms::content_info::ContentInfo;
use cms::signed_data::{EncapsulatedContentInfo, SignerInfo, SignerInfos};
use countersign_policy::{HashAlgorithm, PublicKey};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use sha2::{Digest as _, Sha256, Sha384, Sha512};
use x509_cert::attr::Attributes;
use x509_cert::der::asn1::{Any, ObjectIdentifier, OctetString};
use x509_cert::der::oid::db::{rfc5911, rfc5912};
use x509_cert::der::{Decode as _, Encode as _, Tag, TagNumber, Tagged as _};
use x509_cert::spki::AlgorithmIdentifierOwned;

use crate::x509;

const TST_INFO: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.16.1.4");
const SIGNING_CERTIFICATE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.16.2.47");
const UNREADABLE: &str = "its content cannot be read";

/// An error says why the timestamp does not verify.
pub(crate) type Step<T> = Result<T, &'static str>;

pub(crate) struct Token {
    /// This is the `TSTInfo`.
    info: Vec<u8>,
    signer: SignerInfo,
    /// These are in DER, and in no order.
    pub certificates: Vec<Vec<u8>>,
}

/// The true time is within `accuracy` of `time`.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub time: Timestamp,
    pub accuracy: SignedDuration,
}

impl Token {
    /// Takes a `TimeStampResp`, which is a status and the token, or the token alone.
    pub fn read(der: &[u8]) -> Option<Self> {
        let in_response = || Vec::<Any>::from_der(der).ok()?.get(1)?.decode_as().ok();
        let token = ContentInfo::from_der(der).ok().or_else(in_response)?;
        // `cms` cannot read the attribute certificates that Microsoft's tokens have among the others.
        let fields: Vec<Any> = token.content.decode_as().ok()?;
        let [_, _, content, optional @ .., signers] = fields.as_slice() else { return None };
        let content: EncapsulatedContentInfo = content.decode_as().ok()?;
        if token.content_type != rfc5911::ID_SIGNED_DATA || content.econtent_type != TST_INFO {
            return None;
        }
        let signers: SignerInfos = signers.decode_as().ok()?;
        let certificates = optional.iter().find(|field| field.tag().number() == TagNumber::N0);
        Some(Self {
            info: content.econtent?.value().to_vec(),
            signer: signers.0.get(0)?.clone(),
            certificates: certificates.and_then(read_certificates).unwrap_or_default(),
        })
    }

    /// Finds, among its own, the certificate that its signed attributes name.
    pub fn signing_certificate(&self) -> Option<&[u8]> {
        let first = |sequence: &Any| sequence.decode_as::<Vec<Any>>().ok()?.into_iter().next();
        let named = first(&first(attribute(self.signer.signed_attrs.as_ref()?, SIGNING_CERTIFICATE)?)?)?;
        let (algorithm, hashed) = match named.decode_as::<Vec<Any>>().ok()?.as_slice() {
            [hashed, ..] if hashed.tag() == Tag::OctetString => (HashAlgorithm::Sha256, hashed.clone()),
            [algorithm, hashed, ..] => (hash_algorithm(&algorithm.decode_as().ok()?).ok()?, hashed.clone()),
            _ => return None,
        };
        self.certificates.iter().find(|der| hash(algorithm, der) == hashed.value()).map(Vec::as_slice)
    }

    /// Gives the time at which the holder of `key` was shown `stamped`.
    pub fn verify(&self, key: &PublicKey, stamped: &[u8]) -> Step<Stamp> {
        self.check_signature(key)?;
        self.check_imprint(stamped)
    }

    /// The key signs a set of attributes, which hold the type and the hash of the content.
    fn check_signature(&self, key: &PublicKey) -> Step<()> {
        let attributes = self.signer.signed_attrs.as_ref().ok_or("it has no signed attributes")?;
        let algorithm = hash_algorithm(&self.signer.digest_alg)?;
        let message = attributes.to_der().map_err(|_| "its attributes cannot be read")?;
        let signature = self.signer.signature.as_bytes();
        // Some authorities name only the kind of key as their algorithm.
        let is_signed = match self.signer.signature_algorithm.oid {
            rfc5912::ID_RSASSA_PSS => x509::is_signed_by(key, rfc5912::ID_RSASSA_PSS, &message, signature),
            _ => UnparsedPublicKey::new(x509::algorithm(key.key_type(), algorithm), key.spki())
                .verify(&message, signature)
                .is_ok(),
        };
        if !is_signed {
            return Err("the authority did not sign it");
        }
        let content_type =
            attribute(attributes, rfc5911::ID_CONTENT_TYPE).and_then(|value| value.decode_as().ok());
        let content_hash = attribute(attributes, rfc5911::ID_MESSAGE_DIGEST).map(Any::value);
        if content_type != Some(TST_INFO) || content_hash != Some(&hash(algorithm, &self.info)) {
            return Err("its signature is of something else");
        }
        Ok(())
    }

    /// A `TSTInfo` begins with its version, policy, message imprint, serial number and time.
    fn check_imprint(&self, stamped: &[u8]) -> Step<Stamp> {
        let fields = Vec::<Any>::from_der(&self.info).map_err(|_| UNREADABLE)?;
        let [_, _, imprint, _, time, optional @ ..] = fields.as_slice() else { return Err(UNREADABLE) };
        let imprint: Vec<Any> = imprint.decode_as().map_err(|_| UNREADABLE)?;
        let [algorithm, hashed] = imprint.as_slice() else { return Err(UNREADABLE) };
        let algorithm = hash_algorithm(&algorithm.decode_as().map_err(|_| UNREADABLE)?)?;
        let hashed: OctetString = hashed.decode_as().map_err(|_| UNREADABLE)?;
        if hashed.as_bytes() != hash(algorithm, stamped) {
            return Err("it was made for another signature");
        }
        let accuracy = optional.first().filter(|field| field.tag() == Tag::Sequence);
        let accuracy = accuracy.map_or(Some(SignedDuration::ZERO), read_accuracy).ok_or(UNREADABLE)?;
        Ok(Stamp { time: read_time(time.value()).ok_or(UNREADABLE)?, accuracy })
    }
}

fn read_certificates(set: &Any) -> Option<Vec<Vec<u8>>> {
    let members: Vec<Any> = Any::new(Tag::Sequence, set.value()).ok()?.decode_as().ok()?;
    members.iter().filter(|member| member.tag() == Tag::Sequence).map(|member| member.to_der().ok()).collect()
}

/// It has seconds, milliseconds and microseconds, each of which may be left out.
fn read_accuracy(accuracy: &Any) -> Option<SignedDuration> {
    let mut total = SignedDuration::ZERO;
    for part in accuracy.decode_as::<Vec<Any>>().ok()? {
        let count: u32 = Any::new(Tag::Integer, part.value()).ok()?.decode_as().ok()?;
        total = total.saturating_add(match part.tag().number() {
            TagNumber::N0 => SignedDuration::from_millis(count.into()),
            TagNumber::N1 => SignedDuration::from_micros(count.into()),
            _ => SignedDuration::from_secs(count.into()),
        });
    }
    Some(total)
}

/// Many authorities add a fraction of a second, which `der` refuses.
fn read_time(generalized_time: &[u8]) -> Option<Timestamp> {
    let time = jiff::civil::DateTime::strptime("%Y%m%d%H%M%S%.fZ", generalized_time).ok()?;
    TimeZone::UTC.to_timestamp(time).ok()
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
