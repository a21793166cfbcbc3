//! What verification found. Evidence is stored as JSON, so fields may be added but not changed.

use std::fmt;

use countersign_workload::text::{one_line, shorten};
use serde::{Deserialize, Serialize};

use crate::reason::Reason;

const MAX_DETAIL_LENGTH: usize = 300;

/// What one [`Check`](crate::Check) found for one digest. It holds no verdict.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// The signatures that satisfy the check, in order of `id`.
    pub signatures: Vec<Signature>,
    /// Why each of the others does not.
    pub rejections: Vec<Rejection>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Signature {
    pub id: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rejection {
    pub reason: Reason,
    /// A sentence without its full stop.
    pub detail: String,
}

/// Something that kept a fact from being known. It is never stored and never means "unsigned".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub reason: Reason,
    /// A sentence without its full stop.
    pub detail: String,
}

impl Evidence {
    pub fn passes(&self) -> bool {
        !self.signatures.is_empty()
    }
}

impl Rejection {
    pub fn new(reason: Reason, detail: impl fmt::Display) -> Self {
        Self { reason, detail: tidy(detail) }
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
