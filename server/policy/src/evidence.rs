//! What verification found. Evidence is stored as JSON, so fields may be added but not changed.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use countersign_decision::{Cause, Reason};
use countersign_workload::text::{one_line, shorten};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::check::SignatureFormat;
use crate::trust::Material;

const MAX_DETAIL_LENGTH: usize = 600;

/// What one [`Check`](crate::Check) found for one digest. It holds no verdict.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Evidence {
    /// The signatures that satisfy the check, in order of `id`.
    pub signatures: Vec<Signature>,
    /// The attestations of the wanted types that do.
    pub attestations: Vec<Attestation>,
    /// Why each of the others does not.
    pub rejections: Vec<Rejection>,
    /// Whether all that the check asks for was found. Rules may still refuse it.
    pub is_complete: bool,
    /// By the `id` of a valid signature or attestation.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub details: BTreeMap<String, Details>,
    /// It must be made anew by then, as when the answer that a certificate is not revoked runs out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stale_at: Option<Timestamp>,
}

/// What a valid signature says beyond what policy-controller states of it. The results annotation leaves it out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// What Fulcio has put in its certificate, such as `sourceRepositoryURI`.
    pub claims: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

/// Serialises as in policy-controller's results, once [`Signature::stated`] has been applied.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Signature {
    pub id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<SignatureFormat>,
    /// Set where it has an end of its own, or rests on a certificate being valid now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// The earliest time at which a trusted log or timestamp saw it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signed_at: Option<Timestamp>,
    /// What a revocation can name: `key:ID`, and `identity:NAME` for each name in its certificate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signers: Vec<String>,
    /// From its certificate: `subject`, `issuer` and `githubWorkflow…`.
    #[serde(flatten)]
    pub claims: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attestation {
    pub signature: Signature,
    pub predicate_type: String,
    /// Of the layer that holds it.
    pub digest: String,
    /// The in-toto statement, where a rule reads it.
    pub statement: Option<Arc<Material>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rejection {
    pub reason: Reason,
    /// A sentence without its full stop.
    pub detail: String,
    /// The signature that was rejected, if it could be read that far.
    pub signature: Option<Box<Signature>>,
    /// The type that a rejected attestation claims.
    pub predicate_type: Option<String>,
}

/// Something that kept a fact from being known. It is never stored and never means "unsigned".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub reason: Reason,
    /// A sentence without its full stop.
    pub detail: String,
}

impl Evidence {
    /// How much longer it may be used, however young it is. None where nothing limits that.
    pub fn time_left(&self) -> Option<Duration> {
        self.stale_at.map(countersign_decision::time_until)
    }

    /// The size of the statements that it keeps for rules.
    pub fn statement_bytes(&self) -> usize {
        let statements = self.attestations.iter().filter_map(|attestation| attestation.statement.as_ref());
        statements.map(|statement| statement.text().len()).sum()
    }
}

impl Details {
    pub fn text_bytes(&self) -> usize {
        self.claims.iter().chain(&self.annotations).map(|(key, value)| key.len() + value.len()).sum()
    }
}

impl Signature {
    pub(crate) fn holds_at(&self, time: Timestamp) -> bool {
        self.expires.is_none_or(|expires| time <= expires)
    }

    /// With only what policy-controller states of a signature.
    pub(crate) fn stated(&self) -> Self {
        Self { id: self.id.clone(), claims: self.claims.clone(), ..Self::default() }
    }
}

impl Rejection {
    pub fn new(reason: Reason, detail: impl fmt::Display) -> Self {
        Self { reason, detail: tidy(detail), signature: None, predicate_type: None }
    }
}

impl From<&Rejection> for Cause {
    fn from(rejection: &Rejection) -> Self {
        Self::new(rejection.reason, &rejection.detail)
    }
}

impl Fault {
    pub fn new(reason: Reason, detail: impl fmt::Display) -> Self {
        Self { reason, detail: tidy(detail) }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason.cause(), self.detail)
    }
}

impl std::error::Error for Fault {}

/// Details quote registries and signatures, whose text can be anything.
fn tidy(detail: impl fmt::Display) -> String {
    one_line(&shorten(&detail.to_string(), MAX_DETAIL_LENGTH))
}
