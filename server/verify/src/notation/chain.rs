//! The specification's rules for a chain. They are not TLS's: periods need not nest, and name constraints are ignored.

use x509_cert::der::asn1::ObjectIdentifier;
use x509_cert::der::oid::db::rfc5280;
use x509_cert::ext::pkix::KeyUsages;

use super::certificate::Certificate;
use crate::limits;

const NOT_FOR_SIGNERS: [(ObjectIdentifier, &str); 6] = [
    (rfc5280::ANY_EXTENDED_KEY_USAGE, "any"),
    (rfc5280::ID_KP_SERVER_AUTH, "serverAuth"),
    (rfc5280::ID_KP_CLIENT_AUTH, "clientAuth"),
    (rfc5280::ID_KP_EMAIL_PROTECTION, "emailProtection"),
    (rfc5280::ID_KP_TIME_STAMPING, "timeStamping"),
    (rfc5280::ID_KP_OCSP_SIGNING, "OCSPSigning"),
];

/// An error is a sentence without its full stop.
type Rule = Result<(), String>;

/// The chain is whole and in order, from the signer to its root.
pub(super) fn check_signer(leaf: &Certificate<'_>, chain: &[Certificate<'_>]) -> Rule {
    check_links(chain)?;
    check_leaf(leaf)?;
    if !leaf.key_usage()?.is_some_and(|usage| usage.is_critical) {
        return Err("The key usage of its certificate is not critical".to_owned());
    }
    let purposes = leaf.purposes()?.map(|purposes| purposes.value.0).unwrap_or_default();
    if let Some((_, name)) = NOT_FOR_SIGNERS.iter().find(|(purpose, _)| purposes.contains(purpose)) {
        return Err(format!("Its certificate has the extended key usage {name}, which a signer's may not"));
    }
    for (below, authority) in chain.iter().skip(1).enumerate() {
        check_authority(authority, below)?;
        if !authority.key_usage()?.is_some_and(|usage| usage.is_critical) {
            return Err(format!("The key usage of the CA \"{}\" is not critical", authority.subject()));
        }
    }
    Ok(())
}

/// The chain has been built up to a trusted certificate.
pub(super) fn check_timestamp_authority(leaf: &Certificate<'_>, chain: &[Certificate<'_>]) -> Rule {
    check_leaf(leaf)?;
    if !leaf
        .purposes()?
        .is_some_and(|purposes| purposes.is_critical && purposes.value.0 == [rfc5280::ID_KP_TIME_STAMPING])
    {
        return Err("Its certificate is not for timestamps alone".to_owned());
    }
    chain.iter().skip(1).enumerate().try_for_each(|(below, authority)| check_authority(authority, below))
}

pub(super) fn check_length(chain: &[Vec<u8>]) -> Rule {
    if chain.len() > limits::CHAIN_LENGTH {
        return Err(format!("Its chain has over {} certificates", limits::CHAIN_LENGTH));
    }
    Ok(())
}

fn check_links(chain: &[Certificate<'_>]) -> Rule {
    for (certificate, issuer) in chain.iter().zip(chain.iter().skip(1)) {
        if certificate.is_issued_by(certificate) {
            return Err(format!("The root \"{}\" is not the last of its chain", certificate.subject()));
        }
        if !certificate.is_issued_by(issuer) {
            return Err(format!(
                "\"{}\" is not signed with SHA-2 by the next certificate of its chain",
                certificate.subject()
            ));
        }
    }
    if !chain.last().is_some_and(|root| root.is_issued_by(root)) {
        return Err("Its chain does not end in a root that is self-signed with SHA-2".to_owned());
    }
    Ok(())
}

fn check_leaf(leaf: &Certificate<'_>) -> Rule {
    if leaf.constraints()?.is_some_and(|constraints| constraints.value.ca) {
        return Err("Its certificate is a CA's".to_owned());
    }
    let usage = leaf.key_usage()?.ok_or("Its certificate has no key usage")?.value;
    if !usage.digital_signature() {
        return Err("Its certificate lacks the key usage digitalSignature".to_owned());
    }
    let others = usage.0 - KeyUsages::DigitalSignature - KeyUsages::NonRepudiation;
    match others.into_iter().next() {
        Some(other) => Err(format!("Its certificate has the key usage {other:?}, which a signer's may not")),
        None => Ok(()),
    }
}

/// `below` counts the CAs between it and the leaf.
fn check_authority(authority: &Certificate<'_>, below: usize) -> Rule {
    let refuse = |fault: &str| Err(format!("The CA \"{}\" {fault}", authority.subject()));
    let Some(constraints) = authority.constraints()?.filter(|constraints| constraints.value.ca) else {
        return refuse("has no basic constraints that make it one");
    };
    if !constraints.is_critical {
        return refuse("has basic constraints that are not critical");
    }
    if constraints.value.path_len_constraint.is_some_and(|most| usize::from(most) < below) {
        return refuse("has more CAs below it than its path length allows");
    }
    if !authority.key_usage()?.is_some_and(|usage| usage.value.key_cert_sign()) {
        return refuse("lacks the key usage keyCertSign");
    }
    Ok(())
}
