//! What a shim remembers of a digest, to and from the form in which it stores and shares it.

use countersign_decision::{Memory, Remembered, RememberedResult};
use countersign_proto::{from_timestamp, to_timestamp, v1};

use crate::verdict::unless_empty;

/// A revoked digest's finding names no policy, so it is stored under this name.
const NO_POLICY: &str = "";

/// The caller fills in where and when it was admitted.
pub fn to_remembered(remembered: &Remembered) -> v1::RememberedPass {
    let mut stored = v1::RememberedPass {
        signers: remembered.signers.iter().cloned().collect(),
        revocations: remembered.revocations.iter().cloned().collect(),
        ..v1::RememberedPass::default()
    };
    for RememberedResult { policy, fingerprint, memory, since } in &remembered.results {
        let fingerprint = fingerprint.clone().unwrap_or_default();
        let revoked = *memory == Memory::Revoked;
        if let Memory::Passed { result_json, expires } = memory {
            stored.passes.push(v1::PolicyPass {
                policy: policy.clone(),
                result_json: result_json.clone(),
                fingerprint: fingerprint.clone(),
                enforced: false,
                expires: expires.map(to_timestamp),
            });
        }
        *stored.revoked.entry(policy.clone()).or_default() |= revoked;
        stored.results.push(v1::RememberedResult {
            policy: policy.clone(),
            fingerprint,
            revoked,
            since: *since,
        });
    }
    if remembered.has_revoked_digest {
        stored.revoked.insert(NO_POLICY.to_owned(), true);
    }
    stored
}

pub fn from_remembered(stored: &v1::RememberedPass) -> Remembered {
    let result = |result: v1::RememberedResult| {
        let pass = stored.passes.iter().find(|pass| pass.fingerprint == result.fingerprint);
        let memory = match pass {
            _ if result.revoked => Memory::Revoked,
            Some(pass) => Memory::Passed {
                result_json: pass.result_json.clone(),
                expires: pass.expires.and_then(from_timestamp),
            },
            None => Memory::NoPass,
        };
        let fingerprint = unless_empty(result.fingerprint);
        RememberedResult { policy: result.policy, fingerprint, memory, since: result.since }
    };
    let results =
        if stored.results.is_empty() { results_of_first_release(stored) } else { stored.results.clone() };
    Remembered {
        results: results.into_iter().map(result).collect(),
        signers: stored.signers.iter().cloned().collect(),
        revocations: stored.revocations.iter().cloned().collect(),
        has_revoked_digest: stored.revoked.get(NO_POLICY) == Some(&true),
    }
}

/// Version 0.1 stored results by the policy's name, with a fingerprint only for a pass.
fn results_of_first_release(stored: &v1::RememberedPass) -> Vec<v1::RememberedResult> {
    let mut results = Vec::new();
    for (policy, revoked) in stored.revoked.iter().filter(|(policy, _)| *policy != NO_POLICY) {
        let pass = stored.passes.iter().find(|pass| pass.policy == *policy);
        let fingerprint = pass.map(|pass| pass.fingerprint.clone()).unwrap_or_default();
        results.push(v1::RememberedResult {
            policy: policy.clone(),
            fingerprint,
            revoked: *revoked,
            since: 0,
        });
    }
    results
}
