//! What a scan has found of a workload, as it is stored.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Only an image has this state, since a result is some policy's.
    Uncovered,
    #[default]
    Passing,
    Excepted,
    Unknown,
    Failing,
}

/// Which of a workload's two verdicts a finding is part of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Moment {
    Running,
    Restart,
    #[default]
    Both,
}

/// What one policy makes of one workload, whether it judges images or objects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicyOutcome {
    /// None for findings that come from no policy, as a revoked digest does.
    pub policy: Option<String>,
    pub mode: String,
    pub state: State,
    pub findings: Vec<ScanFinding>,
}

/// The last release stored only the fields up to `exception`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ScanFinding {
    pub image: String,
    pub container: String,
    pub reason: String,
    pub message: String,
    pub state: State,
    pub exception: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exception_ends: Option<Timestamp>,
    pub mode: String,
    pub verdict: Moment,
    /// Admission would deny the workload's restart for this, as things are.
    pub denies_restart: bool,
    /// It would do so if one of these policies enforced.
    pub blocks: Vec<String>,
    /// The row of `image_results` that it comes from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_result: Option<i64>,
    /// Set while a fault keeps a known failure from being checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unchecked_since: Option<Timestamp>,
}

impl Moment {
    pub fn includes(self, other: Self) -> bool {
        self == other || self == Self::Both
    }
}
