//! Fulcio and its certificate transparency log.

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, PublicKeyData as _, SanType, SigningKey as _,
};

use super::der::{OCTETS, UTF8, der};
use super::{hours_ago, key_id};
use crate::support::*;

pub const SUBJECT: &str = "https://ci.test/acme/app/release.yaml@refs/heads/main";
pub const ISSUER: &str = "https://issuer.test";

pub struct Ca {
    intermediate: CertifiedIssuer<'static, KeyPair>,
    /// The intermediate and the root, in PEM.
    pub chain: String,
    pub log_key: KeyPair,
}

#[derive(Clone, Copy)]
pub struct Leaf {
    pub subject: &'static str,
    pub issuer: &'static str,
    /// With a runner, it has the claims of a build of acme/app too.
    pub runner: Option<&'static str>,
    pub sct: bool,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Default for Leaf {
    fn default() -> Self {
        Self {
            subject: SUBJECT,
            issuer: ISSUER,
            runner: None,
            sct: true,
            not_before: hours_ago(1),
            not_after: hours_ago(-1),
        }
    }
}

pub(super) fn params(name: &str, not_before: Timestamp, not_after: Timestamp) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    let convert = |time: Timestamp| std::time::UNIX_EPOCH + time.as_duration().unsigned_abs();
    params.not_before = convert(not_before).into();
    params.not_after = convert(not_after).into();
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.use_authority_key_identifier_extension = true;
    params
}

pub(super) fn ca_params(name: &str, not_after: Timestamp) -> CertificateParams {
    let mut params = params(name, hours_ago(1000), not_after);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

impl Ca {
    pub fn new(intermediate_valid_until: Timestamp) -> Self {
        let root = CertifiedIssuer::self_signed(ca_params("root", hours_ago(-1000)), p256()).unwrap();
        let intermediate =
            CertifiedIssuer::signed_by(ca_params("intermediate", intermediate_valid_until), p256(), &root)
                .unwrap();
        Self { chain: intermediate.pem() + &root.pem(), intermediate, log_key: p256() }
    }

    /// A key with a certificate, for cosign to sign with.
    pub fn issue(&self, leaf: Leaf) -> Signer {
        let (key, mut params) = (p256(), params("signer", leaf.not_before, leaf.not_after));
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning];
        params.subject_alt_names = vec![SanType::URI(leaf.subject.try_into().unwrap())];
        params.custom_extensions = vec![
            CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 57264, 1, 1], leaf.issuer.into()),
            CustomExtension::from_oid_content(
                &[1, 3, 6, 1, 4, 1, 57264, 1, 8],
                der(UTF8, &[leaf.issuer.as_bytes()]),
            ),
        ];
        if let Some(runner) = leaf.runner {
            let repository = "https://ci.test/acme/app";
            let claims = [
                (9, leaf.subject),
                (11, runner),
                (12, repository),
                (14, "refs/heads/main"),
                (16, "https://ci.test/acme"),
            ];
            params.custom_extensions.extend(claims.map(|(number, value)| {
                CustomExtension::from_oid_content(
                    &[1, 3, 6, 1, 4, 1, 57264, 1, number],
                    der(UTF8, &[value.as_bytes()]),
                )
            }));
        }
        if leaf.sct {
            let precertificate = params.signed_by(&key, &self.intermediate).unwrap();
            let (_, parsed) = x509_parser::parse_x509_certificate(precertificate.der()).unwrap();
            let list = self.sct_list(parsed.tbs_certificate.as_ref(), leaf.not_before);
            params
                .custom_extensions
                .push(CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 11129, 2, 4, 2], list));
        }
        let certificate = params.signed_by(&key, &self.intermediate).unwrap().pem();
        Signer::import(&key.serialize_pem()).unwrap().certified(certificate, &self.chain).unwrap()
    }

    /// RFC 6962, sections 3.2 and 3.3.
    fn sct_list(&self, precertificate: &[u8], time: Timestamp) -> Vec<u8> {
        let sized = |content: &[u8]| [&u16::try_from(content.len()).unwrap().to_be_bytes(), content].concat();
        let (time, issuer) =
            (time.as_millisecond().to_be_bytes(), sha256(self.intermediate.key().subject_public_key_info()));
        let signed = [&[0, 0][..], &time, &[0, 1], &issuer, &[0], &sized(precertificate), &[0, 0]].concat();
        let signature = sized(&self.log_key.sign(&signed).unwrap());
        let stamp = [&[0][..], &key_id(&self.log_key), &time, &[0, 0], &[4, 3], &signature].concat();
        der(OCTETS, &[&sized(&sized(&stamp))])
    }
}
