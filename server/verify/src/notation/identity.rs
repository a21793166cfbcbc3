//! Who has signed, and whether the authority trusts them.

use std::collections::BTreeMap;

use countersign_policy::{DistinguishedName, NotationIdentity, Signature, SignatureFormat, SigningProfile};
use countersign_workload::text::one_line;

use super::certificate::Certificate;
use super::envelope::AwsJob;

/// AWS Signer signs for all its customers under one root, so only a profile's ARN can name one of them.
pub(super) fn check(
    leaf: &Certificate<'_>,
    aws: Option<&AwsJob>,
    trusted: &[NotationIdentity],
) -> Result<(), String> {
    let subject = leaf.subject();
    let names_signer = |identity: &NotationIdentity| match (identity, aws) {
        (NotationIdentity::Anyone, None) => true,
        (NotationIdentity::Subject(name), None) => name.is_within(&subject),
        (NotationIdentity::AwsProfile(profile), Some(job)) => profile.includes(&job.profile),
        _ => false,
    };
    if trusted.iter().any(names_signer) {
        return Ok(());
    }
    Err(format!("It is signed by {}, which is none of the trusted identities", signer(leaf, aws)))
}

/// Says what the signature claims of its signer, and by which names a revocation can find it.
pub(super) fn describe(
    id: &str,
    leaf: &Certificate<'_>,
    chain: &[Certificate<'_>],
    aws: Option<&AwsJob>,
) -> Signature {
    let signer = signer(leaf, aws);
    let mut signers: Vec<String> =
        chain.iter().map(|certificate| format!("key:{}", certificate.key.id())).collect();
    signers.push(signer.signer_name());
    if let Some(job) = aws {
        signers.push(NotationIdentity::AwsProfile(job.profile.clone()).signer_name());
        signers.push(NotationIdentity::Subject(leaf.subject()).signer_name());
    }
    let issuer = DistinguishedName::of(leaf.read.issuer()).to_string();
    let claims = [("subject", signer.to_string()), ("issuer", issuer)]
        .map(|(name, value)| (name.to_owned(), one_line(&value)));
    Signature {
        id: id.to_owned(),
        format: Some(SignatureFormat::Notation),
        signers: signers.iter().map(|name| one_line(name)).collect(),
        claims: BTreeMap::from(claims),
        ..Signature::default()
    }
}

/// It is written as an authority's `identities` would name it.
fn signer(leaf: &Certificate<'_>, aws: Option<&AwsJob>) -> NotationIdentity {
    match aws {
        Some(job) => NotationIdentity::AwsProfile(SigningProfile { version: None, ..job.profile.clone() }),
        None => NotationIdentity::Subject(leaf.subject()),
    }
}
