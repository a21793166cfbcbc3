//! Finds a path from a signing certificate to a trusted CA, on which all were valid at signing time.

use std::time::Duration;

use jiff::Timestamp;
use rustls_pki_types::{CertificateDer, UnixTime};
use sigstore_verify::crypto::WEBPKI_VERIFICATION_ALGS;
use sigstore_verify::trust_root::TrustedRoot;
use webpki::{EndEntityCert, KeyUsage};
use x509_parser::certificate::X509Certificate;

use super::certificate::Certificate;

/// The OID 1.3.6.1.5.5.7.3.3.
const CODE_SIGNING: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 3, 3];

pub(super) struct Path {
    /// The `SubjectPublicKeyInfo` of the CA that issued the signing certificate.
    pub issuer_key: Vec<u8>,
    /// When the first certificate on it expires.
    pub not_after: Timestamp,
}

pub(super) fn verify(
    leaf: &Certificate,
    offered: &[Vec<u8>],
    time: Timestamp,
    root: &TrustedRoot,
) -> Result<Path, String> {
    let mut cause = webpki::Error::UnknownIssuer;
    let authorities = root
        .certificate_authorities
        .iter()
        .filter(|ca| ca.valid_for.is_none_or(|window| window.contains(time)));
    for authority in authorities {
        let given: Vec<&[u8]> =
            authority.cert_chain.certificates.iter().map(|entry| entry.raw_bytes.as_bytes()).collect();
        let parsed: Vec<X509Certificate<'_>> = given.iter().filter_map(|der| parse(der)).collect();
        // Where intermediates are listed, one that is not listed, such as a retired one, does not count.
        let lists_roots_only = parsed.iter().all(|listed| listed.subject() == listed.issuer());
        let offered = offered.iter().take(crate::limits::PROOFS).filter(|_| lists_roots_only);
        let intermediates = given.iter().copied().chain(offered.map(Vec::as_slice));
        let intermediates: Vec<CertificateDer<'_>> = intermediates.map(CertificateDer::from).collect();
        // An anchor's dates go unchecked by webpki, so only the top of a chain may be one.
        let is_top = |top: &&X509Certificate<'_>| {
            top.subject() == top.issuer() || parsed.iter().all(|other| other.subject() != top.issuer())
        };
        for top in parsed.iter().filter(is_top) {
            match climb(leaf, &intermediates, top, time) {
                Ok(path) => return Ok(path),
                Err(webpki::Error::UnknownIssuer) => {}
                Err(error) => cause = error,
            }
        }
    }
    Err(match cause {
        webpki::Error::UnknownIssuer => {
            format!("The certificate is not from a CA that the policy trusts for {time:.0}")
        }
        webpki::Error::CertExpired { .. }
        | webpki::Error::CertNotValidYet { .. }
        | webpki::Error::InvalidCertValidity => {
            format!("The certificate, or one that issued it, was not valid at {time:.0}")
        }
        other => format!("The certificate's chain is not valid: {other}"),
    })
}

fn climb(
    leaf: &Certificate,
    intermediates: &[CertificateDer<'_>],
    top: &X509Certificate<'_>,
    time: Timestamp,
) -> Result<Path, webpki::Error> {
    let (leaf_der, top_der) = (CertificateDer::from(leaf.der.as_slice()), CertificateDer::from(top.as_raw()));
    let (end, anchors) = (EndEntityCert::try_from(&leaf_der)?, [webpki::anchor_from_trusted_cert(&top_der)?]);
    let at = UnixTime::since_unix_epoch(Duration::from_secs(time.as_second().try_into().unwrap_or_default()));
    let usage = KeyUsage::required_if_present(CODE_SIGNING);
    let path =
        end.verify_for_usage(WEBPKI_VERIFICATION_ALGS, &anchors, intermediates, at, usage, None, None)?;
    let validity = top.validity();
    if !(validity.not_before.timestamp()..=validity.not_after.timestamp()).contains(&time.as_second()) {
        return Err(webpki::Error::InvalidCertValidity);
    }
    let issuers: Vec<CertificateDer<'_>> =
        path.intermediate_certificates().map(|issuer| issuer.der()).collect();
    let issuers: Vec<X509Certificate<'_>> = issuers.iter().filter_map(|der| parse(der)).collect();
    let ends = issuers
        .iter()
        .chain([top])
        .filter_map(|issuer| Timestamp::from_second(issuer.validity().not_after.timestamp()).ok());
    Ok(Path {
        issuer_key: issuers.first().unwrap_or(top).public_key().raw.to_vec(),
        not_after: ends.fold(leaf.not_after, Timestamp::min),
    })
}

fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    Some(x509_parser::parse_x509_certificate(der).ok()?.1)
}
