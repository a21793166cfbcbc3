//! A signature's envelope, which says the same in JWS as in COSE.

mod cose;
mod header;
mod jws;

use aws_lc_rs::signature::{self as lc, UnparsedPublicKey, VerificationAlgorithm};
use countersign_policy::PublicKey;

pub(super) use header::{AwsJob, Header, Scheme};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnvelopeType {
    Jws,
    Cose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Algorithm {
    Ps256,
    Ps384,
    Ps512,
    Es256,
    Es384,
    Es512,
}

pub(super) struct Envelope {
    pub header: Header,
    pub payload: Vec<u8>,
    /// These are the bytes that were signed, which hold the header and the payload.
    signed: Vec<u8>,
    pub signature: Vec<u8>,
    /// These are in DER, with the signer's first. Neither they nor the timestamp are signed.
    pub chain: Vec<Vec<u8>>,
    pub timestamp: Option<Vec<u8>>,
}

const TIMESTAMP: &str = "io.cncf.notary.timestampSignature";

impl EnvelopeType {
    pub fn of(media_type: &str) -> Option<Self> {
        match media_type {
            "application/jose+json" => Some(Self::Jws),
            "application/cose" => Some(Self::Cose),
            _ => None,
        }
    }
}

impl Envelope {
    /// An error is a sentence without its full stop.
    pub fn read(kind: EnvelopeType, content: &[u8]) -> Result<Self, String> {
        match kind {
            EnvelopeType::Jws => jws::read(content),
            EnvelopeType::Cose => cose::read(content),
        }
    }

    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        let algorithm: &'static dyn VerificationAlgorithm = match self.header.algorithm {
            Algorithm::Ps256 => &lc::RSA_PSS_2048_8192_SHA256,
            Algorithm::Ps384 => &lc::RSA_PSS_2048_8192_SHA384,
            Algorithm::Ps512 => &lc::RSA_PSS_2048_8192_SHA512,
            Algorithm::Es256 => &lc::ECDSA_P256_SHA256_FIXED,
            Algorithm::Es384 => &lc::ECDSA_P384_SHA384_FIXED,
            Algorithm::Es512 => &lc::ECDSA_P521_SHA512_FIXED,
        };
        UnparsedPublicKey::new(algorithm, key.spki()).verify(&self.signed, &self.signature).is_ok()
    }
}

impl Algorithm {
    const ALL: [Self; 6] = [Self::Ps256, Self::Ps384, Self::Ps512, Self::Es256, Self::Es384, Self::Es512];

    pub fn name(self) -> String {
        format!("{self:?}").to_uppercase()
    }

    fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|algorithm| algorithm.name() == name)
    }
}
