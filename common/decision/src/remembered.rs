//! What a shim remembers of one digest in one namespace, so that it can restart in an outage.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::cluster::{ClusterPolicies, PolicyOutline, Revoked};
use crate::reason::Reason;
use crate::verdict::{Finding, Verdict};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Remembered {
    /// One for each fingerprint, so a policy that is renamed keeps its result.
    pub results: Vec<RememberedResult>,
    pub signers: BTreeSet<String>,
    /// The revocations of those signers that were in force when it was last judged.
    pub revocations: BTreeSet<String>,
    /// The service has denied it for its digest, or for one that it lists.
    pub has_revoked_digest: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RememberedResult {
    /// The name that the policy had then. It counts only where there is no fingerprint.
    pub policy: String,
    pub fingerprint: Option<String>,
    pub memory: Memory,
    /// When the result came to be so, in seconds since 1970.
    pub since: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Memory {
    Passed {
        /// This is the policy's entry in the results annotation.
        result_json: String,
        expires: Option<Timestamp>,
    },
    /// It failed, or its pass rested on the object. No revoked signer was involved.
    NoPass,
    Revoked,
}

impl Remembered {
    /// Takes in a verdict that the service gave under `cluster`'s revision. A policy that failed loses
    /// its pass. One that met a fault, or was not asked, keeps it.
    pub fn learn(&mut self, cluster: &ClusterPolicies, verdict: &Verdict, now: i64) {
        // What was judged before a revocation that touches it must not come to look newer than that.
        if self.predates_revocation(cluster) {
            for result in &mut self.results {
                result.change_to(Memory::Revoked, now);
            }
        }
        for pass in &verdict.passes {
            let memory = match pass.fingerprint {
                Some(_) => Memory::Passed { result_json: pass.result_json.clone(), expires: pass.expires },
                None => Memory::NoPass,
            };
            self.note(cluster, &pass.policy, pass.fingerprint.clone(), memory, now);
        }
        // A verdict that met no fault tells anew whether a digest is revoked.
        if !verdict.findings.iter().any(|finding| finding.reason.is_fault()) {
            self.has_revoked_digest = false;
        }
        for finding in &verdict.findings {
            self.learn_finding(cluster, finding, now);
        }
        self.signers.extend(verdict.signers.iter().cloned());
        self.revocations = self.revocations_in(cluster).cloned().collect();
    }

    /// Takes in what another shim of the cluster remembers. Of two results, the later one stands.
    pub fn merge(&mut self, other: &Self) {
        // Theirs must not come to look newer than a revocation that only we have judged it by.
        if !self.revocations.is_subset(&other.revocations) {
            return;
        }
        for theirs in &other.results {
            match self
                .results
                .iter_mut()
                .find(|ours| ours.is_for(&theirs.policy, theirs.fingerprint.as_deref()))
            {
                Some(ours) if theirs.since > ours.since => *ours = theirs.clone(),
                Some(_) => {}
                None => self.results.push(theirs.clone()),
            }
        }
        self.signers.extend(other.signers.iter().cloned());
        self.has_revoked_digest |= other.has_revoked_digest;
    }

    fn learn_finding(&mut self, cluster: &ClusterPolicies, finding: &Finding, now: i64) {
        let Some(name) = &finding.policy else {
            self.has_revoked_digest |= finding.reason == Reason::Revoked;
            return;
        };
        let policy = cluster.policies.iter().find(|policy| policy.name == *name);
        let has_pass = matches!(policy.and_then(|policy| self.of(policy)), Some(Memory::Passed { .. }));
        // A fault tells nothing new, except that an exception must not hide a revoked signer.
        if finding.reason.is_fault() && (has_pass || !finding.has_revoked_signer) {
            return;
        }
        let memory = if finding.involves_revocation() { Memory::Revoked } else { Memory::NoPass };
        self.note(cluster, name, policy.and_then(|policy| policy.fingerprint.clone()), memory, now);
    }

    pub(crate) fn of(&self, policy: &PolicyOutline) -> Option<&Memory> {
        let exact =
            self.results.iter().find(|result| result.is_for(&policy.name, policy.fingerprint.as_deref()));
        // Version 0.1 stored no fingerprint but a pass's, and a revocation outlives an edit of the policy.
        let holds_by_name = |result: &&RememberedResult| {
            result.policy == policy.name && (result.fingerprint.is_none() || result.memory == Memory::Revoked)
        };
        let result = exact.or_else(|| self.results.iter().find(holds_by_name))?;
        Some(&result.memory)
    }

    /// Whether one of its signers has been revoked since it was judged.
    pub(crate) fn predates_revocation(&self, cluster: &ClusterPolicies) -> bool {
        self.revocations_in(cluster).any(|fingerprint| !self.revocations.contains(fingerprint))
    }

    /// The fingerprints of the revocations that name one of its signers.
    fn revocations_in<'a>(&self, cluster: &'a ClusterPolicies) -> impl Iterator<Item = &'a String> {
        cluster.revocations.iter().filter_map(|revocation| match &revocation.revoked {
            Revoked::Signer(signer) if self.signers.contains(signer) => Some(&revocation.fingerprint),
            _ => None,
        })
    }

    fn note(
        &mut self,
        cluster: &ClusterPolicies,
        policy: &str,
        fingerprint: Option<String>,
        memory: Memory,
        now: i64,
    ) {
        // What this policy said under an earlier key goes, unless another policy still has that key.
        let is_in_use = |result: &RememberedResult| {
            result.fingerprint == fingerprint
                || result.fingerprint.is_some()
                    && cluster.policies.iter().any(|known| known.fingerprint == result.fingerprint)
        };
        self.results.retain(|result| result.policy != policy || is_in_use(result));
        match self.results.iter_mut().find(|result| result.is_for(policy, fingerprint.as_deref())) {
            Some(result) => result.change_to(memory, now),
            None => self.results.push(RememberedResult {
                policy: policy.to_owned(),
                fingerprint,
                memory,
                since: now,
            }),
        }
    }
}

impl RememberedResult {
    fn is_for(&self, policy: &str, fingerprint: Option<&str>) -> bool {
        self.fingerprint.as_deref() == fingerprint && (fingerprint.is_some() || self.policy == policy)
    }

    /// A change is always dated after the result that it replaces, whatever the clock says.
    fn change_to(&mut self, memory: Memory, now: i64) {
        if self.memory != memory {
            self.memory = memory;
            self.since = now.max(self.since.saturating_add(1));
        }
    }
}
