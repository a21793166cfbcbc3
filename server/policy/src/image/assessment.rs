//! The verdict on one image, with all that led to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use countersign_decision::{Exception, Finding, Mode, Outcome, Pass, Reason, Verdict};
use countersign_workload::ImageRef;
use jiff::Timestamp;
use serde::Serialize;

use crate::check::SignatureFormat;
use crate::evidence::{Evidence, Rejection, Signature};

#[derive(Debug, Default)]
pub struct Assessment {
    /// The reference with the digest that its tag resolved to. Evidence is about that digest.
    pub pinned: Option<ImageRef>,
    /// Nothing enforces on the image, so it is stored as it is written.
    pub may_keep_tag: bool,
    /// Every policy that matched.
    pub policies: Vec<PolicyReport>,
    pub findings: Vec<Finding>,
}

#[derive(Debug)]
pub struct PolicyReport {
    pub name: String,
    pub mode: Mode,
    pub result: Result<PolicyMatches, Rejection>,
    pub authorities: Vec<AuthorityReport>,
    /// See [`ImagePolicy::fingerprint`](crate::ImagePolicy::fingerprint).
    pub fingerprint: Option<crate::Fingerprint>,
    /// What lets the image through although the policy failed.
    pub exception: Option<Arc<Exception>>,
}

#[derive(Debug)]
pub struct AuthorityReport {
    pub name: String,
    pub result: Result<AuthorityMatch, Rejection>,
    pub evidence: Option<Arc<Evidence>>,
}

/// A policy that passed. It serialises as in policy-controller's results annotation.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyMatches {
    pub authority_matches: BTreeMap<String, AuthorityMatch>,
    #[serde(skip)]
    pub expires: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct AuthorityMatch {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub signatures: Vec<Signature>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attestations: BTreeMap<String, Vec<AttestationMatch>>,
    #[serde(rename = "static", skip_serializing_if = "std::ops::Not::not")]
    pub is_static: bool,
    /// The last of its signatures ends then.
    #[serde(skip)]
    pub expires: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AttestationMatch {
    #[serde(flatten)]
    pub signature: Signature,
    /// As the policy wrote it.
    pub predicate_type: String,
    pub digest: String,
}

impl Assessment {
    pub fn outcome(&self) -> Outcome {
        Outcome::worst(self.findings.iter().map(|finding| finding.outcome))
    }

    /// The part that a shim is told.
    pub fn verdict(&self) -> Verdict {
        let pass = |report: &PolicyReport| {
            Some(Pass {
                policy: report.name.clone(),
                mode: report.mode,
                result_json: serde_json::json!(report.result.as_ref().ok()?).to_string(),
                fingerprint: report.fingerprint.map(|fingerprint| fingerprint.to_string()),
                expires: report.result.as_ref().ok()?.expires,
            })
        };
        Verdict {
            digest: self.pinned.as_ref().and_then(ImageRef::digest).cloned(),
            may_keep_tag: self.may_keep_tag,
            passes: self.policies.iter().filter_map(pass).collect(),
            findings: self.findings.clone(),
            signers: self.signers(),
        }
    }

    /// Whether a registry refused us, so that a cluster's own login may help.
    pub fn wants_login(&self) -> bool {
        let failed = self.policies.iter().filter(|policy| policy.result.is_err());
        let authorities = failed.flat_map(|policy| &policy.authorities);
        let of_authorities =
            authorities.filter_map(|authority| Some(authority.result.as_ref().err()?.reason));
        let of_findings = self.findings.iter().map(|finding| finding.reason);
        of_authorities.chain(of_findings).any(|reason| reason == Reason::RegistryDenied)
    }

    /// Evidence that is complete and still did not do, where a newer signature or attestation might.
    pub fn refused_evidence(&self) -> Vec<Arc<Evidence>> {
        let failed = self
            .policies
            .iter()
            .filter(|policy| policy.result.as_ref().is_err_and(|why| !why.reason.is_fault()));
        let evidence =
            failed.flat_map(|policy| &policy.authorities).filter_map(|authority| authority.evidence.clone());
        evidence.filter(|evidence| evidence.is_complete).collect()
    }

    /// Whose valid signatures and attestations were found.
    fn signers(&self) -> BTreeSet<String> {
        let authorities = self.policies.iter().flat_map(|policy| &policy.authorities);
        let signatures = authorities.flat_map(AuthorityReport::authentic_signatures);
        signatures.flat_map(|signature| signature.signers.iter().cloned()).collect()
    }
}

impl AuthorityReport {
    /// Lists what its trusted signers have signed: attestations too, and Notation signatures that have lapsed.
    pub(super) fn authentic_signatures(&self) -> impl Iterator<Item = &Signature> {
        self.evidence.iter().flat_map(|evidence| {
            let of_attestations = evidence.attestations.iter().map(|attestation| &attestation.signature);
            let rejected = evidence.rejections.iter().filter_map(|rejection| rejection.signature.as_deref());
            let lapsed = rejected.filter(|signature| signature.format == Some(SignatureFormat::Notation));
            evidence.signatures.iter().chain(of_attestations).chain(lapsed)
        })
    }
}

/// None stands for no end, which outlasts every other.
pub(super) fn last_end(ends: impl Iterator<Item = Option<Timestamp>>) -> Option<Timestamp> {
    ends.collect::<Option<Vec<_>>>()?.into_iter().max()
}
