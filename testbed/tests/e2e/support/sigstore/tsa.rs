//! An RFC 3161 timestamp authority.

use jiff::Timestamp;
use rcgen::{Certificate, CertifiedIssuer, CustomExtension, KeyPair, SigningKey as _};

use super::ca::{ca_params, params};
use super::der::*;
use super::hours_ago;
use crate::support::{p256, sha256};

const SHA256: &[u8] = b"\x60\x86\x48\x01\x65\x03\x04\x02\x01";
const ECDSA_WITH_SHA256: &[u8] = b"\x2a\x86\x48\xce\x3d\x04\x03\x02";
const RSA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01";
const SIGNED_DATA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x07\x02";
const TST_INFO: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x10\x01\x04";
const CONTENT_TYPE: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x03";
const MESSAGE_DIGEST: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x04";
const TIME_STAMPING: &[u8] = b"\x2b\x06\x01\x05\x05\x07\x03\x08";
const SERIAL: u8 = 7;

pub struct Tsa {
    key: KeyPair,
    certificate: Certificate,
    pub chain: String,
}

impl Tsa {
    pub fn new(key: KeyPair) -> Self {
        let root =
            CertifiedIssuer::self_signed(ca_params("timestamp root", hours_ago(-1000)), p256()).unwrap();
        let mut params = params("timestamps", hours_ago(1000), hours_ago(-1000));
        let mut usage =
            CustomExtension::from_oid_content(&[2, 5, 29, 37], der(SEQUENCE, &[&der(OID, &[TIME_STAMPING])]));
        usage.set_criticality(true);
        params.custom_extensions = vec![usage];
        params.serial_number = Some(u64::from(SERIAL).into());
        let certificate = params.signed_by(&key, &root).unwrap();
        Self { chain: certificate.pem() + &root.pem(), key, certificate }
    }

    /// A `TimeStampResp`.
    pub fn stamp(&self, content: &[u8], time: Timestamp) -> Vec<u8> {
        let (oid, number) = (|id| der(OID, &[id]), |value| der(INTEGER, &[&[value]]));
        let (hash, digest) = (der(SEQUENCE, &[&oid(SHA256)]), |of: &[u8]| der(OCTETS, &[&sha256(of)]));
        // Public authorities with RSA keys often give a fraction of a second.
        let is_rsa = self.key.algorithm() == &rcgen::PKCS_RSA_SHA256;
        let layout = if is_rsa { "%Y%m%d%H%M%S.001Z" } else { "%Y%m%d%H%M%SZ" };
        let time = der(TIME, &[time.strftime(layout).to_string().as_bytes()]);
        let info = der(
            SEQUENCE,
            &[
                &number(1),
                &oid(b"\x2a\x03\x04\x01"),
                &der(SEQUENCE, &[&hash, &digest(content)]),
                &number(1),
                &time,
            ],
        );

        let attribute = |id, value: Vec<u8>| der(SEQUENCE, &[&oid(id), &der(SET, &[&value])]);
        let attributes =
            [attribute(CONTENT_TYPE, oid(TST_INFO)), attribute(MESSAGE_DIGEST, digest(&info))].concat();
        let (_, parsed) = x509_parser::parse_x509_certificate(self.certificate.der()).unwrap();
        let signer = der(
            SEQUENCE,
            &[
                &number(1),
                &der(SEQUENCE, &[parsed.issuer().as_raw(), &number(SERIAL)]),
                &hash,
                &der(CONTEXT_0, &[&attributes]),
                &der(SEQUENCE, &[&oid(if is_rsa { RSA } else { ECDSA_WITH_SHA256 })]),
                &der(OCTETS, &[&self.key.sign(&der(SET, &[&attributes])).unwrap()]),
            ],
        );
        let wrapped = |id, content: Vec<u8>| der(SEQUENCE, &[&oid(id), &der(CONTEXT_0, &[&content])]);
        let signed = der(
            SEQUENCE,
            &[
                &number(3),
                &der(SET, &[&hash]),
                &wrapped(TST_INFO, der(OCTETS, &[&info])),
                &der(CONTEXT_0, &[self.certificate.der()]),
                &der(SET, &[&signer]),
            ],
        );
        der(SEQUENCE, &[&der(SEQUENCE, &[&number(0)]), &wrapped(SIGNED_DATA, signed)])
    }
}
