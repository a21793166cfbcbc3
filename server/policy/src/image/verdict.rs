//! The answer about one image.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign_workload::ImageRef;
use countersign_workload::text::{headline, one_line};
use serde::Serialize;

use crate::documents::Exception;
use crate::evidence::{Evidence, Rejection, Signature};
use countersign_decision::Mode;
use countersign_decision::Reason;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Allow,
    Warn,
    Deny,
}

#[derive(Debug, Default)]
pub struct Verdict {
    /// The reference with the digest that its tag resolved to. Evidence is about that digest.
    pub pinned: Option<ImageRef>,
    /// Every policy that matched.
    pub policies: Vec<PolicyReport>,
    pub findings: Vec<Finding>,
}

#[derive(Debug)]
pub struct PolicyReport {
    pub name: String,
    pub mode: Mode,
    pub result: Result<PolicyResult, Rejection>,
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
pub struct PolicyResult {
    pub authority_matches: BTreeMap<String, AuthorityMatch>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct AuthorityMatch {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub signatures: Vec<Signature>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attestations: BTreeMap<String, Vec<AttestationMatch>>,
    #[serde(rename = "static", skip_serializing_if = "std::ops::Not::not")]
    pub is_static: bool,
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

#[derive(Clone, Debug)]
pub struct Finding {
    /// None where the finding comes from no policy in particular.
    pub policy: Option<String>,
    pub mode: Mode,
    pub reason: Reason,
    /// One line: cause, image and policy, then the detail, then what to do.
    pub message: String,
    pub exception: Option<Arc<Exception>>,
}

impl Verdict {
    /// Evidence that is complete and still did not do, where a newer signature or attestation might.
    pub fn refused_evidence(&self) -> Vec<Arc<Evidence>> {
        let failed = self
            .policies
            .iter()
            .filter(|policy| policy.result.as_ref().is_err_and(|why| !why.reason.is_fault()));
        let refused = |authority: &AuthorityReport| {
            let evidence = authority.evidence.clone().filter(|evidence| evidence.is_complete)?;
            (authority.result.is_err() || !evidence.attestations.is_empty()).then_some(evidence)
        };
        failed.flat_map(|policy| &policy.authorities).filter_map(refused).collect()
    }

    /// Whose valid signatures and attestations were found.
    pub fn signers(&self) -> std::collections::BTreeSet<&String> {
        let evidence = self
            .policies
            .iter()
            .flat_map(|policy| &policy.authorities)
            .filter_map(|authority| authority.evidence.as_deref());
        let signatures = evidence.flat_map(|evidence| {
            evidence.signatures.iter().chain(evidence.attestations.iter().map(|found| &found.signature))
        });
        signatures.flat_map(|signature| &signature.signers).collect()
    }

    pub fn outcome(&self) -> Outcome {
        self.findings.iter().map(Finding::outcome).max().unwrap_or(Outcome::Allow)
    }
}

impl Finding {
    pub fn outcome(&self) -> Outcome {
        if self.exception.is_some() { Outcome::Allow } else { self.mode.into() }
    }

    pub(super) fn new(image: &str, policy: Option<&str>, mode: Mode, why: &Rejection) -> Self {
        let detail = why.detail.trim_end_matches('.');
        let fix = why.reason.fix().replace("IMAGE", image);
        let message = one_line(&format!("{} {detail}. {fix}", headline(why.reason.cause(), image, policy)));
        Self { policy: policy.map(str::to_owned), mode, reason: why.reason, message, exception: None }
    }
}

/// What a failure in this mode leads to.
impl From<Mode> for Outcome {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Warn => Self::Warn,
            Mode::Enforce => Self::Deny,
        }
    }
}
