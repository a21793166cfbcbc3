//! The answer about one image.

use std::collections::BTreeMap;

use countersign_workload::ImageRef;
use countersign_workload::text::{headline, one_line};
use serde::Serialize;

use crate::documents::Mode;
use crate::evidence::{Rejection, Signature};
use crate::reason::Reason;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Allow,
    Warn,
    Deny,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// The reference with the digest that its tag resolved to. Evidence is about that digest.
    pub pinned: Option<ImageRef>,
    pub passed: Vec<PolicyResult>,
    pub findings: Vec<Finding>,
}

/// A policy that passed. It serialises as in policy-controller's results annotation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyResult {
    #[serde(skip)]
    pub policy: String,
    #[serde(skip)]
    pub mode: Mode,
    pub authority_matches: BTreeMap<String, AuthorityMatch>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct AuthorityMatch {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub signatures: Vec<Signature>,
    #[serde(rename = "static", skip_serializing_if = "std::ops::Not::not")]
    pub is_static: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// None where the finding comes from no policy in particular.
    pub policy: Option<String>,
    pub mode: Mode,
    pub reason: Reason,
    /// One line: cause, image and policy, then the detail, then what to do.
    pub message: String,
}

impl Verdict {
    pub fn outcome(&self) -> Outcome {
        self.findings.iter().map(|finding| finding.mode.into()).max().unwrap_or(Outcome::Allow)
    }
}

impl Finding {
    pub(crate) fn new(image: &str, policy: Option<&str>, mode: Mode, why: &Rejection) -> Self {
        let detail = why.detail.trim_end_matches('.');
        let fix = why.reason.fix().replace("IMAGE", image);
        let message = one_line(&format!("{} {detail}. {fix}", headline(why.reason.cause(), image, policy)));
        Self { policy: policy.map(str::to_owned), mode, reason: why.reason, message }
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

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Warn => "warn",
            Self::Deny => "deny",
        }
    }
}
