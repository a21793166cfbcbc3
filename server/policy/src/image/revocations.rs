//! Holds an image against the revocations: its digests, and the signers that a policy has found.

use countersign_decision::{Cause, Reason, RevocationCheck, Revoked};
use countersign_workload::Digest;

use super::assessment::AuthorityReport;
use super::walk::Walk;
use crate::documents::Revocation;

/// For the image's own digest, and those that it lists if it is an index.
pub(super) fn check_digest(walk: &mut Walk<'_>) -> RevocationCheck {
    let digest = match walk.digest() {
        Ok(digest) => digest,
        Err(fault) => return RevocationCheck::Unknown(Cause::from(&fault)),
    };
    if let Some(revocation) = revocation_of(walk, &digest) {
        return revoked(format!("Its digest is revoked by {}", revocation.name));
    }
    let members = match walk.members(digest) {
        Ok(members) => members,
        Err(fault) => {
            let detail = format!("It is not known whether it lists a revoked digest. {}", fault.detail);
            return RevocationCheck::Unknown(Cause::new(fault.reason, detail));
        }
    };
    for member in members {
        if let Some(revocation) = revocation_of(walk, member) {
            return revoked(format!("Its index lists {member}, which is revoked by {}", revocation.name));
        }
    }
    RevocationCheck::Clear
}

/// Goes by the evidence itself, since a policy's result has room for only one reason.
pub(super) fn check_signers(walk: &Walk<'_>, authorities: &[AuthorityReport]) -> RevocationCheck {
    let policies = walk.question.policies;
    if !policies.has_revoked_signers() {
        return RevocationCheck::Clear;
    }
    for signature in authorities.iter().flat_map(AuthorityReport::authentic_signatures) {
        if let Some(revocation) = policies.revocations().find(|revocation| revocation.covers(signature)) {
            return revoked(format!("Its signer is revoked by {}", revocation.name));
        }
    }
    // An authority that has no evidence may have been signed for by anyone.
    let without_evidence = authorities.iter().filter(|authority| authority.evidence.is_none());
    let mut faults = without_evidence.filter_map(|authority| authority.result.as_ref().err());
    match faults.find(|fault| fault.reason.is_transient()) {
        Some(fault) => RevocationCheck::Unknown(fault.into()),
        None => RevocationCheck::Clear,
    }
}

fn revocation_of<'a>(walk: &Walk<'a>, digest: &Digest) -> Option<&'a Revocation> {
    let mut revocations = walk.question.policies.revocations();
    revocations
        .find(|revocation| matches!(&revocation.revoked, Revoked::Digest(revoked) if revoked == digest))
}

fn revoked(detail: String) -> RevocationCheck {
    RevocationCheck::Revoked(Cause::new(Reason::Revoked, detail))
}
