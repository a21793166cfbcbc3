//! The revocations that a shim is told of.

use countersign_policy::{PolicySet, Revoked};
use countersign_proto::v1;

use crate::engine::RevokedIndex;

/// An index that lists a revoked digest gets an entry of its own, with that revocation's fingerprint.
pub fn revocations(policies: &PolicySet, indexes: &[RevokedIndex]) -> Vec<v1::Revoked> {
    let mut entries = Vec::new();
    for revocation in policies.revocations() {
        let entry = v1::Revoked { fingerprint: revocation.fingerprint.to_string(), ..v1::Revoked::default() };
        match &revocation.revoked {
            Revoked::Signer(signer) => entries.push(v1::Revoked { signer: signer.clone(), ..entry }),
            Revoked::Digest(revoked) => {
                entries.push(v1::Revoked { digest: revoked.to_string(), ..entry.clone() });
                for index in indexes.iter().filter(|index| index.member == *revoked) {
                    entries.push(v1::Revoked { digest: index.digest.to_string(), ..entry.clone() });
                }
            }
        }
    }
    entries
}
