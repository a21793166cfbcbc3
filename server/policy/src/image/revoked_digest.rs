//! Holds an image against the revoked digests: its own digest, and those that it lists if it is an index.

use countersign_workload::Digest;

use super::walk::Walk;
use crate::documents::{Revocation, Revoked};
use crate::evidence::Rejection;
use countersign_decision::Reason;

pub(super) enum DigestStatus {
    /// Nothing is revoked, or the image is a tag that no policy has had resolved.
    Clear,
    /// The image is denied, whatever the policies say.
    Revoked(Rejection),
    /// A fault hides what the image lists.
    Unknown(Rejection),
}

pub(super) fn status(walk: &mut Walk<'_>) -> DigestStatus {
    let question = walk.question;
    // A workload that is hit must still scale down and be deleted, so an image that an update leaves is let be.
    if !question.policies.has_revoked_digests() || question.subject.admitted_as.is_some() {
        return DigestStatus::Clear;
    }
    let Some(digest) = walk.image.digest().cloned() else { return DigestStatus::Clear };
    if let Some(revocation) = revocation_of(walk, &digest) {
        return revoked(format!("Its digest is revoked by {}", revocation.name));
    }
    let members = match walk.members(digest) {
        Ok(members) => members,
        Err(fault) => {
            let detail = format!("It is not known whether it lists a revoked digest. {}", fault.detail);
            return DigestStatus::Unknown(Rejection::new(fault.reason, detail));
        }
    };
    for member in members {
        if let Some(revocation) = revocation_of(walk, member) {
            return revoked(format!("Its index lists {member}, which is revoked by {}", revocation.name));
        }
    }
    DigestStatus::Clear
}

fn revocation_of<'a>(walk: &Walk<'a>, digest: &Digest) -> Option<&'a Revocation> {
    let mut revocations = walk.question.policies.revocations();
    revocations
        .find(|revocation| matches!(&revocation.revoked, Revoked::Digest(revoked) if revoked == digest))
}

fn revoked(detail: String) -> DigestStatus {
    DigestStatus::Revoked(Rejection::new(Reason::Revoked, detail))
}
